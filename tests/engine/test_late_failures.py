"""Timeouts, late deaths and deaths in one instant count when the controls say so."""

import pytest

from nodewarden.core.records.decisions import without_end
from nodewarden.engine.task_queries import attempts_of
from tests.scene import HOUR, MINUTE, POOL, Scene, burn, names, ready, run, siblings

NODES = names(10)


def proven(**settings):
    return Scene(**settings).play(ready(NODES), siblings(NODES, 1, 5, workload="warm-up", owner="warm"))


def timeouts(siblings_take, **settings):
    scene = proven(**settings)
    for turn, owner in enumerate("abc"):
        at, facts = 10 + 1100 * turn, {"owner": owner, "workload": owner}
        scene.play(
            siblings(NODES[1:], at, siblings_take, **facts),
            run(owner, "n0", at, 1000, True, reason="timeout", **facts),
        )
    return scene.wait(5 * MINUTE)


def test_timeouts_of_what_ends_well_inside_the_limit_elsewhere_convict_the_node_and_are_rerun():
    scene = timeouts(400)
    assert (scene.state("n0"), sorted(scene.reruns)) == ("quarantined", ["a", "b", "c"])
    assert "(3 timed out)" in scene.queries.decisions()[-1].why


def test_a_timeout_does_not_count_where_the_limit_is_tight():
    scene = timeouts(900)
    assert (scene.decisions(), scene.scheduler.probes) == ([], [])


@pytest.mark.parametrize(
    ("retry", "state"),
    [
        ({"seconds": 400}, "quarantined"),
        ({"seconds": 1050, "fails": True, "reason": "timeout"}, "quarantined"),
        ({"seconds": 1050}, "serving"),
        ({"seconds": 2000, "fails": True, "reason": "timeout"}, "serving"),
        ({"seconds": None}, "serving"),
    ],
)
def test_timeouts_stop_counting_once_the_same_tasks_have_needed_longer_elsewhere(retry, state):
    scene = timeouts(400, mode="quarantine")
    assert scene.state("n0") == "quarantined"
    facts = {"attempt": 2, "resources": "more", **retry}
    scene.play(
        *(
            run(owner, node, scene.now, owner=owner, workload=owner, **facts)
            for owner, node in zip("abc", NODES[1:], strict=False)
        )
    )
    assert scene.wait(40 * MINUTE).state("n0") == state


def test_an_observed_node_that_hung_its_tasks_is_judged_on_the_short_ones_that_it_runs_once_repaired():
    scene = timeouts(400, mode="observe")
    scene.play(*(run(f"t{n}", "n0", scene.now + 30 * n, 20) for n in range(8))).wait(5 * MINUTE)
    assert scene.decisions()[-2:] == ["quarantine", "probation"]


def crash(scene, at, owners="abc", survivor=False):
    """Long tasks that started apart die together on n0, and run well on the other nodes."""
    killed = [
        run(f"{at}-{n}", "n0", at + 20 * n, 600 - 20 * n, True, owner=o, workload=o)
        for n, o in enumerate(owners)
    ]
    others = [siblings(NODES[1:4], at + n, 700, owner=o, workload=o) for n, o in enumerate(owners)]
    lived = run(f"lived{at}", "n0", at, 700, owner="d", workload="d") if survivor else []
    return scene.play(*killed, *others, lived).wait(5 * MINUTE, step=30)


def short_tasks(scene, count):
    return scene.play(
        *(run(f"s{scene.now}-{n}", "n0", scene.now + 9 * n, 8, workload="short") for n in range(count))
    )


@pytest.mark.parametrize("owners", ["abc", "aaa"])
def test_one_crash_is_one_strike_and_a_second_convicts_however_many_tasks_ran_well_in_between(owners):
    scene = crash(proven(), 10, owners)
    assert scene.decisions() == []
    scene = crash(short_tasks(scene, 80), HOUR, owners)
    assert scene.state("n0") == "quarantined"
    assert "Twice, all of its running tasks failed together" in scene.queries.decisions()[-1].why


