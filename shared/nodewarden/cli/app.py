"""The `nodewarden` command."""

import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from itertools import chain
from typing import Annotated

import typer

from nodewarden.cli import gate, instance, slurm
from nodewarden.cli.classify import classify
from nodewarden.cli.demo import demo
from nodewarden.cli.evidence import evidence
from nodewarden.cli.explain import explain
from nodewarden.cli.history import history
from nodewarden.cli.incidents import incidents
from nodewarden.cli.nodes import probe, quarantine, release
from nodewarden.cli.normalize import normalize
from nodewarden.cli.options import BAD_INPUT, COULD_NOT_LOOK, PROBLEM
from nodewarden.cli.pauses import pause, resume, silence
from nodewarden.cli.pipe import pipe
from nodewarden.cli.reconcile import reconcile
from nodewarden.cli.redrive import redrive
from nodewarden.cli.replay import replay
from nodewarden.cli.send import send
from nodewarden.cli.status import status
from nodewarden.cli.tasks import requeue, victims, why
from nodewarden.cli.terminal import warn
from nodewarden.services.cloud import CloudError
from nodewarden.settings import SettingsError
from nodewarden.sources.history import BadHistory
from nodewarden.stores.store import StoreError

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
_COMMANDS: tuple[tuple[Callable[..., None], ...], ...] = (
    (demo, replay, pipe),
    (status, explain, why, victims, incidents, history, evidence, classify),
    (quarantine, release, probe, requeue, pause, resume, silence),
    (send, normalize, redrive, reconcile),
)
for command in chain(*_COMMANDS):
    app.command()(command)
for name, group in (("slurm", slurm.app), ("gate", gate.app), ("instance", instance.app)):
    app.add_typer(group, name=name)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"nodewarden {version('nodewarden')}")
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Finds the broken node that eats a batch queue, takes it out of service and reruns its victims."""


def main() -> None:
    try:
        app(prog_name="nodewarden")
    except (SettingsError, BadHistory) as error:
        warn(str(error))
        sys.exit(BAD_INPUT)
    except (StoreError, CloudError) as error:
        warn(str(error))
        sys.exit(COULD_NOT_LOOK)
    except OSError as error:
        warn(f"{error.filename or 'output'}: {error.strerror}")
        # What could not be written would fail again, noisily, as Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(PROBLEM)
