"""A row of Slurm's accounting, whichever form it was saved in, as a start and an end."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from sys import intern
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from nodewarden.core.attempts import Attempt, Outcome
from nodewarden.core.events import TaskReport
from nodewarden.settings.slurm import SlurmSettings
from nodewarden.sources.fields import checked_name, checked_seconds, tag
from nodewarden.sources.hostlist import expand
from nodewarden.sources.workloads import Workloads

T = TypeVar("T")

Row = Mapping[str, str]  # by sacct's field names, in lower case

REQUIRED = ("JobID", "NodeList", "Start", "End", "State")
COMMAND = (
    "sacct --allusers --duplicates --allocations --parsable2 --starttime now-30days"
    " --format JobID,Cluster,User,Start,End,State,ExitCode,ReqMem,NodeList,JobName"
)

_OUTCOMES: dict[str, Outcome] = {
    "COMPLETED": "succeeded",
    **dict.fromkeys(("FAILED", "NODE_FAIL", "BOOT_FAIL", "LAUNCH_FAILED"), "failed"),
    **dict.fromkeys(("RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "STOPPED"), "running"),
    # A requeued run does not say why it was requeued. One lost to a node failure shows as NODE_FAIL.
    **dict.fromkeys(("CANCELLED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY", "PREEMPTED"), "excused"),
    **dict.fromkeys(("REQUEUED", "RESIZING", "REVOKED", "SPECIAL_EXIT"), "excused"),
}
_NO_TIME = ("", "unknown", "none", "0")
_NO_NODES = ("", "none assigned", "none", "(null)")
_JOB_ID = re.compile(r"(?P<job>[^\s_.]+)(?P<index>_[^\s.]+)?(?P<step>\.\S+)?")


class BadRow(Exception):
    """The message names the field and the cause."""


class NotARun(Exception):
    """The row is sound, but is no run of a job. The message says what it is."""


class JobRun(Struct, frozen=True, gc=False):
    pool: str
    attempt: Attempt
    nodes: tuple[tuple[str, str], ...]
    lineage: str  # shared by a workflow manager's tries of one task
    managed: bool


class RowReader:
    def __init__(self, settings: SlurmSettings) -> None:
        self._owner_fields = ("user", "uid") if settings.owner == "user" else ("account",)
        self._workloads = Workloads(settings)

    def read(self, row: Row) -> JobRun:
        job_id = _JOB_ID.fullmatch(row["jobid"])
        if not job_id:
            raise BadRow(f"JobID {tag(row['jobid'])!r} is not a job id")
        if job_id["step"]:
            raise NotARun("steps")
        state = next(iter(row["state"].upper().split()), "").rstrip("+")
        if state == "PENDING" or row["nodelist"].lower() in _NO_NODES or row["start"].lower() in _NO_TIME:
            raise NotARun("never ran")
        if state not in _OUTCOMES:
            raise BadRow(f"State {tag(row['state'])!r} is not a state of a Slurm job")
        outcome = _OUTCOMES[state]
        started = _field("Start", row, _time)
        ended = None if outcome == "running" else _field("End", row, _time)
        if ended is not None and ended < started:
            raise BadRow("End is before Start; if the clocks changed, run sacct with TZ=UTC")
        nodes = _field("NodeList", row, _nodes)
        owner = next(filter(None, map(row.get, self._owner_fields)), "")
        array_id = job_id["job"] if job_id["index"] else ""
        lineage = self._workloads.of(owner, array_id, row.get("jobname", ""), row.get("comment", ""))
        attempt = Attempt(
            task=_field("JobID", row, checked_name),
            number=1,
            outcome=outcome,
            started=started,
            ended=ended,
            workload=intern(tag(lineage.workload)),
            owner=intern(tag(owner)),
            width=len(nodes),
            resources=intern(tag(row.get("reqtres") or row.get("reqmem", ""))),
            exit_code=_exit_code(row.get("exitcode", "")) if outcome == "failed" else None,
            points_at_node=outcome == "failed" and state != "FAILED",
        )
        pool = intern(_field("Cluster", row, checked_name)) if row.get("cluster") else "slurm"
        return JobRun(pool, attempt, nodes, tag(lineage.task), lineage.managed)


def _field(name: str, row: Row, parse: Callable[[str], T]) -> T:
    try:
        return parse(row[name.lower()])
    except ValueError as error:
        raise BadRow(f"{name} {tag(row[name.lower()])!r} {error}") from None


def _time(text: str) -> float:
    """sacct prints local time without a zone. It is read as UTC, so that reports show it unchanged."""
    if text.isascii() and text.isdigit():
        return checked_seconds(float(text))
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("is not a time such as 2026-01-05T09:30:00") from None
    return checked_seconds((parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp())


@lru_cache(maxsize=4096)
def _nodes(hostlist: str) -> tuple[tuple[str, str], ...]:
    return tuple(map(_unnamed_instance, expand(hostlist)))


@lru_cache(maxsize=1 << 16)
def _unnamed_instance(node: str) -> tuple[str, str]:
    """Shared between rows, which keeps a million of them small."""
    return node, ""


def _exit_code(text: str) -> int | None:
    """`exit:signal`. A signal is given as a shell would give it."""
    match = re.fullmatch(r"([0-9]{1,5})(?::([0-9]{1,3}))?", text)
    if not match:
        return None
    return int(match[1]) or (128 + int(match[2]) if int(match[2] or 0) else 0)


def as_reports(runs: Iterable[JobRun]) -> Iterator[TaskReport]:
    """A start and an end for each run, with the runs of one task numbered in the order of their starts."""
    latest: dict[tuple[str, str], Attempt] = {}
    for run in sorted(runs, key=lambda run: (run.attempt.at, run.attempt.ended or 0.0)):
        attempt = run.attempt
        requeued, retried = latest.get((run.pool, attempt.task)), latest.get((run.pool, run.lineage))
        if requeued and requeued.at == attempt.at and requeued.outcome in (attempt.outcome, "running"):
            attempt = replace(attempt, task=requeued.task, number=requeued.number)  # files that overlap
        elif earlier := requeued or (retried if retried and _failed_before(retried, attempt) else None):
            attempt = replace(attempt, task=earlier.task, number=earlier.number + 1)
        latest[run.pool, run.attempt.task] = attempt
        if run.lineage:
            latest[run.pool, run.lineage] = attempt
        start = replace(attempt, outcome="running", ended=None, exit_code=None, points_at_node=False)
        yield TaskReport(attempt.at, run.pool, start, run.nodes, not run.managed)
        if attempt.ended is not None:
            yield TaskReport(attempt.ended, run.pool, attempt, run.nodes, not run.managed)


def _failed_before(earlier: Attempt, attempt: Attempt) -> bool:
    return earlier.outcome != "succeeded" and earlier.ended is not None and earlier.ended <= attempt.at
