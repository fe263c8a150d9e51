"""The platform of a caller that carries out actions itself, as `pipe`'s does."""

from nodewarden.core.actions import Action


class Collector:
    def __init__(self) -> None:
        self._actions: list[Action] = []

    def perform(self, action: Action) -> None:
        self._actions.append(action)

    def take(self) -> list[Action]:
        taken, self._actions = self._actions, []
        return taken
