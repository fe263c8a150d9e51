from tests.scene import MINUTE, Scene, black_hole, burn, event, names, quarantined, ready, siblings


def many_owners(node, at):
    return [e for n in range(3) for e in burn(node, at + 8 * n, count=3, owner=f"o{n}", workload=f"w{n}")]


def test_the_last_node_serving_stays_unless_the_platform_can_launch_another():
    events = ready(["n0"]), many_owners("n0", 10)
    assert Scene().play(*events).drains == []
    assert Scene(can_launch=True).play(*events).drains == ["n0"]


def test_a_full_budget_is_reported_and_the_node_goes_out_once_there_is_room():
    scene = quarantined(size=5)
    scene.play(many_owners("n1", 100), siblings(["n2", "n3", "n4"], 100, owner="o0", workload="w0")).wait(60)
    assert scene.scheduler.drained == {"n0"}
    assert scene.decisions("n1") == ["refused"]
    assert "n1-100-0" in scene.reruns
    scene.send([event("node.gone", scene.now + 1, node="n0")]).wait(70)
    assert scene.scheduler.drained == {"n1"}


def test_stronger_evidence_takes_a_weaker_holds_place():
    scene = Scene().play(
        ready(names(6)), siblings(["n5"], 1, 2), burn("n5", 5, count=4, workload="x", owner="x")
    )
    assert scene.scheduler.drained == {"n5"}
    scene.play(black_hole("n0", size=5, at=20))
    assert (scene.scheduler.drained, scene.scheduler.most_drained) == ({"n0"}, 1)


def test_a_pool_that_shrinks_gets_nodes_back():
    scene = quarantined()
    scene.play(many_owners("n1", 100), siblings(names(10)[2:], 100, owner="o0", workload="w0")).wait(60)
    assert len(scene.scheduler.drained) == 2
    scene.send([event("node.gone", scene.now + 1, node=node) for node in ("n8", "n9")]).wait(2 * MINUTE)
    assert len(scene.scheduler.drained) == 1


def test_the_settings_can_lower_the_budget():
    def most_out(**settings):
        bad = [e for node in names(4) for e in burn(node)]
        return Scene(**settings).play(ready(names(40)), siblings(names(40)[4:]), bad).scheduler.most_drained

    assert (most_out(), most_out(max_out_percent=5), most_out(max_out_nodes=3)) == (4, 2, 3)
