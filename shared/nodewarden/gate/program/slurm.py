"""Keeps a node that has failed out of Slurm, as its HealthCheckProgram.

This only guards the way in. It knows no budget, so a check that has passed is not run again in this boot:
otherwise one file server's bad minute would drain every node. What breaks later is for the agent to judge.
"""

import re
from typing import List, Tuple

from nodewarden.gate.program.folder import Record, keep, recall, this_boot
from nodewarden.gate.program.report import failures_in, keeps_out, node_name
from nodewarden.gate.program.system import output_of, run_program

DRAIN_PREFIX = "nodewarden gate: "
# Slurm 24.11 can keep a reason after its drain, so it is given one that is still true.
UNDRAIN = ("State=UNDRAIN", "Reason=nodewarden has lifted its drain")
_SLURM_FILE = "slurm.json"
_SILENT = re.compile(r"(nodewarden.* : )?Not responding")


def slurm_memory() -> Record:
    """What has passed in this boot, whether the gate has drained the node, and whether it has let it in."""
    return recall(_SLURM_FILE, this_boot()) or {"passed": [], "drained": False, "admitted": False}


def tell_slurm(report: Record, memory: Record) -> None:
    passed = [check for check in report["checks"] if check["result"] == "pass"]
    after = dict(memory, passed=passed or memory["passed"])
    try:
        if keeps_out(report):
            after["admitted"] = False
            if not memory["drained"]:  # or else it still is, or somebody has resumed it, and that stands
                after["drained"] = _drain(report)
        elif not memory["admitted"] and _lift(report):
            after.update(admitted=True, drained=False)
    finally:
        if after != memory:
            keep(_SLURM_FILE, this_boot(), after)


def _slurm_state() -> Tuple[List[str], str]:
    text = output_of("scontrol", "show", "node", node_name())
    state, reason = re.search(r"(?m)^ +State=(\S+)", text), re.search(r"(?m)^ +Reason=(.*)", text)
    if not state:
        raise RuntimeError(f"scontrol shows no state for {node_name()}")
    return re.findall("[A-Z_]+", state.group(1)), reason.group(1) if reason else ""


def _drain(report: Record) -> bool:
    flags, reason = _slurm_state()
    # A node that Slurm took down for its silence comes back as soon as it registers.
    silent = "DRAIN" not in flags and _SILENT.match(reason)
    if {"DRAIN", "DOWN", "FAIL"} & set(flags) and not silent and not reason.startswith(DRAIN_PREFIX):
        return False
    why = DRAIN_PREFIX + failures_in(report)[0][:200].replace('"', "'")
    output_of("scontrol", "update", f"NodeName={node_name()}", "State=DRAIN", f"Reason={why}")
    # A cloud node is powered up for a job that it already has, and a drain does not take that job away.
    waiting = run_program(["squeue", "-h", "-a", "-w", node_name(), "-t", "CONFIGURING", "-o", "%A"])
    for job in filter(str.isdigit, waiting.output.splitlines()):
        run_program(["scontrol", "requeue", job])
    return True


def _lift(report: Record) -> bool:
    """Whether the node is now free of the gate's drain."""
    flags, reason = _slurm_state()
    if "DRAIN" not in flags or not reason.startswith(DRAIN_PREFIX):
        return True
    unsure = [check["name"].replace('"', "'") for check in report["checks"] if check["result"] != "pass"]
    if report["enforced"] and any(reason.startswith(f"{DRAIN_PREFIX}{name}: ") for name in unsure):
        return False  # could-not-check does not undo a failure
    output_of("scontrol", "update", f"NodeName={node_name()}", *UNDRAIN)
    return True
