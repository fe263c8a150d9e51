"""Runs the sweep. EventBridge Scheduler calls it each minute."""

from lambdas.runtime import Context, run

_SECONDS = 45  # so that it has usually ended when the next begins


def handler(event: object, context: Context) -> None:
    run(lambda handlers: handlers.reconcile(_SECONDS), context)
