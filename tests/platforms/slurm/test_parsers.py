"""The parsers, on what Slurm 22.05 printed. record.py made the files, and shows what each job and node is."""

from math import inf
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from nodewarden.backends.local.memory import MemoryStore
from nodewarden.platforms.slurm.commands import SlurmError
from nodewarden.platforms.slurm.configuration import Configuration
from nodewarden.platforms.slurm.dependents import conditions_of
from nodewarden.platforms.slurm.jobs import list_jobs
from nodewarden.platforms.slurm.nodes import list_nodes
from nodewarden.platforms.slurm.reservations import list_reservations, overriding, reaches
from nodewarden.platforms.slurm.sacct import list_ended_runs, run_key
from nodewarden.platforms.slurm.submissions import Submissions
from tests.platforms.slurm.record import FOLDER, SEPARATOR


class Recorded:
    def __init__(self, name, edit=str):
        self._text = edit((FOLDER / name).read_text(encoding="utf-8"))

    def run(self, *_, SQUEUE_FORMAT2=""):
        if not SQUEUE_FORMAT2:
            return self._text
        fields, separators = zip(*(column.split(":") for column in SQUEUE_FORMAT2.split(",")), strict=True)
        recorded_fields, _, output = self._text.partition("\n")
        assert ",".join(fields) == recorded_fields, "the fields have changed: run record.py"
        return output.replace(SEPARATOR, separators[0])


@pytest.fixture(scope="module")
def jobs():
    return {job.task: job for job in list_jobs(Recorded("squeue.txt"))}


def test_each_job_has_its_state_attempt_and_nodes(jobs):
    assert {task: (job.state, job.attempt, job.nodes) for task, job in jobs.items()} == {
        "1": ("COMPLETED", 1, ["n1"]),
        "2": ("FAILED", 1, ["n1"]),
        "3": ("FAILED", 1, ["n1"]),
        "4": ("CANCELLED", 1, ["n1"]),
        "5": ("PENDING", 2, []),
        "6": ("RUNNING", 1, ["n1", "n2"]),
        "7": ("PENDING", 1, []),
        "8_1": ("RUNNING", 1, ["n3"]),
        "8_[3,5,7,9%1]": ("PENDING", 1, []),
    }


def test_an_exit_code_or_a_signal_is_given_as_a_shell_gives_it(jobs):
    assert [jobs[task].exit_code for task in "123"] == [0, 3, 137]


@pytest.mark.parametrize(
    ("name", "seconds", "state"),
    [("nf-SORT_(1)", 90, "TIMEOUT"), ("nf-SORT_(1)", 1, "FAILED"), ("sort", 90, "FAILED")],
)
def test_nextflows_exit_on_the_warning_of_its_time_limit_is_a_timeout(name, seconds, state):
    def edit(text):
        header, _, rows = text.partition("\n")
        row = dict(zip(header.split(","), rows.split(SEPARATOR), strict=False))
        end = str(int(row["StartTime"]) + seconds)
        row |= {"State": "FAILED", "exit_code": str(140 << 8), "Name": name, "EndTime": end}
        return f"{header}\n{SEPARATOR.join(row.values())}{SEPARATOR}"

    assert [job.state for job in list_jobs(Recorded("squeue.txt", edit))] == [state]


def test_a_time_that_has_not_come_is_none(jobs):
    assert 0 < jobs["1"].submitted <= jobs["1"].started <= jobs["1"].ended
    assert (jobs["6"].ended, jobs["7"].eligible, jobs["7"].started) == (None, None, None)


def test_names_and_comments_may_hold_any_character(jobs):
    assert (jobs["2"].name, jobs["2"].comment, jobs["1"].comment) == ("a|b, ü", "two\nlines", "")


def test_output_paths_are_expanded(jobs):
    assert jobs["2"].output_paths == {"stderr": "/work/a|b, ü.2.err", "stdout": "/work/slurm-2.out"}
    assert jobs["8_1"].output_paths == {"stderr": "/work/slurm-8_1.out"}  # squeue shows slurm-9.out
    assert jobs["7"].output_paths == {}


