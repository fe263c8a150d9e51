"""Runs a stand-in for Nextflow on real Slurm. It needs root and some minutes.

python -m benchmarks.nextflow_workflow [--trials N] [CASE ...]

Nextflow itself is not run. The stand-in submits, watches and retries jobs as Nextflow's source does
(SlurmExecutor, GridTaskHandler, TaskProcessor), with the settings of docs/guides/workflows.md.
Exit status 1 means that the case `guide` did not finish.
"""

import re
import sys
import time
from collections import Counter
from contextlib import nullcontext
from typing import NamedTuple

from benchmarks.workflow_runs import chosen_cases, run_cases, show
from tests import manual
from tests.platforms.slurm.pool import MODULE, running_pool

NODES = 5
POLL_SECONDS = 5  # Nextflow's default for a scheduler


class Case(NamedTuple):
    tasks: int = 12
    broken: str = "n3"
    has_retries: bool = True
    mode: str | None = "quarantine"
    tag: str = "sample_{}"
    check: str = "{python} -c 'import {module}'"
    seconds: int = 10
    cpus: int = 1  # of each node
    large: int = 0  # this many tasks need more time than their first try gets
    bad_input: int | None = None  # this task fails on every node


# An error that names no cause, so that no probe can find the fault.
SILENT = "{python} -c 'import {module}' 2>/dev/null"
CASES = {
    "guide": Case(),
    "no-retries": Case(has_retries=False),
    "no-agent": Case(tasks=40, mode=None),
    "silent": Case(tasks=40, check=SILENT),
    "one-tag": Case(tasks=40, check=SILENT, tag="sample_1"),
    "bad-input": Case(tasks=4, broken="", tag="sample_1", bad_input=2, seconds=60),
    "time-limit": Case(tasks=40, broken="", cpus=4, large=4),
    "few-samples": Case(tasks=4, check=SILENT, seconds=60),
    "one-sample": Case(tasks=1, broken="n1"),
}

# Slurm's warning of the time limit ends the wait, and so the exit code is 140.
JOB = """\
#!/bin/bash
#SBATCH -J {name}
#SBATCH -o {folder}/.command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -t {minutes}
echo {task} $SLURMD_NODENAME >> {runs}
({work}) &
trap 'pkill -P $!; kill $!' USR2
wait $!
code=$?
echo $code > .exitcode.new && mv .exitcode.new .exitcode
exit $code
"""


class Pipeline:
    """One process with many tasks, and then one task that needs them all."""

    def __init__(self, pool, case):
        self._pool, self._case, self._tries = pool, case, Counter()
        (settings,) = manual.in_language("guides/workflows", "groovy")
        given = dict(re.findall(r"(\w+) = '?([-\w]+)", settings))
        assert (given["errorStrategy"], given["maxErrors"]) == ("retry", "-1")
        self._retries = int(given["maxRetries"]) if case.has_retries else 0
        self.runs, self.done = pool.slurm.output / "runs", 0

    def run(self):
        return self._stage(range(self._case.tasks)) and self._stage(["total"])

    def _stage(self, tasks):
        """A task that has no try left ends the run, and Nextflow then cancels its other jobs."""
        waiting = {task: self._submit(task) for task in tasks}
        while waiting:
            time.sleep(POLL_SECONDS)
            for task, exit_file in [each for each in waiting.items() if each[1].exists()]:
                if int(exit_file.read_text()) == 0:
                    self.done += 1
                    del waiting[task]
                elif self._tries[task] <= self._retries:
                    waiting[task] = self._submit(task)
                else:
                    self._pool.slurm.cancel_all()
                    return False
        return True

    def _submit(self, task):
        case, slurm = self._case, self._pool.slurm
        self._tries[task] += 1
        (folder := slurm.output / f"work/{task}/{self._tries[task]}").mkdir(parents=True)
        check = (
            "false" if task == case.bad_input else case.check.format(python=self._pool.python, module=MODULE)
        )
        job = JOB.format(
            name="nf-TOTAL" if task == "total" else f"nf-ALIGN_({case.tag.format(task)})",
            folder=folder,
            minutes=2 * self._tries[task],  # as in nf-core's pipelines, each try gets more
            task=task,
            runs=self.runs,
            work=f"{check} && sleep {130 if task in range(case.large) else case.seconds}",
        )
        (folder / ".command.run").write_text(job)
        slurm.run("env", f"--chdir={folder}", "sbatch", ".command.run")
        return folder / ".exitcode"


def trial(case):
    with (
        running_pool(NODES, broken=[case.broken], node_settings=f"CPUs={case.cpus}") as pool,
        pool.embedded(case.mode) if case.mode else nullcontext(),
    ):
        pipeline, began = Pipeline(pool, case), time.monotonic()
        has_finished = pipeline.run()
        attempts = pool.runs_on(case.broken)
        counts = f"{pipeline.done} of {case.tasks + 1} tasks; {attempts} attempts on the broken node"
        show(pool, case.mode, has_finished, time.monotonic() - began, counts)
        return has_finished


def main():
    names = chosen_cases("python -m benchmarks.nextflow_workflow", __doc__, CASES)
    return run_cases(names, lambda name: trial(CASES[name]))


if __name__ == "__main__":
    sys.exit(main())
