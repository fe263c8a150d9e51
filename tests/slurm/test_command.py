"""What `nodewarden slurm` says when it cannot do as it is asked."""

import shlex
from configparser import ConfigParser

import pytest

from tests.aws.stack import create_stack
from tests.command import nodewarden
from tests.peers.installing import ROOT

pytestmark = pytest.mark.xdist_group("slurm-platform")


@pytest.fixture(autouse=True)
def _on_the_head_node(tidy_pool, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", tidy_pool.slurm.environment["SLURM_CONF"])


def test_it_needs_a_state_or_a_deployment():
    assert "give --state" in nodewarden("slurm", "run", status=2).stderr


def test_it_needs_slurm(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "cannot run scontrol" in nodewarden("slurm", "run", "--state", tmp_path / "a.db", status=3).stderr


def test_it_needs_a_queue_of_its_own(pool, moto):
    config = pool.write_settings(create_stack(agent_pools=["another"]))
    assert (
        "no agent queue for the pool hpc" in nodewarden("slurm", "run", "--config", config, status=2).stderr
    )


def test_a_second_agent_is_refused_and_a_short_memory_is_warned_of(pool):
    with pool.embedded("repair", "hold_minutes = 10"):
        assert "another agent" in nodewarden("slurm", "run", "--state", pool.state, status=1).stderr
    assert "set MinJobAge=630 or more" in pool.log()


@pytest.mark.parametrize(
    ("node", "hours", "status", "cause"),
    [
        ("n9", 1, 2, "no machine has the name"),
        ("n[1-2]", 1, 2, "no machine has the name"),
        ("n1", "nan", 2, "--hours must be"),
        ("n2", 1, 1, "someone else has drained it: new cable"),
    ],
)
def test_what_cannot_be_kept_is_not_reserved(pool, node, hours, status, cause):
    pool.slurm.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=new cable")
    assert cause in nodewarden("slurm", "keep", node, "--hours", hours, status=status).stderr
    assert not pool.slurm.reservations()


def test_the_systemd_unit_runs_the_agent_and_stops_trying_when_the_settings_are_wrong(tmp_path):
    unit = ConfigParser(interpolation=None)
    unit.read(ROOT / "infra/slurm/nodewarden.service")
    _, *arguments, _ = shlex.split(unit["Service"]["ExecStart"])
    config = tmp_path / "nodewarden.toml"
    config.write_text("[slurm]\npol_seconds = 2\n")
    done = nodewarden(*arguments, config, status=int(unit["Service"]["RestartPreventExitStatus"]))
    assert "did you mean poll_seconds" in done.stderr
