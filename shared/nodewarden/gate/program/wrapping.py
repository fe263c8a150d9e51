"""Runs a boot script and records what became of it. The script runs even if nothing can be recorded."""

import errno
import os
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Dict, List, Optional

from nodewarden.gate.program.folder import DISK_SECONDS, Record, keep, this_instance
from nodewarden.gate.program.scripts import script_file, utc_now
from nodewarden.gate.program.system import find_program
from nodewarden.gate.program.workers import described, process, within
from nodewarden.sources.redaction import redact, redacted_tail

_KEPT_OUTPUT = 64 * 1024
_MOST_FAILURES = 20
_SAVE_EVERY_SECONDS = 5

# Bash reads this before the script. BASH_COMMAND is the command as written, so no variable's value is noted.
_PRELUDE = """\
{restore}
set -E
trap '{{ printf "%s %s %s\\0" "$?" "$LINENO" "$BASH_COMMAND" >>"$_nodewarden" || :; }} 2>/dev/null' ERR
_nodewarden={failures}
"""


class _Recording:
    def __init__(self, name: str) -> None:
        self.name, self.started_at, self.output = name, utc_now(), b""
        self.failures: Optional[Path] = None
        self.wrapper = process(os.getpid())
        self.saved_at, self.can_save = 0.0, True

    def save(self, exit_status: Optional[int] = None) -> None:
        def write() -> None:
            keep(script_file(self.name), this_instance(), self._record(exit_status))

        if self.can_save or exit_status is not None:
            error = within(DISK_SECONDS, write).error
            if error and self.can_save:
                print(f"nodewarden gate: cannot record {self.name}: {error}", file=sys.stderr, flush=True)
            self.saved_at, self.can_save = time.monotonic(), not error

    def _record(self, exit_status: Optional[int]) -> Record:
        return {
            "name": self.name.encode(errors="replace").decode(),
            "started_at": self.started_at,
            "wrapper": self.wrapper.identity if self.wrapper else "0",
            "exit_status": exit_status,
            "output": redacted_tail(self.output.decode(errors="replace"), _KEPT_OUTPUT),
            "failed_commands": self._failed_commands(),
        }

    def _failed_commands(self) -> List[str]:
        noted = b""
        if self.failures:
            with suppress(OSError), self.failures.open("rb") as file:
                noted = file.read(1 << 20)
        commands: Dict[str, str] = {}  # a failure in a function is noted again at each caller
        for entry in noted.decode(errors="replace").split("\0")[:-1]:
            status, line, command = entry.split(" ", 2)
            if command not in commands and len(commands) < _MOST_FAILURES:
                commands[command] = f"line {line}: {' '.join(redact(command).split())[:200]} (exit {status})"
        return list(commands.values())


def wrap(name: str, command: List[str]) -> int:
    recording = _Recording(name)
    recording.save()
    scratch = None
    environment = dict(os.environ)
    if Path(command[0]).is_file():
        command = [str(Path(command[0]).absolute()), *command[1:]]
    with suppress(OSError):
        scratch = tempfile.TemporaryDirectory(prefix="nodewarden-")
        recording.failures = Path(scratch.name, "failures")
        command = _watched(command, recording.failures, environment)
    try:
        status = _run_recorded(command, environment, recording)
    except OSError as error:
        recording.output = described(error).encode(errors="replace")
        print(f"nodewarden gate: {described(error)}", file=sys.stderr)
        status = 127 if error.errno == errno.ENOENT else 126
    recording.save(status)
    if scratch:
        with suppress(OSError):
            scratch.cleanup()
    return status


def _watched(command: List[str], failures: Path, environment: Dict[str, str]) -> List[str]:
    """The command that runs the script and notes its failures. Only bash can, so it stands in for sh."""
    command = _interpreter(command[0]) + command
    if Path(command[0]).name == "env" and command[1:2] in (["sh"], ["bash"]):
        command = command[1:]
    shell, bash = Path(command[0]).name, find_program("bash")
    if shell not in ("sh", "dash", "bash") or not bash:
        return command
    earlier = environment.get("BASH_ENV")
    restore = f'BASH_ENV={shlex.quote(earlier)}; . "$BASH_ENV"' if earlier else "unset BASH_ENV"
    if shell != "bash":
        restore += "; set -o posix"
        if Path(os.path.realpath(find_program(command[0]) or "")).name == "dash":
            restore += "; shopt -s xpg_echo"
        command = [bash, *command[1:]]
    prelude = failures.with_name("prelude")
    prelude.write_bytes(os.fsencode(_PRELUDE.format(restore=restore, failures=shlex.quote(str(failures)))))
    environment["BASH_ENV"] = str(prelude)
    return command


def _interpreter(script: str) -> List[str]:
    """As the kernel would choose it, but a script that was just downloaded need not be executable."""
    if not os.path.isabs(script) or not Path(script).is_file():  # noqa: PTH117
        return []
    with Path(script).open("rb") as file:
        start = file.read(256)
    if start.startswith(b"#!"):
        return [os.fsdecode(word) for word in start[2:].partition(b"\n")[0].strip(b" \t").split(None, 1)]
    return [] if b"\0" in start else ["sh"]


def _run_recorded(command: List[str], environment: Dict[str, str], recording: _Recording) -> int:
    (out, out_end), (err, err_end) = os.pipe(), os.pipe()
    child = subprocess.Popen(command, stdout=out_end, stderr=err_end, env=environment)
    os.close(out_end)
    os.close(err_end)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: child.send_signal(received))
    streams, unsaved, exited = {out: 1, err: 2}, False, False
    while not exited:
        exited = child.poll() is not None
        for pipe in select.select(list(streams), [], [], 0 if exited else 0.05)[0]:
            chunk = os.read(pipe, 1 << 20)
            recording.output = (recording.output + chunk)[-2 * _KEPT_OUTPUT :]
            unsaved = True
            if chunk:
                _pass_on(chunk, streams[pipe])
            else:
                del streams[pipe]
        if unsaved and not exited and time.monotonic() > recording.saved_at + _SAVE_EVERY_SECONDS:
            recording.save()  # a script that hangs has its output on record too
            unsaved = False
    for pipe, stream in streams.items():  # a daemon that it started would die of a pipe with no reader
        with suppress(OSError):
            subprocess.Popen([find_program("cat") or "cat"], stdin=pipe, stdout=stream, stderr=stream)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _pass_on(chunk: bytes, stream: int) -> None:
    with suppress(OSError):
        while chunk:
            chunk = chunk[os.write(stream, chunk) :]
