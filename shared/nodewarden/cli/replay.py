"""`nodewarden replay`"""

import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from nodewarden.cli.incidents import show_incidents
from nodewarden.cli.options import BAD_INPUT, Config, Json, State, fail, open_store
from nodewarden.cli.terminal import heading, print_json, say, table, warn
from nodewarden.core.durations import HOUR, spoken
from nodewarden.core.pulls import Pull
from nodewarden.core.text import counted
from nodewarden.documents import reports as documents
from nodewarden.documents.events import Document, timestamp
from nodewarden.engine import replaying
from nodewarden.engine.replaying import Findings
from nodewarden.settings import load_settings
from nodewarden.sources.history import BadHistory, History

_COMPLAINTS_SHOWN = 50

Files = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="sacct output or events, gzipped or not; - for stdin.")
]
Columns = Annotated[
    str, typer.Option("--columns", metavar="A,B,...", help="The sacct fields of a file without a header.")
]


def replay(
    files: Files, columns: Columns = "", config: Config = None, state: State = None, as_json: Json = False
) -> None:
    """Show what would have been done on a job history. It touches no node.

    Example: nodewarden replay jobs.sacct --state replay.db
    """
    settings = load_settings(config, dry=True)
    complaints = count(1)

    def complain(complaint: str) -> None:
        if (number := next(complaints)) <= _COMPLAINTS_SHOWN:
            warn(complaint)
        elif number == _COMPLAINTS_SHOWN + 1:
            warn("further bad rows are only counted")

    history = History(settings.slurm, columns.split(",") if columns else (), complain)
    progress = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with open_store(state) as store, progress:
        for path in files:
            _read(history, path, progress)
        events = history.events()
        judging = progress.add_task("Judging", total=len(events))
        try:
            findings = replaying.replay(store, settings, events, lambda done: progress.advance(judging, done))
        except replaying.StateInUse as error:
            fail(f"{state} {error}; give replay a file of its own", BAD_INPUT)
    if as_json:
        print_json(_document(history, findings))
    else:
        _show(history, findings)


def _read(history: History, path: Path, progress: Progress) -> None:
    if str(path) == "-":
        history.read("stdin", sys.stdin.buffer)
        return
    try:
        with path.open("rb") as file:
            size = path.stat().st_size  # 0 for a pipe, as from <(sacct ...)
            history.read(str(path), progress.wrap_file(file, size, description="Reading") if size else file)
    except OSError as error:
        raise BadHistory(f"{path}: {error.strerror}") from error


def _document(history: History, findings: Findings) -> Document:
    pulled = [
        {
            "pool": pull.first.pool,
            "node": pull.first.node,
            "at": timestamp(pull.first.at),
            "why": pull.gravest.why,
            "quarantined": pull.gravest.kind == "quarantine",
            "released_at": timestamp(pull.released_at),
        }
        for pull in findings.pulls
    ]
    return {
        "attempts": history.attempts,
        "skipped": history.skipped.total(),
        "skipped_because": dict(history.skipped),
        "from": timestamp(findings.started_at),
        "to": timestamp(findings.ended_at),
        "node_hours_out": round(_hours_out(findings.pulls, findings.ended_at), 3),
        "pulled": pulled,
        "incidents": [documents.of_incident(incident) for incident in findings.incidents],
    }


def _hours_out(pulls: Sequence[Pull], ended_at: float) -> float:
    return sum(pull.seconds(ended_at) for pull in pulls) / HOUR


def _show(history: History, findings: Findings) -> None:
    span = (
        f" from {timestamp(findings.started_at)} to {timestamp(findings.ended_at)}"
        if history.attempts
        else ""
    )
    say(f"Replayed {counted(history.attempts, 'attempt')}{span}.", "bold")
    if history.skipped:
        reasons = ", ".join(f"{number:,} {reason}" for reason, number in history.skipped.most_common())
        say(f"Skipped {counted(history.skipped.total(), 'row')}: {reasons}.")
    if not findings.pulls:
        say("No node would have been held or quarantined.")
    else:
        heading(
            f"Would have been out, for {_hours_out(findings.pulls, findings.ended_at):.1f} node-hours in all"
        )
        table(
            ("at", "node", "", "for", "why"),
            [
                (
                    timestamp(p.first.at),
                    p.first.node,
                    p.gravest.kind,
                    spoken(p.seconds(findings.ended_at)),
                    p.gravest.why,
                )
                for p in findings.pulls
            ],
        )
    show_incidents("Incidents", findings.incidents)
