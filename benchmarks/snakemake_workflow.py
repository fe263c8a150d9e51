"""Runs a real Snakemake workflow on real Slurm with one broken node. It needs root and some minutes.

python -m benchmarks.snakemake_workflow [--trials N] [CASE ...]

It installs Snakemake and its Slurm executor from PyPI. The settings are those of docs/guides/workflows.md.
Exit status 1 means that the case `guide` did not finish.
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext

from benchmarks.workflow_runs import chosen_cases, run_cases, show
from emulators.installing import ROOT
from tests import manual
from tests.peers.slurm import SLURM_PATH
from tests.platforms.slurm.pool import MODULE, running_pool

PACKAGES = "snakemake==9.27.1", "snakemake-executor-plugin-slurm==2.8.0"
NODES = 5
# Whether each case has the guide's retries, the agent's mode, the samples, the broken node and any flags.
# Slurm gives a lone job its first free node, so with one sample every try goes to n1.
CASES = {
    "guide": (True, "quarantine", 12, "n3"),
    "no-retries": (False, "quarantine", 12, "n3"),
    "no-agent": (True, None, 12, "n3"),
    "few-samples": (True, "quarantine", 4, "n1"),
    "one-sample": (True, "quarantine", 1, "n1"),
    "one-sample-excluded": (True, "quarantine", 1, "n1", "--slurm-exclude-failed-nodes=n1"),
}

SNAKEFILE = """
rule all:
    input: "total.txt"

rule align:
    output: "aligned/{{sample}}.txt"
    shell: "echo {{wildcards.sample}} $SLURMD_NODENAME >> runs; {work}; sleep 10; touch {{output}}"

rule total:
    input: expand("aligned/{{sample}}.txt", sample=range({samples}))
    output: "total.txt"
    shell: "echo total $SLURMD_NODENAME >> runs; {work}; ls aligned > {{output}}"
"""


def installed():
    folder = ROOT / ".peers" / "snakemake"
    uv = sys.executable, "-m", "uv", "--quiet"
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder / "bin/python", *PACKAGES], check=True)
    return folder / "bin"


def knowing_the_cluster(pool):
    """Snakemake unsets SLURM_CONF, and this cluster's slurm.conf is not in the usual place."""
    (pool.folder / "bin").mkdir()
    for name in ("sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun", "sshare"):
        real, configuration = shutil.which(name, path=SLURM_PATH), pool.slurm.environment["SLURM_CONF"]
        pool.script(f"bin/{name}", f'SLURM_CONF={configuration} exec {real} "$@"')
    return pool.folder / "bin"


def trial(programs, has_retries, mode, samples, broken, *flags):
    with (
        running_pool(NODES, broken=[broken], node_settings="RealMemory=4000", accounting=True) as pool,
        pool.embedded(mode) if mode else nullcontext(),
    ):
        folder = pool.slurm.output
        (profile,) = manual.in_language("guides/workflows", "yaml")
        lines = (line for line in profile.splitlines() if has_retries or not line.startswith("retries"))
        (folder / "profile").mkdir()
        (folder / "profile/config.yaml").write_text("\n".join(lines))
        (folder / "Snakefile").write_text(
            SNAKEFILE.format(work=f"{pool.python} -c 'import {MODULE}'", samples=samples)
        )
        path = os.pathsep.join([str(knowing_the_cluster(pool)), str(programs), SLURM_PATH])
        environment = {"PATH": path, "HOME": str(folder), "USER": "root"}
        began = time.monotonic()
        done = subprocess.run(
            [programs / "snakemake", "--profile", "profile", *flags],
            cwd=folder,
            env=environment | pool.slurm.environment,
            capture_output=True,
            text=True,
            timeout=1800,
        )
        assert (folder / "runs").exists(), done.stderr
        nodes = [line.split()[1] for line in (folder / "runs").read_text().splitlines()]
        has_finished = done.returncode == 0 and (folder / "total.txt").exists()
        aligned = len(list(folder.glob("aligned/*")))
        counts = f"{aligned} of {samples} samples; {nodes.count(broken)} attempts on {broken}"
        show(pool, mode, has_finished, time.monotonic() - began, counts)
        return has_finished


def main():
    names = chosen_cases("python -m benchmarks.snakemake_workflow", __doc__, CASES)
    programs = installed()
    return run_cases(names, lambda name: trial(programs, *CASES[name]))


if __name__ == "__main__":
    sys.exit(main())
