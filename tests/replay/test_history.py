"""The rows here are synthetic, in the shapes that sacct writes."""

import gzip
import json

import pytest

from nodewarden.replay.errors import BadHistory
from tests.replay.histories import HEADER, Read, json_job, row, table
from tests.scene import EPOCH, burn


def test_each_row_becomes_a_start_and_an_end_in_order_of_time():
    read = Read(table(row(2, 10, 20, "COMPLETED"), row(1, 0, 30, nodes="n[1-2]", exit_code="0:9")))
    assert [(e.time - EPOCH, e.attempt.task, e.attempt.outcome) for e in read.events] == [
        (0, "1", "running"),
        (10, "2", "running"),
        (20, "2", "succeeded"),
        (30, "1", "failed"),
    ]
    assert (read.events[0].nodes, read.ended[-1].exit_code) == ((("n1", ""), ("n2", "")), 137)


def test_every_row_is_accounted_for():
    read = Read(
        table(
            row(1),
            row("1.batch"),
            row("1.0"),
            row("7_[1-9%2]", "Unknown", "Unknown", "PENDING", "None assigned"),
            row(8, 5, 5, "CANCELLED by 1000", "None assigned"),
            row(9, 5, "Unknown", "RUNNING"),
            row(10, state="EXPLODED"),
        )
    )
    assert (read.attempts, read.skipped) == (2, {"steps": 2, "never ran": 2, "bad": 1})


@pytest.mark.parametrize(
    ("state", "outcome"),
    [
        ("NODE_FAIL", "failed"),
        ("FAILED", "failed"),
        ("CANCELLED by 1000", "excused"),
        ("OUT_OF_MEMORY", "excused"),
        ("TIMEOUT", "excused"),
        ("PREEMPTED", "excused"),
        ("REQUEUED", "excused"),
    ],
)
def test_the_state_decides_and_not_the_exit_code(state, outcome):
    assert Read(table(row(1, state=state, exit_code="0:0"))).ended[0].outcome == outcome


def test_a_requeued_jobs_runs_are_attempts_of_one_task():
    read = Read(table(row(1, 20, 30, "COMPLETED", "n2"), row(1, 0, 5, "NODE_FAIL")))
    assert [(attempt.task, attempt.number) for attempt in read.ended] == [("1", 1), ("1", 2)]


def test_a_run_that_two_files_share_is_one_attempt():
    read = Read(table(row(1, 0, "Unknown", "RUNNING")), table(row(1)), table(row(1)))
    assert {event.attempt.key for event in read.events} == {("1", 1)}
    assert (read.attempts, read.skipped) == (1, {"repeated": 2})


def test_a_workload_is_an_arrays_tasks_or_one_owners_jobs_of_like_name():
    rows = (
        row("5_1"),
        row("5_2"),
        row("6_1"),
        row(7, name="fit-01"),
        row(8, name="fit-22"),
        row(9, name="fit-3", user="x"),
    )
    assert [attempt.workload for attempt in Read(table(*rows)).ended] == [
        "5",
        "5",
        "6",
        *["lab/fit-#"] * 2,
        "x/fit-#",
    ]


@pytest.mark.parametrize(
    ("name", "sibling", "workload"),
    [
        ("nf-ALIGN_(sample_1)", "nf-ALIGN_(liver)", "lab/nf-ALIGN"),
        ("snakejob.align.12.sh", "snakejob.align.13.sh", "lab/snakejob.align"),
    ],
)
def test_a_workflow_managers_retry_under_a_new_id_is_the_same_task(name, sibling, workload):
    read = Read(
        table(row(1, 0, 5, name=name), row(2, 0, 6, name=sibling), row(3, 9, 20, "COMPLETED", name=name))
    )
    assert [(a.task, a.number, a.workload) for a in read.ended] == [
        ("1", 1, workload),
        ("2", 1, workload),
        ("1", 2, workload),
    ]
    assert not any(event.rerunnable for event in read.events)


@pytest.mark.parametrize(("end", "state"), [(50, "COMPLETED"), ("Unknown", "RUNNING")])
def test_a_job_is_no_retry_while_another_of_its_name_is_running(end, state):
    name = "nf-CALL_(sample_1)"
    burned = [row(job, job, job + 1, nodes="n2", name=name) for job in (2, 3, 4)]
    read = Read(table(row(1, 0, end, state, name=name), *burned))
    assert [attempt.key for attempt in read.ended[:3]] == [("2", 1), ("3", 1), ("4", 1)]


