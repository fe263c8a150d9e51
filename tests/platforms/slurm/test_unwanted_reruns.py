"""On real Slurm: no rerun if the owner cancelled or resubmitted the job, or if its submitter retries it."""

import time

import pytest

from emulators.waiting import wait_until
from nodewarden.platforms.protocols import ActionFailed, ActionRefused
from nodewarden.platforms.slurm.commands import SlurmError
from tests.in_process import report
from tests.platforms.slurm.bench import bench as open_bench
from tests.platforms.slurm.bench import wait_for_next_second
from tests.platforms.slurm.pool import running_pool

pytestmark = pytest.mark.xdist_group("slurm-platform")

FAILS_ONCE = '[ -n "$SLURM_RESTART_COUNT" ] || exit 1'
FIRST_FAILS = f'[ "$SLURM_ARRAY_TASK_ID" != 1 ] || {FAILS_ONCE}; sleep 600'


def with_victim(bench, count, script=FIRST_FAILS):
    """An array whose first task has failed. Up to three more run, and the rest wait."""
    array = bench.slurm.submit(script, f"--array=1-{count}")
    bench.end_of(f"{array}_1")
    for index in range(2, min(count, 4) + 1):
        bench.wait_for("task.started", task=f"{array}_{index}")
    return array, f"{array}_1"


def assert_refused(bench, task, why, left=("FAILED", "0")):
    with pytest.raises(ActionRefused, match=why):
        bench.requeue(task)
    assert bench.slurm.jobs("State", "RestartCnt")[task] == left


def assert_rerun(bench, task):
    bench.requeue(task)
    state, restarts, priority = bench.slurm.jobs("State", "RestartCnt", "PriorityLong")[task]
    assert (state in ("PENDING", "RUNNING", "COMPLETING", "COMPLETED"), restarts) == (True, "1")
    assert priority != "0"


def script_file(bench, name, text=FAILS_ONCE):
    path = bench.slurm.output / name
    path.write_text(f"#!/bin/sh\n{text}\n")
    return path


def sbatch(bench, *arguments):
    return bench.slurm.run("sbatch", "--parsable", *arguments).strip()


def around_requeue(bench, monkeypatch, before=lambda: None, after=lambda: None):
    run = bench.cluster.slurm.run

    def interrupted(*command, **variables):
        if "requeuehold" not in command:
            return run(*command, **variables)
        before()
        output = run(*command, **variables)
        after()
        return output

    monkeypatch.setattr(bench.cluster.slurm, "run", interrupted)


@pytest.mark.parametrize(
    ("count", "options"),
    [(3, []), (5, []), (9, []), (9, ["--state=PENDING"])],
    ids=["running", "running and one waiting", "running and waiting", "only the waiting"],
)
def test_a_cancelled_array_is_not_rerun_even_after_a_restart(bench, count, options):
    array, victim = with_victim(bench, count)
    bench.slurm.run("scancel", *options, array)
    bench.restart()
    assert_refused(bench, victim, f"its array, {array}, was cancelled")


def test_a_cancelled_array_is_not_rerun_if_all_of_its_other_tasks_were_waiting(bench):
    array = bench.slurm.submit(FAILS_ONCE, "--array=1-5", "--hold")
    bench.slurm.run("scontrol", "release", f"{array}_1")
    bench.end_of(f"{array}_1")
    bench.slurm.run("scancel", array)
    assert_refused(bench, f"{array}_1", "was cancelled")


def test_a_cancelled_array_is_not_rerun_while_its_tasks_are_slow_to_exit(bench):
    array, victim = with_victim(bench, 3, f"trap '' TERM; {FIRST_FAILS}")
    bench.slurm.run("scancel", array)
    assert_refused(bench, victim, "was cancelled")


@pytest.mark.parametrize(("count", "index"), [(3, 2), (3, 3), (9, 7)])
def test_cancelling_one_task_does_not_prevent_the_rerun_of_others(bench, count, index):
    array, victim = with_victim(bench, count)
    bench.slurm.run("scancel", f"{array}_{index}")
    wait_until(lambda: "COMPLETING" not in bench.slurm.jobs("State").values(), "it to end")
    assert_rerun(bench, victim)


def test_cancelling_the_only_waiting_task_prevents_no_rerun_where_slurm_shows_that_it_was_one(bench):
    array, victim = with_victim(bench, 5)
    bench.slurm.run("scancel", f"{array}_5")
    if bench.slurm.release < "26.05":
        assert_rerun(bench, victim)
    else:
        assert_refused(bench, victim, f"the waiting part of its array, {array}, was cancelled")


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_cancellation_at_the_moment_of_the_requeue_is_honoured(bench, monkeypatch, moment):
    array, victim = with_victim(bench, 3)
    around_requeue(bench, monkeypatch, **{moment: lambda: bench.slurm.run("scancel", array)})
    assert_refused(bench, victim, "was cancelled", left=("CANCELLED", "1"))


def test_a_job_that_is_submitted_again_while_a_crash_has_left_it_held_is_cancelled(bench, monkeypatch):
    def lose_the_reply():
        raise SlurmError("Socket timed out")

    job = bench.slurm.submit(FAILS_ONCE, "--job-name=crash")
    around_requeue(bench, monkeypatch, after=lose_the_reply)
    with pytest.raises(ActionFailed):
        bench.requeue(job)
    again = bench.slurm.submit(FAILS_ONCE, "--job-name=crash", "--hold")
    bench.restart()
    assert_refused(bench, job, f"as job {again}", left=("CANCELLED", "1"))


