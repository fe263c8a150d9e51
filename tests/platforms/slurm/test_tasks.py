"""What is reported of jobs, and what is read of their output."""

import os

import pytest
from msgspec.structs import replace

from emulators.waiting import wait_until
from nodewarden.core.judge.retries import MANAGED
from nodewarden.platforms.protocols import ActionRefused
from nodewarden.platforms.slurm import driver
from nodewarden.platforms.slurm.jobs import list_jobs
from nodewarden.platforms.slurm.outputs import Unreadable, read_as
from nodewarden.platforms.slurm.states import LAUNCH_FAILED
from nodewarden.platforms.slurm.tasks import NO_OUTPUT_FILE
from tests.peers.slurm import unable_to_launch
from tests.platforms.slurm.bench import bench as open_bench
from tests.platforms.slurm.bench import wait_for_next_second

pytestmark = pytest.mark.xdist_group("slurm-platform")

NOBODY = 65534, 65534


def message_of(bench, task):
    return bench.until(
        lambda: [f["message"] for f in bench.said("task.failed", task=task) if "message" in f], task
    )[0]


def test_each_ending_is_reported_with_its_reason(bench):
    submit = bench.slurm.submit
    array, killed = submit("exit $SLURM_ARRAY_TASK_ID", "--array=0,42", user="nobody"), submit("kill -9 $$")
    cancelled, never_ran = submit("sleep 600"), submit("true", "--hold")
    bench.wait_for("task.started", task=cancelled)
    bench.slurm.run("scancel", cancelled, never_ran)

    assert "reason" not in bench.end_of(f"{array}_0")
    facts = {"reason": "error", "exit_code": 42, "owner": "nobody", "workload": array, "rerunnable": True}
    assert facts.items() <= bench.end_of(f"{array}_42").items()
    assert bench.end_of(killed)["exit_code"] == 137
    assert bench.end_of(cancelled)["reason"] == "cancelled"
    assert not [event for event in bench.events if event["data"].get("task") == never_ran]


def test_a_step_that_failed_under_a_script_that_exited_0_is_reported_and_nothing_else_changes(bench):
    submit = bench.slurm.submit
    # A task's line may reach the file after srun's. Only a line that reads as an error is recognised there.
    failed = submit("srun sh -c 'echo error: broken >&2; exit 3'; echo done", user="nobody")
    crashed, silent = submit("srun sh -c 'kill -ILL $$'; true"), submit("srun false 2>&-; echo done")
    dependent = submit("true", f"--dependency=afterok:{failed}")
    facts = {"reason": "step_failure", "rerunnable": False, "message": "error: broken"}
    assert facts.items() <= bench.end_of(failed).items()
    assert "exit_code" not in bench.end_of(failed)
    assert "task 0: Illegal instruction" in bench.end_of(crashed)["message"]
    assert bench.end_of(silent)["message"] == "a step ended with exit code 1"
    with pytest.raises(ActionRefused, match="exited with 0"):
        bench.requeue(failed)
    bench.wait_for("task.succeeded", task=dependent)
    assert not bench.said("task.succeeded", task=failed)


def test_a_step_that_was_stopped_has_not_failed(bench):
    def then(step, ending):
        started = "started-$SLURM_JOB_ID"
        wait = f"until [ -e {started} ]; do sleep 0.1; done"
        return bench.slurm.submit(
            f'srun sh -c "{step}; touch {started}; sleep 600 & wait" & {wait}; {ending}'
        )

    left, trapped = then("true", "true"), then("trap 'exit 1' TERM", "true")
    cancelled = then("true", "scancel $SLURM_JOB_ID.0; wait")
    assert [bench.end_of(job).get("reason") for job in (left, trapped, cancelled)] == [None] * 3
    assert not bench.said("task.failed", reason="step_failure", task=trapped)


def test_a_step_that_failed_in_an_earlier_run_does_not_fail_the_rerun(bench):
    job = bench.slurm.submit('srun test -n "$SLURM_RESTART_COUNT"', "--open-mode=append")
    bench.requeue(job)
    assert "reason" not in bench.end_of(job, attempt=2)


def test_an_output_file_that_cannot_be_opened_may_be_a_typo_and_so_is_an_ordinary_failure(bench):
    # From 23.02, Slurm makes a missing folder if it can.
    end = bench.end_of(bench.slurm.submit("true", "--output=/dev/null/out"))
    assert (end["reason"], end["message"]) == ("error", NO_OUTPUT_FILE)


