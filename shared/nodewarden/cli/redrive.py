"""`nodewarden redrive`"""

import time
from typing import Annotated

import typer

from nodewarden.cli.options import PROBLEM, Config, DryRun, Json, cloud_of
from nodewarden.cli.terminal import print_json, say, table
from nodewarden.core.text import clipped, counted
from nodewarden.deployment.redriving import redrive_letters
from nodewarden.settings import load_settings

Discard = Annotated[
    bool, typer.Option("--discard-unreadable", help="Delete those that still cannot be read.")
]


def redrive(
    config: Config = None, dry_run: DryRun = False, discard: Discard = False, as_json: Json = False
) -> None:
    """Send a deployment's dead letters through again.

    One that still cannot be read stays where it is, and makes the exit status 1. To mend it, take its body
    from --json, correct it, and give it to `nodewarden send`.

    Example: nodewarden redrive --config nodewarden.toml --dry-run
    """
    results = list(
        redrive_letters(cloud_of(load_settings(config)), time.time(), dry=dry_run, discard=discard)
    )
    if as_json:
        print_json({"dry_run": dry_run, "letters": [result._asdict() for result in results]})
    else:
        say(f"{counted(len(results), 'dead letter')}{', left as they were' if dry_run and results else ''}.")
        if results:
            rows = [(result.fate, result.reason, clipped(result.body, 120)) for result in results]
            table(("would be" if dry_run else "was", "died because", "body"), rows)
    if any(result.fate == "kept" for result in results):
        raise typer.Exit(PROBLEM)
