"""Runs the gate on a node, as a job. srun carries it there and its output back, so no folder is shared."""

import subprocess
from contextlib import suppress
from math import ceil
from typing import Literal

from nodewarden.core.durations import MINUTE
from nodewarden.gate.build import build_gate
from nodewarden.platforms.slurm.commands import Slurm
from nodewarden.platforms.slurm.jobs import OUR_PREFIX
from nodewarden.platforms.slurm.nodes import Node
from nodewarden.settings import Settings

Purpose = Literal["evidence", "probe", "boot-report", "inventory", "stay-up"]

_ARGUMENTS = {"evidence": ["--collect"], "inventory": ["--collect"], "boot-report": ["--last"], "probe": []}
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_WAIT_SECONDS = 90  # for a free CPU. Slurm itself then drops the job, so it cannot power a node up later.
_STAY_UP_WAIT_SECONDS = 5  # a node that has no CPU free is not idle
_MEGABYTES = 512


class Errand:
    def __init__(
        self, slurm: Slurm, settings: Settings, node: Node, purpose: Purpose, reservation: str
    ) -> None:
        self.purpose, self.is_cancelled = purpose, False
        if purpose == "stay-up":
            self._gate, command = b"", ["true"]
            wait = _STAY_UP_WAIT_SECONDS
        else:
            self._gate, wait = build_gate(settings.gate).encode(), _WAIT_SECONDS
            command = [settings.slurm.python, "-I", "-", *_ARGUMENTS[purpose]]
        self._minutes = ceil((max(settings.gate.timeout_seconds, 30) + 30) / MINUTE)
        # A probe must see the whole machine, and a job sees only the GPUs and the memory that it is given.
        size = ["--exclusive", "--mem=0"] if purpose == "probe" else [f"--mem={_memory(node)}"]
        self._srun = slurm.start(
            *("srun", f"--job-name={OUR_PREFIX}{purpose}", *placement(node, reservation), *size),
            *(f"--immediate={wait}", f"--time={self._minutes}", "--mpi=none", "--quiet"),
            *("/usr/bin/env", f"PATH={_PATH}", *command),
        )

    def output(self) -> str:
        """Waits for the job. What went wrong, if anything, is in the text."""
        with self._srun as srun:
            try:
                output, errors = srun.communicate(self._gate, _WAIT_SECONDS + (self._minutes + 1) * MINUTE)
            except subprocess.TimeoutExpired:
                srun.kill()
                return "srun did not end"
        return (errors + b"\n" + output).decode(errors="replace")

    def cancel(self) -> None:
        self.is_cancelled = True
        with suppress(ProcessLookupError):
            self._srun.terminate()


def placement(node: Node, reservation: str) -> list[str]:
    """The options that put a job of ours on this node, ahead of the queue."""
    return [
        *(f"--nodelist={node.name}", "--nodes=1", "--ntasks=1", f"--partition={','.join(node.partitions)}"),
        *("--priority=TOP", "--export=NONE", "--chdir=/"),
        *([f"--reservation={reservation}"] if reservation else []),
    ]


def _memory(node: Node) -> int:
    return max(1, min(_MEGABYTES, node.free_megabytes))