def test_tasks_that_end_together_while_another_lives_on_are_no_crash():
    scene = crash(short_tasks(crash(proven(), 10, survivor=True), 10), HOUR, survivor=True)
    assert "quarantine" not in scene.decisions()


def test_good_tasks_between_crashes_do_not_end_an_observed_quarantine():
    scene = crash(crash(proven(mode="observe"), 10), HOUR / 2)
    assert short_tasks(scene, 12).wait(5 * MINUTE).state("n0") == "quarantined"


def overheated():
    scene = proven()
    for turn, owner in enumerate("abcd"):
        at, facts = 10 + 100 * turn, {"owner": owner, "workload": owner}
        short = [e for n in range(5) for e in run(f"s{turn}-{n}", "n0", at + 1 + 15 * n, 10, **facts)]
        scene.play(run(owner, "n0", at, **facts), siblings(NODES[1:], at, **facts), short)
    for turn, owner in enumerate("abcd"):
        scene.send(run(owner, "n0", 10 + 100 * turn, 600, True, owner=owner, workload=owner)[1:])
    return scene.wait(20 * MINUTE, step=30)


def test_short_successes_do_not_clear_a_node_that_kills_what_has_run_for_long():
    assert overheated().state("n0") == "quarantined"


def test_a_fault_that_probation_would_lose_long_tasks_to_is_quarantined_for_longer():
    scene = overheated().wait(3 * HOUR, step=10 * MINUTE)
    assert scene.state("n0") == "quarantined"
    why = scene.queries.decisions()[-1].why
    assert (why.endswith("for another 8 h."), "another 8 h" in without_end(why)) == (True, False)
    assert scene.wait(8 * HOUR, step=HOUR).state("n0") == "probation"


def test_tasks_that_start_while_the_drain_is_on_its_way_do_not_end_the_quarantine():
    scene = timeouts(400)
    since = scene.queries.explain("n0")[0].node.status.since - scene.queries.now + scene.now
    scene.send([e for n in range(6) for e in run(f"t{n}", "n0", since + 1, 20)]).wait(10 * MINUTE)
    assert scene.state("n0") == "quarantined"


def test_late_failures_on_probation_are_no_relapse_of_a_fault_that_struck_at_once():
    scene = proven(reruns=False).play(siblings(NODES[1:], 20), burn("n0", 20)).wait(2 * HOUR + 300, step=60)
    assert scene.state("n0") == "probation"
    scene.play(siblings(NODES[1:], scene.now, 2000), run("late", "n0", scene.now, 900, fails=True))
    assert scene.wait(10 * MINUTE).decisions()[-1] == "probation"


def test_a_node_that_fails_half_of_its_tasks_is_left_alone_while_no_like_node_has_run_any():
    scene = Scene().play(ready(NODES))
    scene.play(*(run(f"t{n}", "n0", 200 * n, 150, n % 2, owner=f"o{n}", workload=f"w{n}") for n in range(30)))
    assert scene.decisions() == []


def test_a_fault_that_the_platform_reports_weighs_more_than_one_that_a_task_prints():
    def odds(**data):
        scene = proven(mode="observe").play(siblings(NODES[1:], 20), burn("n0", 20, 2, **data))
        return scene.queries.explain("n0")[0].evidence.odds

    assert odds(reason="launch_failure") > 2 * odds(message="No space left on device") > 4 * odds()


def test_an_everyday_failure_between_two_crashes_is_not_the_nodes_victim():
    scene = crash(proven(), 10)
    scene.play(run("own", "n0", scene.now, 100, fails=True, owner="e", workload="e"))
    scene = crash(short_tasks(scene, 10), HOUR)
    assert (len(scene.reruns), "own" in scene.reruns) == (6, False)
    assert attempts_of(scene.queries.context, POOL, "own")[0].blame.fault == "unknown"
