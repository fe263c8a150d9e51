"""Runs the sweep. EventBridge Scheduler calls it each minute."""

from lambdas.runtime import Context, run
from lambdas.secrets import load_secrets

_SECONDS = 45  # so that it has usually ended when the next begins


def handler(event: object, context: Context) -> None:
    load_secrets()
    run(lambda handlers: handlers.reconcile(_SECONDS), context)