def test_a_job_that_was_corrected_and_submitted_again_is_not_rerun(bench):
    job = sbatch(bench, script_file(bench, "fixed.sh"), "sample 1")
    bench.end_of(job)
    script_file(bench, "fixed.sh", "true")
    again = sbatch(bench, "--exclude=n1", "./fixed.sh", "sample 1")
    assert_refused(bench, job, f"submitted it again, as job {again}")


def test_only_the_tasks_of_an_array_that_were_submitted_again_are_not_rerun(bench):
    path = script_file(bench, "some.sh")
    array = sbatch(bench, "--array=1-3", path)
    for index in (1, 2, 3):
        bench.end_of(f"{array}_{index}")
    again = sbatch(bench, "--array=1,3", "--hold", path)
    assert_rerun(bench, f"{array}_2")
    for index in (1, 3):
        assert_refused(bench, f"{array}_{index}", f"as job {again}")


def test_other_jobs_of_the_same_name_do_not_prevent_a_rerun(bench):
    path = script_file(bench, "many.sh")
    by_file, wrapped = sbatch(bench, path, "a"), sbatch(bench, f"--wrap={FAILS_ONCE} # a")
    bench.end_of(by_file)
    bench.end_of(wrapped)
    sbatch(bench, "--hold", "--output=other.log", path, "a")
    sbatch(bench, "--hold", "--chdir=/", path, "a")
    bench.slurm.run("sbatch", "--hold", path, "a", user="nobody")
    sbatch(bench, "--hold", f"--wrap={FAILS_ONCE} # b")
    assert_rerun(bench, by_file)
    assert_rerun(bench, wrapped)


def test_other_arguments_prevent_no_rerun_where_slurm_shows_them(bench):
    path = script_file(bench, "arguments.sh")
    bench.end_of(job := sbatch(bench, path, "a"))
    other = sbatch(bench, "--hold", path, "b")
    if "23.02" <= bench.slurm.release < "25.11":  # test_lost_runs.py has the same with accounting
        assert_refused(bench, job, f"may have submitted it again, as job {other}")
    else:
        assert_rerun(bench, job)


def test_jobs_that_differ_only_in_their_environment_do_not_prevent_a_rerun(bench):
    path = script_file(bench, "series.sh")
    jobs = [sbatch(bench, "--hold", f"--export=SAMPLE={number}", path) for number in range(2)]
    wait_for_next_second()
    bench.slurm.run("scontrol", "release", ",".join(jobs))
    for job in jobs:
        bench.end_of(job)
    assert_rerun(bench, jobs[1])  # which gives it a new time of submission
    bench.restart()
    sbatch(bench, "--hold", "--export=SAMPLE=2", path)
    assert_rerun(bench, jobs[0])


@pytest.mark.parametrize(
    ("driver", "name", "text"),
    [
        ("submitit", f".submission_file_{'0f' * 16}.sh", ""),
        ("Nextflow", ".command.run", ""),
        ("Parsl", "parsl.htex.block-0.1767605400.25", ""),
        ("Dask", "tmpk2v9x_1a.sh", "/venv/bin/python -m distributed.cli.dask_worker tcp://127.0.0.1:1"),
    ],
)
def test_a_job_of_a_program_that_retries_is_left_to_it_whatever_its_name(bench, driver, name, text):
    job = sbatch(bench, "--job-name=my own", script_file(bench, name, f"exit 1\n{text}").name)
    assert_refused(bench, job, f"submitted by {driver}")


@pytest.mark.parametrize("comment", ["nodewarden:no-rerun", "project 7; Nodewarden: no_rerun"])
def test_an_owner_can_opt_out_in_the_comment(bench, comment):
    job = bench.slurm.submit(FAILS_ONCE, f"--comment={comment}")
    assert bench.end_of(job)["rerunnable"] is False
    assert_refused(bench, job, "opted out")


@pytest.mark.component
def test_a_cancellation_is_known_for_as_long_as_the_victim_is():
    with running_pool(1, settings="MinJobAge=2") as pool, open_bench(pool) as bench:
        gate = pool.slurm.output / "fail-now"
        array = pool.slurm.submit(f"until [ -e {gate} ]; do sleep 0.1; done; exit 1", "--array=1-5")
        bench.wait_for("task.started", task=f"{array}_1")
        pool.slurm.run("scancel", "--state=PENDING", array)
        plain = pool.slurm.submit("true")
        pool.slurm.run("scancel", plain)
        bench.until(lambda: plain not in pool.slurm.jobs("State"), "Slurm to forget a later cancellation")
        gate.touch()
        assert_refused(bench, f"{array}_1", "was cancelled")


@pytest.mark.component
def test_an_array_that_is_cancelled_and_submitted_again_runs_only_once_more():
    """The whole story, with the agent and its engine. The agent is away while the owner acts."""
    with running_pool(4, broken=["n2"]) as pool:
        old = pool.submit_array(400, 600)
        wait_until(lambda: pool.runs_on("n2") >= 6, "n2 to fail some tasks")
        outlived_at = time.time() + 5
        wait_until(lambda: time.time() > outlived_at, "the other tasks to outlive them")
        pool.slurm.run("scancel", old)
        wait_until(lambda: not pool.slurm.run("squeue", "-h"), "the array to end")
        victims = [task for task, state in pool.slurm.jobs("State").items() if state == "FAILED"]
        with pool.embedded("repair"):
            new = pool.submit_array(20, 6)
            pool.wait_for_quarantine("n2")
            pool.hurry()
            pool.wait_for_completion(new, 20)

            def answers():
                return [report("why", task, "--state", pool.state)["rerun"] for task in victims]

            wait_until(lambda: all("was cancelled" in answer for answer in answers()), "the reason", 120)
        restarts = pool.slurm.jobs("RestartCnt")
        assert {restarts[task] for task in victims} == {"0"}