def test_nextflows_exit_code_for_the_time_limit_is_a_timeout():
    jobs = (1, "nf-CALL_(1)"), (90, "nf-CALL_(2)"), (91, "run.sh")
    read = Read(table(*(row(end, 0, end, name=name, exit_code="140:0") for end, name in jobs)))
    assert [(a.timed_out, a.exit_code) for a in read.ended] == [(False, 140), (True, None), (False, 140)]


@pytest.mark.parametrize("name", ["nodewarden-evidence", "nodewarde+"])
def test_nodewardens_own_jobs_do_not_show_that_a_node_works(name):
    read = Read(table(row(1), row(2, 6, 7, "COMPLETED", name=name, user="root")))
    assert ([attempt.task for attempt in read.ended], read.skipped) == (
        ["1"],
        {"of nodewarden's own jobs": 1},
    )


def test_snakemakes_slurm_plugin_is_known_by_its_comment():
    rows = [
        row(job, 9 * job, 9 * job + 5, name="0f3a9c2e-run") + f"|rule_map_wildcards_{job % 2}"
        for job in (1, 2, 3)
    ]
    read = Read("\n".join([HEADER + "|Comment", *rows]))
    assert [attempt.key for attempt in read.ended] == [("1", 1), ("2", 1), ("1", 2)]
    assert {attempt.workload for attempt in read.ended} == {"lab/0f3a9c2e/rule_map"}


def test_cromwells_shards_are_one_workload_that_it_retries_itself():
    read = Read(table(*(row(job, 9 * job, 9 * job + 5, name="cromwell_1a2b3c4d_Call") for job in (1, 2))))
    assert [(a.task, a.workload) for a in read.ended] == [(job, "lab/cromwell_1a2b3c4d_Call") for job in "12"]
    assert not any(event.rerunnable for event in read.events)


def test_the_settings_can_name_workloads_and_owners():
    text = HEADER + "|Account\n" + row(1, name="md_lysozyme_abc") + "|chem"
    (attempt,) = Read(text, owner="account", workloads=[{"name": r"(?P<workload>md_\w+)_[a-z]+"}]).ended
    assert (attempt.owner, attempt.workload) == ("chem", "chem/md_lysozyme")


def test_a_file_without_a_header_needs_its_columns_named():
    body = row(1) + "|12\n"
    assert Read(body, columns=[*HEADER.lower().split("|"), "Nonsense"]).events == Read(table(row(1))).events
    with pytest.raises(BadHistory, match=r"line 1: there is no header.*--columns"):
        Read(body)


def test_a_separator_in_a_job_name_shifts_nothing():
    read = Read(
        "JobID|JobName|Start|End|State|NodeList\n1|a|b|2026-03-02T00:00:00|2026-03-02T00:00:05|FAILED|n1"
    )
    assert (read.events[0].nodes, read.ended[0].workload) == ((("n1", ""),), "/a|b")


def test_a_missing_column_is_named_with_the_command_that_gives_it():
    with pytest.raises(BadHistory, match=r"no NodeList column.*sacct --allusers"):
        Read("JobID|Start|End|State\n")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (row(2, nodes="n[1-1000000000]"), "NodeList 'n[1-1000000000]' names 1,000,000,000 nodes"),
        (row(2, end="2093-01-01T00:00:00"), "far in the future"),
        (row(2, end="9999-01-01T00:00:00"), "End '9999-01-01T00:00:00' is far in the future"),
        (row(2, start="soon"), "Start 'soon' is not a time"),
        (row(2, 9, 5), "End is before Start"),
        (row(2)[:30], "has 4 fields where there are 8 columns"),
    ],
)
def test_a_bad_row_is_named_and_those_around_it_count(bad, cause):
    read = Read(table(row(1), bad, row(3)))
    assert (read.attempts, read.skipped, len(read.complaints)) == (2, {"bad": 1}, 1)
    assert read.complaints[0].startswith("jobs: line 3: ")
    assert cause in read.complaints[0]


