"""Slurm's job states, and what each one says about a job's run. The agent and `replay` both use this."""

from typing import Literal, NamedTuple

from nodewarden.core.records.attempts import EXCUSES, Outcome, Reason

# The message of a run when its state is all that is known. These are stored and compared, so keep the words.
REQUEUED = "it was requeued, and Slurm does not say why"
NODE_FAILED = "the scheduler ended it because a node failed"
LAUNCH_FAILED = "the scheduler could not launch it"

_ENDED_BY_SIGUSR2 = 140  # on the node's Linux, whatever system reads the history
_EARLIEST_WARNING_SECONDS = 30  # with a limit of two minutes or more, it comes later


class JobState(NamedTuple):
    code: str  # the short form, if there is one
    in_squeue: Literal["running", "ended", ""]  # empty if the agent must wait for the next state
    outcome: Outcome | None  # of an accounting record in this state; None if the job has not run
    reason: Reason = ""  # as in a task.failed event
    message: str = ""

    @property
    def points_at_node(self) -> bool:
        return self.reason in ("node_failure", "launch_failure")


def _excused(code: str, reason: Reason) -> JobState:
    return JobState(code, "ended", "excused", reason, EXCUSES[reason])


STATES = {
    "PENDING": JobState("PD", "", None),
    "RESV_DEL_HOLD": JobState("RD", "", None),
    "EXPEDITING": JobState("", "", None),
    "CONFIGURING": JobState("CF", "", "running"),  # waits for an instance
    "POWER_UP_NODE": JobState("", "", "running"),
    "COMPLETING": JobState("CG", "", "running"),  # hides the outcome
    "RUNNING": JobState("R", "running", "running"),
    "SUSPENDED": JobState("S", "running", "running"),
    "STOPPED": JobState("", "running", "running"),
    "SIGNALING": JobState("SI", "running", "running"),
    "STAGE_OUT": JobState("SO", "running", "running"),
    "COMPLETED": JobState("CD", "ended", "succeeded"),
    "FAILED": JobState("F", "ended", "failed", "error"),
    "NODE_FAIL": JobState("NF", "ended", "failed", "node_failure", NODE_FAILED),
    "BOOT_FAIL": JobState("BF", "ended", "failed", "launch_failure", LAUNCH_FAILED),
    "TIMEOUT": _excused("TO", "timeout"),
    "DEADLINE": _excused("DL", "timeout"),
    "OUT_OF_MEMORY": _excused("OOM", "out_of_memory"),
    "CANCELLED": _excused("CA", "cancelled"),
    "PREEMPTED": _excused("PR", "preempted"),
    # The rest are flags that end a run but not its job. If a record has several, the first one here counts.
    "LAUNCH_FAILED": JobState("", "", "failed", "launch_failure", LAUNCH_FAILED),
    "RECONFIG_FAIL": JobState("", "", "failed", "launch_failure", LAUNCH_FAILED),
    "RESIZING": JobState("RS", "running", "excused", message="it was resized, and went on as a new run"),
    "REVOKED": JobState("RV", "", "excused", message="it was revoked in favour of another cluster"),
    # A run that was requeued for a preemption or a node failure has that state instead.
    "REQUEUED": JobState("RQ", "", "excused", message=REQUEUED),
    "REQUEUE_FED": JobState("RF", "", "excused", message=REQUEUED),
    "REQUEUE_HOLD": JobState("RH", "", "excused", message=REQUEUED),
    "SPECIAL_EXIT": JobState("SE", "", "excused", message=REQUEUED),
}

RUNNING_STATES = frozenset(name for name, state in STATES.items() if state.in_squeue == "running")
REASONS = {name: state.reason for name, state in STATES.items() if state.in_squeue == "ended"}
UNSUCCESSFUL_STATES = frozenset(name for name, reason in REASONS.items() if reason)
FAILED_STATES = frozenset(name for name in REASONS if STATES[name].outcome == "failed")
ENDING_FLAGS = tuple(
    name for name, state in STATES.items() if state.outcome in ("failed", "excused") and name not in REASONS
)


def is_disguised_timeout(job_name: str, exit_code: int | None, seconds: float) -> bool:
    """Nextflow has Slurm send SIGUSR2 just before the time limit, and exits on it. Slurm then says FAILED."""
    return (
        exit_code == _ENDED_BY_SIGUSR2 and job_name.startswith("nf-") and seconds >= _EARLIEST_WARNING_SECONDS
    )


def shell_exit_code(code: int, signal: int) -> int:
    """Slurm's `exit:signal` as one number, the way a shell reports it."""
    return code or (128 + signal if signal else 0)
