"""The operator's side of keeping a machine. The request is a reservation, which `Specimens` then serves."""

from collections.abc import Callable, Sequence

from nodewarden.platforms.slurm.commands import Rejected, Slurm
from nodewarden.platforms.slurm.jobs import list_jobs
from nodewarden.platforms.slurm.nodes import Node, list_nodes, list_reservations
from nodewarden.platforms.slurm.reservations import keep_name, reserve, unreserve
from nodewarden.platforms.slurm.specimens import keeper_of

_WAIT_SECONDS = 60
_LOOK_SECONDS = 0.5


class Keeping:
    def __init__(self, slurm: Slurm, sleep: Callable[[float], None]) -> None:
        self._slurm, self._sleep = slurm, sleep
        self.nodes, self._reservations = list_nodes(slurm), list_reservations(slurm)

    def is_kept(self, name: str) -> bool:
        return keep_name(name) in self._reservations

    def ask(self, name: str, seconds: float) -> None:
        reserve(self._slurm, keep_name(name), name, seconds)

    def unserved(self, names: Sequence[str]) -> list[str]:
        """Waits for the agent, and returns the nodes that it still does not keep up."""

        def waiting() -> list[str]:
            jobs = list_jobs(self._slurm)
            keepers = {name: keeper_of(jobs, name) for name in names}
            # On a node that is busy anyway, the keeper need not have started.
            return [
                name
                for name, keeper in keepers.items()
                if not keeper or (keeper.state != "RUNNING" and self.nodes[name].is_empty)
            ]

        return [] if self._until(lambda: not waiting()) else waiting()

    def let_go(self, name: str) -> None:
        if not self._until(lambda: unreserve(self._slurm, keep_name(name))):
            raise Rejected("the job that keeps it has not ended")

    def _until(self, condition: Callable[[], bool]) -> bool:
        for _ in range(round(_WAIT_SECONDS / _LOOK_SECONDS)):
            if condition():
                return True
            self._sleep(_LOOK_SECONDS)
        return False


def check_keepable(node: Node) -> None:
    if not node.has_machine:
        raise Rejected("it is powered down")
    if node.drained_by == "others":
        raise Rejected(f"it can run no job to keep it up, as someone else has drained it: {node.reason}")
