"""The account of a replay."""

import gc

from hypothesis import given
from hypothesis import strategies as st

from nodewarden.core.attempts import Attempt
from nodewarden.core.events import NodeReady
from nodewarden.report import summary
from nodewarden.report.breakdowns import breakdowns_of
from nodewarden.report.grid import Grid
from nodewarden.report.tally import Tally
from nodewarden.report.verdicts import count_culprits, verdicts_of
from tests.report.accounts import TQDM, account_of, decision, ended, tallied
from tests.scene import DAY, EPOCH, HOUR, POOL


def test_only_what_started_while_the_node_would_have_been_out_could_have_been_saved():
    decisions = [decision("n0", 100, "hold"), decision("n0", 110, "quarantine")]
    decisions.append(decision("n0", 100 + HOUR, "probation"))
    account = tallied(
        [
            ended("began-before", "n0", 90, seconds=50),
            ended("same-moment", "n0", 100),
            ended("held", "n0", 105),
            ended("ended-after", "n0", 200, seconds=2 * HOUR),
            ended("wide", "n1,n0", 300),
            ended("fine", "n0", 400, "succeeded"),
            ended("elsewhere", "n1", 500),
            ended("after", "n0", 2 * HOUR),
        ],
        decisions,
    )
    assert account.counts.while_out == {"failed": 3, "succeeded": 1}
    assert summary.document(account)["observed"] == {"failed_while_out": 3, "node_hours_out": 1}


def test_an_attempt_that_is_reported_again_counts_once_with_its_error_text():
    account = tallied([ended("t", "n0", 1), ended("t", "n0", 1, message=TQDM), ended("t", "n0", 1)])
    assert account.counts.causes.failed == {"missing-module": 1}


def test_a_failure_goes_to_the_image_that_its_node_had_then():
    def boot(at, image):
        return NodeReady(EPOCH + at, POOL, "n0", labels=(("image", image),))

    events = [boot(0, "old"), ended("a", "n0", 1), ended("b", "n0", 3, "succeeded"), boot(9, "new")]
    shares = breakdowns_of(tallied([*events, ended("c", "n0", 10)]))["image"]
    assert [(share.name, share.failed, share.ended) for share in shares] == [("new", 1, 1), ("old", 1, 2)]


def test_a_long_history_is_counted_in_full_without_being_kept(monkeypatch):
    def attempts_alive():
        # They are not tracked themselves, so they are counted through what holds them.
        return sum(
            isinstance(o, tuple) and any(type(part) is Attempt for part in o) for o in gc.get_objects()
        )

    monkeypatch.setattr("nodewarden.report.tally._WAITING_ATTEMPTS", 100)
    monkeypatch.setattr("nodewarden.report.counts._MOST_NAMES", 50)
    tally, before = Tally(), attempts_alive()
    for number in range(5000):
        tally.add([ended(f"t{number}", "n0", 1000 * number, owner=f"user{number}")], [])
    assert attempts_alive() - before <= 100
    account = account_of(tally, [], 60 * DAY)
    assert len(account.counts.owners.ended) == 51
    assert [sum(share.failed for share in shares) for shares in breakdowns_of(account).values()] == [5000] * 3


@given(st.lists(st.floats(0, 3000 * DAY), min_size=1))
def test_columns_widen_without_moving_or_losing_a_count(times):
    grid = Grid()
    for at in times:
        grid.add([(POOL, "n0")], EPOCH + at)
    assert sorted(grid.rows[POOL, "n0"].elements()) == sorted((EPOCH + at) // grid.seconds for at in times)
    assert max(grid.totals) - min(grid.totals) < 200


def test_a_node_that_is_quarantined_again_and_again_crowds_out_no_other():
    decisions = [decision("once", 1, "quarantine"), decision("once", 2, "probation")]
    for at in range(10, 100, 10):
        decisions += [decision("often", at, "quarantine"), decision("often", at + 5, "probation")]
    verdicts = verdicts_of(tallied([], decisions))
    assert [verdict.decision.node for verdict in verdicts[:3]] == ["often", "once", "often"]
    assert count_culprits(verdicts) == 2


def test_the_headline_tells_of_the_gravest_thing_that_happened():
    def headline(*kinds):
        decisions = [decision("n0", at, kind) for at, kind in enumerate(kinds, 1)]
        return summary.headline(tallied([ended("t", "n0,n1", 0)], decisions))

    assert headline() == headline("hold", "release") == "No node was found at fault"
    assert headline("hold") == "1 node would be held for testing"
    assert headline("refused") == "The budget had no room for 1 suspect node"
    assert headline("refused", "quarantine") == "1 of 2 nodes would have been quarantined"
