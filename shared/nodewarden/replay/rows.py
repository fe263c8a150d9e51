"""Converts a row of Slurm's accounting, or of a similar table, to a run of a job."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from operator import itemgetter
from sys import intern
from typing import TypeVar

from nodewarden.core.records.attempts import EXCUSES, Attempt, Reason
from nodewarden.events import error_text
from nodewarden.events.fields import checked_name, instance_id, tag
from nodewarden.platforms.slurm.jobs import OUR_PREFIX
from nodewarden.platforms.slurm.states import REQUEUED, is_disguised_timeout
from nodewarden.platforms.slurm.workloads import Lineage, Workloads
from nodewarden.replay.cells import JobId, elapsed_seconds, exit_code, fate_of, job_id, raw_seconds
from nodewarden.replay.errors import BadHistory, BadRow, NotARun
from nodewarden.replay.runs import FirstTry, JobRun, Nodes, expanded, one_node
from nodewarden.replay.times import Times
from nodewarden.settings.slurm import SlurmSettings

T = TypeVar("T")

Row = Mapping[str, str]  # by sacct's field names, in lower case

MAX_LISTED_NODES = 250_000  # a few short host lists could otherwise fill the memory with nodes

_NOTHING = ("", "unknown", "none", "none assigned", "(null)", "null", "n/a", "na", "nan", "-")
_NO_EVIDENCE = ("cancelled", "preempted", "out_of_memory")
_OUR_NAMES = OUR_PREFIX, f"{OUR_PREFIX[:9]}+"  # sacct cuts a name to ten characters by default
_NAME_CHARACTERS = 1024  # no pattern is run on more


class RowReader:
    """Reads the rows of one file, in their order."""

    def __init__(self, settings: SlurmSettings, times: Times, listed: set[str]) -> None:
        """`listed` gathers the nodes that host lists have named."""
        self._owner_fields = ("user", "uid") if settings.owner == "user" else ("account",)
        self._workloads, self._times, self._listed = Workloads(settings), times, listed
        self._job: Row = {}  # the latest row that was no step
        self._has_steps = False

    def is_step(self, row: Row) -> bool:
        """The id is not enough: a spreadsheet reads the step 12.0 as a number, and saves it as 12."""
        job, text = self._job, row.get("jobid", "")
        if "task" in row:
            return False
        if text == job.get("jobid"):
            is_step = bool(job.get("user") and not row.get("user")) or (
                self._has_steps and row.get("jobname") != job.get("jobname")
            )
        elif text.endswith(".0") and row.get("user") and text[:-2] != job.get("jobid"):
            is_step = False  # a step has no user, and pandas may write the job 12 as 12.0
        else:
            is_cut_step = text.endswith("+") and row.get("user") == ""
            is_step = not text.isdigit() and (is_cut_step or _field("JobID", row, job_id).is_step)
        self._job, self._has_steps = (job, True) if is_step else (row, False)
        return is_step

    def job_of(self, step: Row) -> Row | None:
        """sacct lists a job's steps right after it, but the rows may have been sorted or filtered."""
        return self._job if step["jobid"].partition(".")[0] == self._job.get("jobid") else None

    def read(self, row: Row) -> JobRun:
        if not row["state"]:
            raise BadRow("State is empty")
        if row["nodelist"].lower() in _NOTHING or ("start" in row and row["start"].lower() in _NOTHING):
            raise NotARun("never ran")
        name = row.get("jobname", "")
        if name.startswith(_OUR_NAMES):  # they succeed on a broken node too
            raise NotARun("of nodewarden's own jobs")
        outcome, stated, points_at_node, reason = _field("State", row, fate_of)
        if outcome is None:
            raise NotARun("never ran")
        started = self._start(row)
        ended = None if outcome == "running" else self._end(row, started, reason)
        if ended is not None and ended < started:
            raise BadRow("End is before Start; if the clocks changed, run sacct with TZ=UTC")
        code = exit_code(row.get("exitcode", ""))
        if outcome == "failed" and not reason and is_disguised_timeout(name, code, (ended or 0.0) - started):
            outcome, stated, reason = "excused", EXCUSES["timeout"], "timeout"
        nodes, width = self._nodes(row)
        job = _field("task", row, _plain_id) if "task" in row else _field("JobID", row, _slurm_id)
        if "task" in row and row.get("jobid"):  # tasks are numbered within their job
            job = JobId(tag(f"{row['jobid']}/{job.task}"), tag(row["jobid"]))
        owner = next(filter(None, map(row.get, self._owner_fields)), "")
        lineage = self._lineage(row, owner, job)
        message = row.get("message", "") if outcome == "failed" else ""
        attempt = Attempt(
            task=job.task,
            number=1,
            outcome=outcome,
            started=started,
            ended=ended,
            workload=intern(tag(lineage.workload)),
            owner=_shared_tag(owner),
            width=width,
            resources=_shared_tag(row.get("reqtres") or row.get("reqmem", "")),
            exit_code=code if outcome == "failed" or (stated == REQUEUED and code) else None,
            message=intern(error_text.summary(message)) if message else stated,
            points_at_node=points_at_node or bool(message and error_text.points_at_node(message)),
            reason_code=reason,
            partition=_partition(row.get("partition", "")),
        )
        unnamed = "pool" if "task" in row else "slurm"
        pool = _field("Cluster", row, _pool) if row.get("cluster") else unnamed
        kind = FirstTry if row.get("attempt") == "1" else JobRun
        return kind(pool, attempt, nodes, tag(lineage.task), not lineage.managed, _cpus(row))

    def _start(self, row: Row) -> float:
        if "start" in row:
            return _field("Start", row, self._times.read)
        if row["end"].lower() in _NOTHING:
            raise NotARun("without a start or an end")
        return _field("End", row, self._times.read) - _duration(row)

    def _end(self, row: Row, started: float, reason: Reason) -> float:
        if "end" not in row:
            return started + _duration(row)
        if row["end"].lower() not in _NOTHING:
            return _field("End", row, self._times.read)
        if reason in _NO_EVIDENCE:  # however long it ran
            return started
        raise BadRow(f"there is no End, although the state is {tag(row['state'])}")

    def _lineage(self, row: Row, owner: str, job: JobId) -> Lineage:
        if workload := row.get("workload"):
            return Lineage(workload)
        name, comment = row.get("jobname", "")[:_NAME_CHARACTERS], row.get("comment", "")[:_NAME_CHARACTERS]
        return self._workloads.of(owner, job.array, name, comment)

    def _nodes(self, row: Row) -> tuple[Nodes | str, int]:
        nodes = _field("NodeList", row, expanded)
        if len(nodes) == 1:
            instance = _field("instance", row, instance_id) if "instance" in row else ""
            return one_node(nodes[0][0], instance), 1
        self._listed.update(map(itemgetter(0), nodes))
        if len(self._listed) > MAX_LISTED_NODES:
            raise BadHistory(f"the host lists name more than {MAX_LISTED_NODES:,} different nodes")
        return intern(row["nodelist"]), len(nodes)


