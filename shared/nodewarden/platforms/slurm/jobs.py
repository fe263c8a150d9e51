"""Reads jobs from `squeue`: those that are pending or running, or have ended within MinJobAge."""

import os
import pwd
import re
import signal
from collections.abc import Iterable
from secrets import token_hex

from msgspec import Struct
from msgspec.structs import replace

from nodewarden.platforms.slurm.commands import Rejected, Slurm, SlurmError, seconds
from nodewarden.platforms.slurm.hostlist import expand
from nodewarden.platforms.slurm.states import REASONS, is_disguised_timeout

OUR_PREFIX = "nodewarden-"
REQUEUE_NOTE = "nodewarden: requeued"
_REQUEUE_NOTE = re.compile(rf"(?:; )?{REQUEUE_NOTE} after it failed(?: on \S+)? \([^()]*\)")

_FIELDS = (
    *("JobArrayID", "JobID", "ArrayJobID", "ArrayTaskID", "State", "Reason", "RestartCnt", "exit_code"),
    *("SubmitTime", "EligibleTime", "StartTime", "EndTime", "NodeList", "ReqNodes", "BatchHost", "Partition"),
    *("UserName", "UserID", "GroupID", "Account", "tres-alloc", "Requeue", "BatchFlag", "Dependency"),
    *("Name", "Comment", "WorkDir", "STDOUT", "STDERR", "PriorityLong", "Command", "DerivedEC"),
)
_NOTHING = ("(null)", "N/A", "n/a")
_LAUNCH_FAILED = "launch failed requeued held"
_CRASHES = (signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV)
_STOPS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
_NO_OUTPUT_FILE = 53  # Slurm shows its error 4021, "Slurmd could not connect IO", as this signal
_INDEXES = re.compile(r"([0-9]+)(?:-([0-9]+)(?::([0-9]+))?)?")
_UNLAUNCHED = re.compile(rf"^([0-9]+_[0-9]+)\|([0-9]+)\|{_LAUNCH_FAILED.replace(' ', '[ _]')}", re.MULTILINE)
_PLACEHOLDER = re.compile(r"%([0-9]{0,2})([%AabJjNnrstux])")


