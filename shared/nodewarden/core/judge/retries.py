"""One task that is retried on the same node again and again: the only one with room, or the first in line.

Its input may be bad, so it counts once. But it has few retries, and only a run elsewhere can tell.
"""

from collections.abc import Sequence
from itertools import takewhile

from msgspec import Struct

from nodewarden.core.judge.case import Case
from nodewarden.core.judge.constants import HELD_RETRIES
from nodewarden.core.judge.strikes import Strike
from nodewarden.core.records.attempts import Attempt

# A platform gives one of these as its reason for no rerun, if a hold would send the next retry elsewhere.
# They are stored with the task and compared, so do not reword them.
RESCHEDULED = "retries are left to its controller, which may use any node"
MANAGED = "its workflow manager handles its failures"


class Retries(Struct, frozen=True):
    failures: int  # in a row on this node
    last_ended: float
    needs_other_node: bool


def retries_of(case: Case, attempts: Sequence[Attempt], strikes: Sequence[Strike]) -> Retries | None:
    """None unless the node's latest attempts are failures of one task, whose siblings run well elsewhere."""
    name = attempts[-1].task
    failures = [*takewhile(lambda a: a.task == name and a.outcome == "failed", reversed(attempts))]
    task, strike = case.tasks.get(name), next((s for s in strikes if s.attempt.task == name), None)
    if not (len(failures) > 1 and task and task.refusal in (RESCHEDULED, MANAGED) and strike):
        return None
    # A wide task would have one member after another held, with nothing to say which is at fault.
    if strike.common or not strike.siblings.ran_well or strike.attempt.width > 1:
        return None
    # Any failure elsewhere ends the test. Otherwise a broken task would have one node after another held.
    has_moved = any(
        run.attempt.is_failure or run.attempt.number > failures[0].number for run in case.runs_elsewhere(name)
    )
    return Retries(len(failures), failures[0].ended or 0.0, not has_moved and len(failures) <= HELD_RETRIES)