def test_a_launch_that_no_poll_saw_fail_is_reported_once_and_can_be_rerun(bench):
    slurm, others = bench.slurm, bench.slurm.submit("sleep 600", "--nodelist=n1,n2")
    bench.wait_for("task.started", task=others)
    with unable_to_launch(slurm, "n3"):
        array, job = slurm.submit("true", "--array=1-2"), slurm.submit("true", user="nobody")
        tasks = [f"{array}_1", f"{array}_2", job]
        wait_until(lambda: {slurm.jobs("RestartCnt").get(task) for task in tasks} == {"1"}, "the launches")
        wait_until(lambda: {slurm.jobs("State")[task] for task in tasks} == {"PENDING"}, "the requeues")
    facts = {"reason": "launch_failure", "nodes": ["n3"], "partition": "main", "message": LAUNCH_FAILED}
    assert all(facts.items() <= bench.end_of(task).items() for task in tasks)
    assert bench.end_of(job)["owner"] == "nobody"
    bench.restart()
    for task in tasks:
        bench.requeue(task)
    slurm.run("scancel", others)
    for task in tasks:
        assert bench.wait_for("task.succeeded", task=task, attempt=2)["nodes"] != ["n3"]
    assert len(bench.said("task.failed", reason="launch_failure")) == 3


def test_a_failed_launch_is_seen_while_the_rest_of_its_array_still_waits(bench):
    slurm = bench.slurm
    bench.wait_for("task.started", task=slurm.submit("sleep 600", "--nodelist=n1,n2"))
    array = slurm.submit("true", "--array=1-3", "--hold")
    with unable_to_launch(slurm, "n3"):
        slurm.run("scontrol", "release", f"{array}_1")
        assert bench.end_of(f"{array}_1")["reason"] == "launch_failure"


def test_a_task_has_the_partition_that_it_ran_in_and_a_node_has_all_of_its_own(bench):
    slurm, first = bench.slurm, bench.wait_for("node.ready", node="n2")
    assert (first["partitions"], first["labels"]["size"]) == (["main"], f"{os.uname().machine},1cpu")
    slurm.run("scontrol", "create", "PartitionName=small", "Nodes=n2")
    try:
        job = slurm.submit("true", "--partition=small,main", "--exclude=n2")
        assert bench.end_of(job)["partition"] == "main"
        bench.wait_for("node.ready", node="n2", partitions=["main", "small"])
    finally:
        slurm.run("scontrol", "delete", "PartitionName=small")
    assert len(bench.said("node.ready", node="n1")) == 1
    assert not bench.said("node.gone")


def test_without_accounting_a_requeued_run_is_given_no_cause(bench):
    job, array = bench.slurm.submit("sleep 600"), bench.slurm.submit("sleep 600", "--array=1-2")
    tasks = job, f"{array}_1", f"{array}_2"
    for task in tasks:
        bench.wait_for("task.started", task=task)
    bench.slurm.run("scontrol", "requeue", f"{job},{array}")
    wait_until(lambda: {bench.slurm.jobs("State")[task] for task in tasks} == {"PENDING"}, "the requeue")
    for end in map(bench.end_of, tasks):
        assert (end["excused"], end.get("reason")) == (True, None)
        assert end["message"] == "it was requeued, and Slurm does not say why"


def test_a_restart_reports_only_what_happened_meanwhile(bench):
    job = bench.slurm.submit("sleep 600")
    bench.wait_for("task.started", task=job)
    bench.events.clear()
    bench.slurm.cancel_all()
    bench.restart()
    assert [(event["type"], event["data"]["task"]) for event in bench.events] == [
        ("nodewarden.task.failed", job)
    ]


def test_a_rerun_that_starts_before_its_time_of_submission_is_reported_once(bench, monkeypatch):
    """Slurm dates a requeue a second ahead if the job was submitted in that second. It can start at once."""

    def dated_ahead(job):
        return replace(job, submitted=job.started + 1) if job.attempt > 1 and job.started else job

    monkeypatch.setattr(driver, "list_jobs", lambda slurm: list(map(dated_ahead, list_jobs(slurm))))
    job = bench.slurm.submit('test -n "$SLURM_RESTART_COUNT" && until [ -e go ]; do sleep 0.1; done')
    bench.requeue(job)
    bench.wait_for("task.started", task=job, attempt=2)
    bench.step()
    (bench.slurm.output / "go").touch()
    bench.wait_for("task.succeeded", task=job, attempt=2)
    bench.step()
    kinds = "task.started", "task.failed", "task.succeeded"
    assert [len(bench.said(kind, task=job, attempt=2)) for kind in kinds] == [1, 0, 1]


def test_a_workflow_managers_retry_is_the_same_task_and_is_not_ours_to_rerun(bench):
    first = bench.slurm.submit("exit 1", "--job-name=nf-ALIGN_(sample_7)")
    assert bench.end_of(first)["rerunnable"] is False
    bench.slurm.submit("true", "--job-name=nf-ALIGN_(sample_7)")
    assert bench.end_of(first, attempt=2)["workload"] == "root/nf-ALIGN"


def test_a_hold_can_move_a_workflow_managers_retry_unless_the_job_requires_its_node(bench):
    free = bench.slurm.submit("exit 1", "--job-name=nf-TRIM_(1)", "--no-requeue")
    pinned = bench.slurm.submit("exit 1", "--job-name=nf-TRIM_(2)", "--no-requeue", "--nodelist=n2")
    assert bench.end_of(free)["no_rerun_reason"] == MANAGED
    assert "requires the node" in bench.end_of(pinned)["no_rerun_reason"]