class Job(Struct, frozen=True, gc=False):
    task: str  # 12, or 12_3 in an array, or 12_[4-80] for an array's pending tasks
    id: str
    array: str
    index: str
    state: str
    reason: str
    attempt: int
    wait_status: int
    submitted: float | None
    eligible: float | None
    started: float | None
    ended: float | None  # only an estimate until the job has ended
    hostlist: str
    required_hostlist: str
    batch_host: str
    partition: str
    user: str
    uid: int
    gid: int
    account: str
    resources: str
    priority: int
    may_requeue: bool
    dependency: str
    name: str
    comment: str
    folder: str
    stdout: str
    stderr: str
    command: str = ""  # the script's path, and before 23.02 its arguments; empty if there is no file
    step_status: int = 0  # the highest wait status of its steps, in this run or an earlier one
    is_heterogeneous: bool = False

    @property
    def submission(self) -> str:
        """The id that `sbatch` printed."""
        return self.array or self.id

    @property
    def earliest_submitted(self) -> float:
        """Slurm can date a requeue one second ahead: after a later job, or after the job's own start."""
        return (self.submitted or 0.0) - (self.attempt > 1)

    @property
    def nodes(self) -> list[str]:
        return expand(self.hostlist) if self.hostlist else []

    @property
    def required_nodes(self) -> list[str]:
        try:
            return expand(self.required_hostlist) if self.required_hostlist else []
        except ValueError:  # it is kept as its owner typed it
            return self.nodes

    @property
    def indexes(self) -> list[range]:
        """The array indexes that this row covers."""
        parts = _INDEXES.findall(self.index.partition("%")[0])
        return [range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in parts]

    @property
    def tasks(self) -> list[str]:
        if "[" not in self.task:
            return [self.task]
        return [f"{self.array}_{index}" for indexes in self.indexes for index in indexes]

    @property
    def is_ours(self) -> bool:
        """Any user can choose the name, but not the user id."""
        return self.uid == os.getuid() and self.name.startswith(OUR_PREFIX)

    @property
    def exit_code(self) -> int:
        """For a signal it is 128 plus the signal's number, as in a shell."""
        return _shell_code(self.wait_status)

    @property
    def step_exit_code(self) -> int:
        """That of a step which failed under a script that exited with 0, or else 0.

        A step that was cancelled or ran out of memory has not failed. Nor has a command in a user's shell.
        """
        if self.state != "COMPLETED" or not self.batch_host:
            return 0
        code = _shell_code(self.step_status)
        has_failed = code - 128 in _CRASHES if self.step_status & 0x7F else code - 128 not in _STOPS
        return code if has_failed else 0

    @property
    def failed_to_launch(self) -> bool:
        """Whether Slurm has requeued and held it, because its prolog or slurmd failed."""
        return self.reason.replace("_", " ") == _LAUNCH_FAILED and self.state != "CANCELLED"

    @property
    def may_hide_held_tasks(self) -> bool:
        """From 23.02, squeue shows a held task in the row of its array's waiting tasks, and adds a reason."""
        return "[" in self.task and self.state == "PENDING" and "JobHeld" in self.reason

    @property
    def could_not_open_output(self) -> bool:
        return self.state == "FAILED" and self.wait_status & 0x7F == _NO_OUTPUT_FILE

    @property
    def output_paths(self) -> dict[str, str]:
        """Where `stderr` went, and `stdout` if that is elsewhere. An interactive job has neither."""
        if not self.batch_host or not (self.stdout or self.stderr or self.may_requeue):
            return {}
        stdout = self._expanded(self.stdout)
        stderr = self._expanded(self.stderr) if self.stderr else stdout
        return {"stderr": stderr} | ({} if stdout == stderr else {"stdout": stdout})

    @property
    def has_default_output(self) -> bool:
        return self._is_default(self.stdout)

    def _is_default(self, pattern: str) -> bool:
        # squeue shows the default name of a plain job even for a task of an array.
        return pattern in ("", f"{self.folder}/slurm-{self.id}.out")

    def _expanded(self, pattern: str) -> str:
        if self._is_default(pattern):
            return f"{self.folder}/slurm-{self.task if self.array else self.id}.out"
        numbers = {"A": self.array or self.id, "a": self.index or "4294967294", "j": self.id, "J": self.id}
        numbers |= {"b": numbers["a"][-1], "r": str(self.attempt - 1), "n": "0", "t": "0"}
        words = {"%": "%", "N": self.batch_host, "s": "batch", "u": self.user, "x": self.name}

        def value(match: re.Match[str]) -> str:
            width, letter = match.groups()
            return words[letter] if letter in words else numbers[letter].zfill(min(int(width or 0), 10))

        path = pattern.replace("\\", "") if "\\" in pattern else _PLACEHOLDER.sub(value, pattern)
        return path if path.startswith("/") else f"{self.folder}/{path}"


def list_jobs(slurm: Slurm, *ids: str) -> list[Job]:
    """All jobs, or those of these ids that are still known. An array's id stands for all of its tasks."""
    try:
        return _listed(slurm, *(("--array", f"--jobs={','.join(ids)}") if ids else ()))
    except Rejected as error:
        if ids and "Invalid job id" in str(error):
            return []
        raise


def list_unlaunched_tasks(slurm: Slurm, arrays: Iterable[str]) -> dict[str, int]:
    """The tasks of these arrays that are held after a failed launch, each with the attempt that waits.

    This asks for few fields, because it gets a row for every task that waits.
    """
    options = "--noheader", "--all", "--array", "--states=PENDING", f"--jobs={','.join(arrays)}"
    try:
        output = slurm.run("squeue", *options, SQUEUE_FORMAT2="JobArrayID:|,RestartCnt:|,Reason:")
    except Rejected as error:
        if "Invalid job id" in str(error):
            return {}
        raise
    return {task: int(restarts) + 1 for task, restarts in _UNLAUNCHED.findall(output)}


def list_jobs_of(slurm: Slurm, uid: int) -> list[Job]:
    try:
        pwd.getpwuid(uid)
    except KeyError:  # squeue takes only the users that this machine knows
        return [job for job in _listed(slurm) if job.uid == uid]
    return _listed(slurm, f"--user={uid}")