def test_a_gzip_file_that_is_cut_short_gives_what_it_has():
    packed = gzip.compress(table(*(row(job * 7919, job % 50, 59) for job in range(3000))).encode())
    read = Read(packed[: len(packed) // 2])
    assert 1000 < read.attempts < 3000
    assert read.complaints == [
        f"jobs: line {read.attempts + 2}: the gzip file is cut short; the rest of the file was skipped"
    ]


@pytest.mark.parametrize("release", ["21.08", "22.05", "23.02", "23.11"])
def test_sacct_json(release):
    document = {
        "meta": {"release": release},
        "jobs": [json_job(39, release), json_job(41, release, task_id=0)],
    }
    read = Read(json.dumps(document, indent=2))
    assert [(a.task, a.workload, a.outcome, a.exit_code, a.seconds, a.width) for a in read.ended] == [
        ("39", "lab/fit", "failed", 3, 5, 2),
        ("40_0", "40", "failed", 3, 5, 2),
    ]
    assert read.events[0].pool == "hpc"


def test_sacct_json_that_is_cut_short_gives_the_jobs_before_the_cut():
    text = json.dumps({"jobs": [json_job(job, "23.11") for job in (1, 2, 3)]})
    read = Read(text[:-100])
    assert read.attempts == 2
    assert read.complaints[0].startswith("jobs: line 1: record 3: the JSON is broken or cut short")


def test_events_are_read_a_line_each_or_as_one_indented_array():
    events = burn("n0", count=3)
    by_line = Read("{broken\n" + "\n".join(map(json.dumps, reversed(events))))
    assert by_line.events == Read(json.dumps(events, indent=2)).events
    assert (by_line.attempts, by_line.skipped) == (3, {"bad": 1})


def test_a_file_of_something_else_is_refused():
    with pytest.raises(BadHistory, match="is in none of the formats"):
        Read("name,age\nx,3\n")


@pytest.mark.parametrize(
    ("flags", "state"),
    [
        *((f"PENDING {flag}", flag) for flag in ("REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT")),
        *((f"PENDING {flag}", flag) for flag in ("RESIZING", "REVOKED", "LAUNCH_FAILED")),
        ("PENDING REQUEUED RECONFIG_FAIL", "RECONFIG_FAIL"),
        ("FAILED REVOKED", "REVOKED"),
        ("NODE_FAIL REQUEUED", "NODE_FAIL"),
        ("PREEMPTED REQUEUED COMPLETING", "PREEMPTED"),
        ("FAILED COMPLETING", "FAILED"),
        ("COMPLETED STAGE_OUT", "COMPLETED"),
        ("TIMEOUT SIGNALING", "TIMEOUT"),
    ],
)
def test_a_list_of_state_flags_means_what_the_state_in_a_table_does(flags, state):
    job = json_job(1, "23.11") | {"state": {"current": flags.split()}}
    (listed,) = Read(json.dumps({"jobs": [job]})).ended
    (plain,) = Read(table(row(1, state=state, exit_code="3:0"))).ended
    assert (listed.outcome, listed.message, listed.exit_code) == (
        plain.outcome,
        plain.message,
        plain.exit_code,
    )


@pytest.mark.parametrize(
    ("flags", "attempts"), [("RUNNING RESIZING", 1), ("RUNNING STOPPED", 1), ("PENDING POWER_UP_NODE", 0)]
)
def test_a_flag_does_not_end_a_job_that_has_no_end(flags, attempts):
    job = json_job(1, "23.11") | {"state": {"current": flags.split()}}
    job["time"]["end"] = 0
    read = Read(json.dumps({"jobs": [job]}))
    assert (read.attempts, read.ended, read.complaints) == (attempts, [], [])


@pytest.mark.parametrize(
    "ending",
    [
        {"status": "SIGNALED", "return_code": None, "signal": {"signal_id": 9}},
        {"status": ["SIGNALED"], "return_code": {"set": False}, "signal": {"id": {"set": True, "number": 9}}},
    ],
)
def test_a_signal_in_json_is_given_as_a_shell_gives_it(ending):
    job = json_job(1, "23.11") | {"exit_code": ending}
    assert Read(json.dumps({"jobs": [job]})).ended[0].exit_code == 137
