"""What the engine asks of a scheduler."""

from typing import Protocol

from nodewarden.core.actions import Action


class ActionFailed(Exception):
    """The action may or may not have happened. The engine will ask again."""


class Platform(Protocol):
    def perform(self, action: Action) -> None:
        """Returns only when the action is done, and raises `ActionFailed` otherwise.

        The same action may be asked for twice. A node that has vanished is not an error.
        """