def _listed(slurm: Slurm, *only: str) -> list[Job]:
    # Names and paths may hold any character, so the separator is one that nobody can guess, or read in ps.
    separator = f"|{token_hex(8)}|"
    columns = ",".join(f"{field}:{separator}" for field in _FIELDS)
    output = slurm.run("squeue", "--noheader", "--all", "--states=all", *only, SQUEUE_FORMAT2=columns)
    *values, rest = output.split(separator)
    if rest.strip() or len(values) % len(_FIELDS):
        raise SlurmError("squeue printed an unexpected format; nodewarden needs Slurm 21.08 or later")
    jobs = [_job(values[start : start + len(_FIELDS)]) for start in range(0, len(values), len(_FIELDS))]
    components: dict[str, list[Job]] = {}
    for job in jobs:
        if "+" in job.task:
            components.setdefault(job.task.partition("+")[0], []).append(job)
    return [*(job for job in jobs if "+" not in job.task), *(_joined(*item) for item in components.items())]


def _joined(task: str, components: list[Job]) -> Job:
    """A heterogeneous job, 12+0 and 12+1, as the one job 12. Its first component runs the script."""
    components = sorted(components, key=lambda job: _number(job.id))
    first = components[0]
    states = [job.state for job in components]
    # While a component is being cleaned up, Slurm shows only some of its nodes.
    decisive = (*(s for s in states if s == "COMPLETING"), *(s for s in states if s not in REASONS))
    state = next(iter(decisive), "NODE_FAIL" if "NODE_FAIL" in states else first.state)
    return replace(
        first,
        task=task,
        state=state,
        ended=max((job.ended for job in components if job.ended), default=None),
        hostlist=",".join(job.hostlist for job in components if job.hostlist),
        partition=first.partition if len({job.partition for job in components}) == 1 else "",
        resources="+".join(job.resources for job in components),
        step_status=max(job.step_status for job in components),
        is_heterogeneous=True,
    )


def without_requeue_note(comment: str) -> str:
    """Keeps whatever someone else has written before our note, or has added after it."""
    rest = _REQUEUE_NOTE.sub("", comment)
    return rest.lstrip(";, ") if _REQUEUE_NOTE.match(comment) else rest


def _job(values: list[str]) -> Job:
    row = {field: "" if value in _NOTHING else value for field, value in zip(_FIELDS, values, strict=True)}
    state, wait_status = row["State"], _wait_status(row["exit_code"])
    started, ended = seconds(row["StartTime"]), seconds(row["EndTime"])
    ran_for = ended - started if started and ended else 0.0
    if state == "FAILED" and is_disguised_timeout(row["Name"], _shell_code(wait_status), ran_for):
        state = "TIMEOUT"
    return Job(
        task=row["JobArrayID"].strip(),
        id=row["JobID"],
        array=row["ArrayJobID"] if row["ArrayTaskID"] else "",
        index=row["ArrayTaskID"],
        state=state,
        reason=row["Reason"],
        attempt=_number(row["RestartCnt"]) + 1,
        wait_status=wait_status,
        submitted=seconds(row["SubmitTime"]),
        eligible=seconds(row["EligibleTime"]),
        started=started,
        ended=ended,
        hostlist=row["NodeList"],
        required_hostlist=row["ReqNodes"],
        batch_host=row["BatchHost"] if row["BatchFlag"] != "0" else "",
        partition=row["Partition"],
        user=_text(row["UserName"]),
        uid=_number(row["UserID"], -1),
        gid=_number(row["GroupID"], -1),
        account=_text(row["Account"]),
        resources=row["tres-alloc"],
        priority=_number(row["PriorityLong"]),
        may_requeue=row["Requeue"] == "1" and row["BatchFlag"] != "0",
        dependency=row["Dependency"],
        name=row["Name"],
        comment=without_requeue_note(row["Comment"]),
        folder=row["WorkDir"],
        stdout=row["STDOUT"],
        stderr=row["STDERR"],
        command=_absolute(row["Command"], row["WorkDir"]),
        step_status=_wait_status(row["DerivedEC"]),
    )


def _absolute(command: str, folder: str) -> str:
    """sbatch makes a script's path absolute, unless it begins with a dot."""
    return (f"{folder}/{command}" if command.startswith(".") else command).replace("/./", "/")


def _text(value: str) -> str:
    return os.fsencode(value).decode(errors="replace")


def _number(text: str, default: int = 0) -> int:
    return int(text) if text.isascii() and text.isdigit() else default


def _wait_status(text: str) -> int:
    """Newer releases print `exit:signal`, and older ones the status itself."""
    code, colon, number = text.partition(":")
    return _number(code) << 8 | _number(number) if colon else _number(code)


def _shell_code(wait_status: int) -> int:
    number = wait_status & 0x7F
    return 128 + number if number else wait_status >> 8 & 0xFF
