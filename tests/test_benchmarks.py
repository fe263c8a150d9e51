"""The benchmarks' commands still run, here at sizes that measure nothing."""

import gzip
import re

import pytest

from benchmarks import nextflow_workflow
from benchmarks.ablation.patching import places
from benchmarks.ablation.rules import RULES
from benchmarks.ablation.runs import scores
from emulators.azure import azurite
from nodewarden.core.records.attempts import merge
from tests import manual
from tests.sampling import sample_size


@pytest.fixture
def trace(tmp_path):
    """Three tasks in the form of Google's: one succeeds, one fails and one never ends."""
    events = [(1, 0, 1), (2, 1, 1), (3, 2, 1), (60, 0, 4), (70, 1, 3)]
    rows = "".join(f"{second}000000,,7,{index},m{index},{kind},user\n" for second, index, kind in events)
    (path := tmp_path / "trace.csv.gz").write_bytes(gzip.compress(rows.encode()))
    return {"task_events.csv.gz": path}


def printed(command, smaller):
    return manual.run(f"{command} {smaller}", manual.ROOT).stdout


def test_the_arena():
    command = manual.command("explanation/benchmarks", "benchmarks.arena")
    table = printed(command, "--scenarios tiny_pool --seeds 1 --entrants oracle nodewarden")
    assert re.search(r"(?m)^missed +0 +0$", table)


def test_the_ablation_skips_only_runs_that_a_rule_does_not_change():
    rules = {
        "blind": {"core.judge.constants.EVIDENCE_SECONDS": 0},
        "same": {"core.records.attempts.merge": lambda one, other: merge(other, one)},
        "unused": {"core.hostlists.matches": None},
    }
    baseline, without = scores(rules, "sites", "full_pool_disk", 0)
    assert without["blind"]["burned"] > baseline["burned"]
    assert list(without) == ["blind"]


def test_every_rule_of_the_ablation_names_something_that_can_be_replaced():
    assert all(places(target) for replacements in RULES.values() for target in replacements)


def test_the_faults():
    assert "2 seeds, 0 violations" in printed(
        manual.command("explanation/benchmarks", "benchmarks.faults"), "--seeds 2"
    )


def test_the_speed(trace):
    lines = {"scaling": "ten times the events", "status": "--json of 30 nodes", "growth": "day  0"}
    parts = sample_size(list(lines), quick=[])
    command = manual.command("explanation/benchmarks", "benchmarks.speed", trace)
    figures = printed(command, f"--scale 0.003 --parts {' '.join(parts)}")
    for line in ("7 events: parsing alone", *map(lines.get, parts)):
        assert line in figures


@pytest.mark.component
def test_the_traffic(trace):
    azurite.install()  # here, so that the test is skipped if Azurite cannot be had
    figures = printed(manual.command("explanation/benchmarks", "benchmarks.traffic", trace), "--scale 0.005")
    writes = re.findall(r"([\d.]+) writes +[\d.]+ reads", figures)
    assert len(writes) == 12
    assert all(float(count) > 0 for count in writes)
    assert len(re.findall(r"in an idle pool: .*'reads'", figures)) == 6


def test_the_speed_beside_another_checkout():
    figures = printed("python -m benchmarks.beside", ". --scale 0.01 --times 1")
    assert re.search(r"40 jobs on one node: .* of the time", figures)
    assert len(re.findall(r"6-node job, t?here:(?: \d+\.\d+){7} s", figures)) == 2


def test_the_million_jobs():
    assert "500 jobs:" in printed("python -m benchmarks.million", "500")


@pytest.mark.component
def test_the_stand_in_for_nextflow_retries_as_often_as_the_guide_says(capsys, monkeypatch):
    monkeypatch.setattr(nextflow_workflow, "POLL_SECONDS", 0.2)
    monkeypatch.setattr(nextflow_workflow, "NODES", 1)
    assert not nextflow_workflow.trial(nextflow_workflow.Case(tasks=1, broken="n1", mode=None))
    assert "4 attempts on the broken node" in capsys.readouterr().out