def test_the_waiting_tasks_of_an_array_are_one_row(jobs):
    waiting = jobs["8_[3,5,7,9%1]"]
    assert [index for indexes in waiting.indexes for index in indexes] == [3, 5, 7, 9]
    assert (waiting.submission, jobs["8_1"].submission, jobs["8_1"].id, jobs["1"].array) == (
        "8",
        "8",
        "9",
        "",
    )


def test_what_a_rerun_depends_on(jobs):
    assert (jobs["2"].may_requeue, jobs["3"].may_requeue) == (True, False)
    assert (jobs["2"].required_nodes, jobs["6"].required_nodes) == ([], ["n1", "n2"])
    assert (jobs["5"].reason, jobs["5"].priority) == ("job requeued in held state", 0)
    assert conditions_of(jobs["7"]) == ["afterok:6"]


@pytest.mark.parametrize(("seconds_later", "is_resubmission"), [(1, False), (2, True)])
def test_a_requeue_can_be_dated_one_second_ahead(jobs, seconds_later, is_resubmission):
    victim = replace(jobs["2"], command="/work/run.sh", stdout="/work/log", submitted=100.0, ended=100.0)
    requeued = replace(victim, task="1", id="1", attempt=2, state="PENDING", submitted=100.0 + seconds_later)
    configuration = Configuration(Recorded("config.txt"))
    submissions = Submissions(
        SimpleNamespace(store=MemoryStore(), pool="hpc", wake=None, configuration=configuration)
    )
    assert bool(submissions.refusal(victim, 100.0, [requeued, victim])) == is_resubmission


def test_a_list_of_jobs_that_is_cut_short_is_an_error():
    with pytest.raises(SlurmError, match="squeue"):
        list_jobs(Recorded("squeue.txt", lambda text: text[:-30]))


def test_nodes_are_busy_drained_or_down():
    nodes = list_nodes(Recorded("node.txt"))
    assert {
        name: (node.is_empty, node.answers, node.drained_by, node.reason) for name, node in nodes.items()
    } == {
        **dict.fromkeys(("n1", "n2", "n3"), (False, True, "", "")),
        "n4": (True, True, "us", "nodewarden: quarantined"),
        "n5": (True, False, "others", "fan State=IDLE [2]"),
    }
    node = nodes["n4"]
    assert (node.partitions, node.free_megabytes, node.gres, node.instance) == (("main",), 1000, "", "")
    assert 0 < node.booted_at < node.slurmd_started_at


def test_our_hold_and_someones_future_maintenance():
    reservations = list_reservations(Recorded("reservation.txt"))
    ours, theirs = reservations["nodewarden-hold-n4"], reservations["new disks"]
    assert (ours.hostlist, ours.ends_at - ours.starts_at, ours.is_active) == ("n4", 600, True)
    assert overriding(reservations) == {"new disks": theirs}
    assert [reaches(theirs, node, is_due=True) for node in ("n3", "n4")] == [True, False]
    assert not reaches(theirs, "n3")


def test_the_configuration():
    configuration, node = Configuration(Recorded("config.txt")), list_nodes(Recorded("node.txt"))["n1"]
    assert (configuration["ClusterName"], configuration["RebootProgram"]) == ("hpc", "")
    assert (configuration.job_memory_seconds, configuration.suspend_seconds) == (900, inf)
    assert not configuration.has_power_saving
    assert 0 < configuration.controller_started_at <= node.slurmd_started_at


@pytest.mark.parametrize(("head", "is_head"), [("head", False), ("n4.example.org", True)])
def test_the_head_node_is_found_by_its_host_name(head, is_head):
    configuration = Configuration(Recorded("config.txt", lambda text: text.replace("head(", f"{head}(")))
    assert configuration.is_head_node(list_nodes(Recorded("node.txt"))["n4"]) == is_head


def test_the_accounting_has_the_runs_that_have_ended(jobs):
    runs = list_ended_runs(Recorded("sacct.txt"), jobs)
    assert [(run.state, run.exit_code) for run in runs.values()] == [
        ("COMPLETED", 0),
        ("FAILED", 3),
        ("FAILED", 137),
        ("CANCELLED", 0),
        ("REQUEUED", 0),
    ]
    assert runs[run_key("3", jobs["3"].started)].ended == jobs["3"].ended
