"""A compact record of a job's run, and the start and end events that are made from it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from heapq import heappop, heappush
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from nodewarden.core.records.attempts import Attempt
from nodewarden.core.records.events import TaskReport
from nodewarden.platforms.retries import LastFailure, Link, link_retry
from nodewarden.platforms.slurm.hostlist import expand

Nodes = tuple[tuple[str, str], ...]  # name and instance


class JobRun(Struct, frozen=True, gc=False):
    pool: str
    attempt: Attempt
    nodes: Nodes | str  # a host list is expanded only while it is played
    lineage: str  # shared by a workflow manager's tries of one task
    rerunnable: bool
    cpus: int = 0


class FirstTry(JobRun, frozen=True, gc=False):
    """Known to be no retry, although a task of the same name may have failed before it."""


@lru_cache(maxsize=1 << 16)
def one_node(name: str, instance: str) -> Nodes:
    """Shared between runs, which keeps a million of them small."""
    return ((name, instance),)


def expanded(hostlist: str) -> Nodes:
    """Few lists are kept, because one can be large."""
    return _expanded_list(hostlist) if "[" in hostlist or "," in hostlist else _expanded_name(hostlist)


@lru_cache(maxsize=1 << 14)
def _expanded_name(name: str) -> Nodes:
    return one_node(*expand(name), "")


@lru_cache(maxsize=64)
def _expanded_list(hostlist: str) -> Nodes:
    return tuple((name, "") for name in expand(hostlist))


def nodes_of(nodes: Nodes | str) -> Nodes:
    return expanded(nodes) if isinstance(nodes, str) else nodes


def in_order(runs: list[JobRun]) -> None:
    """By start, whatever the order of the rows. Three sorts need less memory than one by three keys."""
    runs.sort(key=lambda run: run.attempt.task)
    runs.sort(key=lambda run: run.attempt.ended or 0.0)
    runs.sort(key=lambda run: run.attempt.at)


def as_reports(runs: Iterable[JobRun]) -> Iterator[TaskReport]:
    """A start and an end for each run, in order of time. The runs come in order of start."""
    running: list[tuple[float, int, JobRun]] = []

    def ends(until: float) -> Iterator[TaskReport]:
        while running and running[0][0] <= until:
            at, _, run = heappop(running)
            yield _report(at, run, run.attempt)

    for index, run in enumerate(_numbered(runs)):
        attempt = run.attempt
        yield from ends(attempt.at)
        if attempt.started is not None:
            start = replace(
                attempt,
                outcome="running",
                ended=None,
                exit_code=None,
                message="",
                points_at_node=False,
                reason_code="",
            )
            yield _report(attempt.started, run, start)
        if attempt.ended is not None:
            heappush(running, (attempt.ended, index, run))
    yield from ends(inf)


def _report(at: float, run: JobRun, attempt: Attempt) -> TaskReport:
    return TaskReport(at, run.pool, attempt, nodes_of(run.nodes), run.rerunnable, cpus=run.cpus)


def _numbered(runs: Iterable[JobRun]) -> Iterator[JobRun]:
    """The runs of one task are its attempts, in the order of their starts."""
    by_pool: dict[str, dict[str, Attempt]] = defaultdict(dict)
    for run in runs:
        attempt, latest = run.attempt, by_pool[run.pool]
        requeued = latest.get(attempt.task)
        retried = None if isinstance(run, FirstTry) else latest.get(run.lineage)
        if requeued and _is_repeat(requeued, attempt):
            attempt = replace(attempt, task=requeued.task, number=requeued.number)  # files that overlap
        elif link := Link(*requeued.key) if requeued else link_retry(_as_failure(retried), attempt.at):
            attempt = replace(attempt, task=link.task, number=max(attempt.number, link.earlier_attempts + 1))
        latest[run.attempt.task] = attempt
        # Keep the run that ends last, so that no job counts as a retry while another of its name is running.
        if run.lineage and not _outlasts(latest.get(run.lineage), attempt):
            latest[run.lineage] = attempt
        yield run if attempt is run.attempt else replace(run, attempt=attempt)


def _outlasts(earlier: Attempt | None, attempt: Attempt) -> bool:
    if earlier is None or earlier.key == attempt.key:
        return False
    return (earlier.ended or inf) > (attempt.ended or inf)


def _is_repeat(earlier: Attempt, attempt: Attempt) -> bool:
    is_alike = earlier.outcome in (attempt.outcome, "running")
    return is_alike and earlier.at == attempt.at and attempt.number <= earlier.number


def _as_failure(attempt: Attempt | None) -> LastFailure | None:
    if attempt and attempt.outcome != "succeeded" and attempt.ended is not None:
        return LastFailure(attempt.task, attempt.number, attempt.ended)
    return None