def test_jobs_that_were_waiting_under_a_failed_jobs_name_are_no_retries_and_only_one_later_job_is(bench):
    def submit(script, *options):
        return bench.slurm.submit(script, "--job-name=nf-CALL_(sample_7)", *options)

    submit("true", "--hold")
    submit("sleep 600", "--nodelist=n1")
    sibling, failed = submit("true", "--hold"), submit("exit 1")
    bench.end_of(failed)
    bench.slurm.run("scontrol", "release", sibling)
    bench.wait_for("task.succeeded", task=sibling, attempt=1)

    wait_for_next_second()
    retry = submit("sleep 600")
    assert bench.wait_for("task.started", task=failed, attempt=2)["nodewarden_job"] == retry
    bench.wait_for("task.succeeded", task=submit("true"), attempt=1)


def test_each_failure_under_one_name_gets_one_retry_also_after_a_restart(bench):
    def run_together(script):
        wait_for_next_second()
        jobs = [bench.slurm.submit(script, "--job-name=nf-MERGE_(sample_7)", "--hold") for _ in range(3)]
        wait_for_next_second()
        for job in jobs:  # one after another, and unseen by the agent
            bench.slurm.run("scontrol", "release", job)
            wait_until(lambda job=job: bench.slurm.jobs("State")[job] in ("FAILED", "COMPLETED"), "its end")
        bench.restart()
        return jobs

    first = run_together("exit 1")
    assert [bench.end_of(job)["exit_code"] for job in first] == [1, 1, 1]
    retries = run_together("true")
    assert [bench.end_of(job, attempt=2)["nodewarden_job"] for job in first] == retries


def test_a_name_is_only_ever_text(bench):
    name = os.fsdecode(b"a|b\n1|FAILED $(touch made) `touch made`; \xff")
    job = bench.slurm.submit(
        "echo oops >&2; exit 3", f"--job-name={name}", "--error=%x.%4j.%J.%s", user="nobody"
    )
    assert message_of(bench, job) == "oops"
    assert not (bench.slurm.output / "made").exists()


def test_a_wide_job_names_its_nodes_and_a_heterogeneous_one_is_one_task(bench):
    wide = bench.slurm.submit("exit 1", "--nodes=2", "--nodelist=n1, n2,")
    assert bench.end_of(wide)["nodes"] == ["n1", "n2"]
    mixed = bench.slurm.submit("exit 1", "--nodelist=n1", ":", "--nodelist=n3")
    plain = bench.slurm.submit("exit 1")
    assert {"nodes": ["n1", "n3"], "rerunnable": False}.items() <= bench.end_of(mixed).items()
    assert not [event for event in bench.events if "+" in event["data"].get("task", "")]
    bench.requeue(plain)


def test_our_jobs_are_no_tasks_but_a_user_cannot_hide_behind_their_name(bench):
    job = bench.slurm.submit("exit 1", "--job-name=nodewarden-probe", user="nobody")
    bench.end_of(job)
    bench.drain("n1")
    bench.until(lambda: "slurm/node.txt" in bench.saved(), "the evidence")
    bench.step()
    ours = set(bench.slurm.run("squeue", "-h", "-tall", "--name=nodewarden-evidence", "-o%i").split())
    assert ours
    assert not ours & {event["data"].get("task") for event in bench.events}


def test_defaults_in_the_environment_hide_no_job(tidy_pool):
    with open_bench(tidy_pool, environment={"SQUEUE_USERS": "daemon", "SQUEUE_FORMAT": "%i"}) as bench:
        assert bench.end_of(bench.slurm.submit("exit 1"))["exit_code"] == 1


def test_the_error_text_follows_the_failure_without_its_secrets(bench):
    script = "echo 'GET https://x.example/a?sig=hunter2hunter2 failed' >&2; exit 1"
    array = bench.slurm.submit(script, "--array=7", user="nobody")
    message = message_of(bench, f"{array}_7")
    assert "GET https://x.example" in message
    assert "hunter2" not in message


def test_output_is_read_with_its_owners_rights(bench):
    private = bench.slurm.folder / "private"
    private.touch(0o600)
    private.write_text("for root alone")
    job = bench.slurm.submit(f"ln -sf {private} linked; exit 1", "--output=linked", user="nobody")
    bench.requeue(job)
    assert "Permission denied" in bench.saved("missed")[f"victims/{job}.attempt-1.stderr"]
    assert "for root alone" not in repr([bench.events, bench.saved()])


def test_only_the_end_of_a_plain_file_is_read(pool):
    long, pipe = pool.slurm.output / "long", pool.slurm.output / "pipe"
    long.write_text("x" * 100_000 + "end")
    os.mkfifo(pipe, 0o666)
    assert read_as(*NOBODY, str(long), 5) == b"xxend"
    for path in (pipe, pool.slurm.output, pool.slurm.output / "absent"):
        with pytest.raises(Unreadable):
            read_as(*NOBODY, str(path), 5)
