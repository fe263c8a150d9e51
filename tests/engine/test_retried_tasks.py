"""In a full pool the one free node gets every retry of the task that it has failed."""

import pytest

from nodewarden.core.judge.retries import MANAGED, RESCHEDULED
from nodewarden.core.records.actions import Drain
from tests.scene import EPOCH, HOUR, MINUTE, Scene, burn, event, names, ready, run, siblings

NODES = names(8)


def attempt(number, node, at, seconds=1, reason=RESCHEDULED):
    facts = {"attempt": number, "rerunnable": False, "no_rerun_reason": reason}
    return run("index-0", node, at, seconds, fails=True, **facts)


def failed_twice(others=NODES[1:], **facts):
    failures = attempt(1, "n0", 10, **facts), attempt(2, "n0", 21, **facts)
    return Scene().play(ready(NODES), siblings(others), *failures)


@pytest.mark.parametrize("reason", [RESCHEDULED, MANAGED])
def test_the_node_is_held_until_the_retry_runs_elsewhere_and_is_neither_blamed_nor_cleared(reason):
    scene = failed_twice(reason=reason).wait(2 * MINUTE)
    assert scene.state("n0") == "held"
    assert "failed there 2 times in a row" in scene.told(Drain)[0].reason
    scene.play(attempt(3, "n1", scene.now + 1, None)).wait(40)
    assert scene.decisions() == ["hold", "release"]
    assert not any(decision.clears_node for decision in scene.queries.decisions())


def test_a_broken_task_has_only_one_node_held_and_only_until_it_fails_elsewhere():
    scene = failed_twice()
    for number, at in enumerate((42, 83, 164, 325), 3):
        scene.wait(int(at - 1 - scene.now)).play(attempt(number, "n1", at))
        assert at < 164 or not scene.scheduler.drained
    assert scene.wait(HOUR).decisions() == ["hold", "release"]


def test_while_no_other_node_has_room_the_holds_are_longer_and_then_stop():
    scene, minutes = failed_twice(), []
    for number in range(3, 10):
        if scene.scheduler.drained:
            minutes.append(round((scene.told(Drain)[-1].until - EPOCH - scene.now) / MINUTE))
        while scene.scheduler.drained:
            scene.wait(30, 30)
        scene.play(attempt(number, "n0", scene.now + 1))
    assert minutes == [4, 16, 16, 16, 16]
    assert "quarantine" not in scene.decisions()


@pytest.mark.parametrize("facts", [{"reason": "it restarts in place"}, {"others": []}])
def test_no_hold_if_it_would_not_move_the_retry_or_nothing_shows_that_the_workload_works(facts):
    assert failed_twice(**facts).wait(5 * MINUTE).decisions() == []


def test_no_member_of_a_wide_task_is_held_for_its_retry():
    members = NODES[:3]
    failures = attempt(1, members, 10, reason=MANAGED), attempt(2, members, 21, reason=MANAGED)
    assert Scene().play(ready(NODES), siblings(NODES[3:]), *failures).wait(5 * MINUTE).decisions() == []


def test_any_suspect_takes_the_holds_place_in_the_budget():
    scene = failed_twice().play(burn("n1", 30, count=4, owner="other", workload="render"))
    assert scene.scheduler.drained == {"n1"}


def test_its_own_failures_on_another_node_are_not_called_other_tasks():
    scene = failed_twice().play(attempt(3, "n1", 42), attempt(4, "n1", 83))
    for node in ("n0", "n1"):
        said = scene.queries.explain(node)[0].evidence
        assert [failure.siblings_died for failure in said.failures] == [1]


@pytest.mark.parametrize("is_indexed", [True, False])
def test_a_failure_in_the_second_of_the_release_is_a_new_one(is_indexed):
    """The retry has been waiting, and Kubernetes cuts its times to whole seconds."""

    def failure(number, at):
        return attempt(number, "n0", at, 0) if is_indexed else run(f"pod-{number}", "n0", at, 0, fails=True)

    scene = Scene().play(ready(NODES), siblings(NODES[1:]), failure(1, 10), failure(2, 21))
    scene.send([event("sweep", 300.3)])
    assert scene.decisions() == ["hold", "release"]
    scene.send([*failure(3, 300), event("sweep", 301)])
    assert scene.scheduler.drained == {"n0"}
