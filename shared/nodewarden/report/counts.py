"""Sums up attempts. Its size follows the number of nodes and of decisions, never that of attempts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from math import inf

from nodewarden.causes.catalogue import UNKNOWN, Cause, classify
from nodewarden.core.attempts import Attempt
from nodewarden.core.decisions import Decision
from nodewarden.report.grid import Grid, NodeKey
from nodewarden.settings.causes import CauseSettings

_MOST_NAMES = 10_000


class Breakdown:
    """Attempts by some name. Those whose name came too late to be kept are under None."""

    def __init__(self) -> None:
        self.ended: Counter[str | None] = Counter()
        self.failed: Counter[str | None] = Counter()

    def add(self, name: str, failed: bool) -> None:
        kept = name if name in self.ended or len(self.ended) < _MOST_NAMES else None
        self.ended[kept] += 1
        if failed:
            self.failed[kept] += 1


class Counts:
    def __init__(self, causes: Sequence[CauseSettings]) -> None:
        self.grid = Grid()
        self.nodes: set[NodeKey] = set()
        self.decisions: list[Decision] = []
        self.outcomes: Counter[str] = Counter()
        self.while_out: Counter[str] = Counter()  # began on a node that a decision would have had out
        self.images, self.owners, self.causes = Breakdown(), Breakdown(), Breakdown()
        self.nodes_by_image: Counter[str] = Counter()  # where successes are unknown, it gives the scale
        self.known_causes: dict[str, Cause] = {}
        self.classify = lru_cache(maxsize=1024)(partial(classify, extra=causes))
        self._unenforced: dict[NodeKey, list[tuple[float, float]]] = defaultdict(list)

    def decided(self, decisions: Iterable[Decision]) -> None:
        """In order of time, and before the attempts that began after them."""
        for decision in decisions:
            self.decisions.append(decision)
            spells = self._unenforced[decision.pool, decision.node]
            is_open = bool(spells) and spells[-1][1] == inf
            pulls = decision.kind in ("hold", "quarantine")
            if pulls and not decision.enforced:
                spells += [] if is_open else [(decision.at, inf)]
            elif is_open and (pulls or decision.kind in ("release", "probation")):
                spells[-1] = spells[-1][0], decision.at

    def ended(self, attempt: Attempt, nodes: list[NodeKey], image: str) -> None:
        failed = attempt.outcome == "failed"
        self.outcomes[attempt.outcome] += 1
        self.images.add(image, failed)
        self.owners.add(attempt.owner, failed)
        if attempt.started is not None and self._was_out(nodes, attempt.started):
            self.while_out[attempt.outcome] += 1
        if failed:
            self.grid.add(nodes, attempt.ended or attempt.at)
            self.causes.add(self._cause_of(attempt), failed)

    def _was_out(self, nodes: list[NodeKey], at: float) -> bool:
        # What began in the very moment of the decision would have been on the node before the drain.
        return any(since < at < until for node in nodes for since, until in self._unenforced.get(node, ()))

    def _cause_of(self, attempt: Attempt) -> str:
        cause = self.classify(attempt.message)
        if cause is not UNKNOWN:
            self.known_causes[cause.cause] = cause
            return cause.cause
        text = "text not recognised" if attempt.message else "no error text"
        return text if attempt.exit_code is None else f"exit {attempt.exit_code}, {text}"