def _duration(row: Row) -> float:
    """Elapsed leaves out the time for which the job was suspended."""
    suspended = _field("Suspended", row, elapsed_seconds) if row.get("suspended") else 0.0
    if "elapsedraw" in row:
        return _field("ElapsedRaw", row, raw_seconds) + suspended
    return _field("Elapsed", row, elapsed_seconds) + suspended


@lru_cache(maxsize=256)
def _shared_tag(text: str) -> str:
    return intern(tag(text))


@lru_cache(maxsize=256)
def _pool(text: str) -> str:
    return intern(checked_name(text))


@lru_cache(maxsize=256)
def _partition(text: str) -> str:
    """A list is what the job asked for, and does not say in which partition it ran."""
    return "" if "," in text or text.lower() in _NOTHING else tag(text)


def _cpus(row: Row) -> int:
    """0 if the row does not say, or says it as a rounded figure such as 1.50K. No verdict depends on it."""
    text = row.get("alloccpus") or f",{row.get('alloctres', '')}".partition(",cpu=")[2].partition(",")[0]
    text = text.removesuffix(".0")  # as pandas saves a column of whole numbers that has gaps
    return int(text) if text.isdecimal() and len(text) < 8 else 0


def _plain_id(text: str) -> JobId:
    return JobId(checked_name(text))


def _slurm_id(text: str) -> JobId:
    if text.endswith("+"):
        raise ValueError("is cut short")
    return job_id(checked_name(text))


def _field(name: str, row: Row, parse: Callable[[str], T]) -> T:
    try:
        return parse(row[name.lower()])
    except ValueError as error:
        raise BadRow(f"{name} {tag(row[name.lower()])!r} {error}") from None
