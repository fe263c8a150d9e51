"""What the engine asks of a scheduler."""

from typing import Protocol

from nodewarden.core.actions import Action


class ActionFailed(Exception):
    """The action may or may not have happened. The engine will ask again."""


class ActionRefused(Exception):
    """The action cannot be done, and the message says why. A rerun or a repair is then given up."""


class Platform(Protocol):
    def perform(self, action: Action) -> bool:
        """True when it is done. False if it must wait, or has been handed to someone who will confirm it.

        The engine asks again each minute until it is done, so the same action may be asked for twice.
        A node that has vanished is not an error.
        """
