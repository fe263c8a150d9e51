"""What the functions call. Both raise `CloudError` or `StoreError` for a fault that may pass."""

from collections.abc import Callable, Sequence

from nodewarden.core.launches.events import LaunchEvent
from nodewarden.settings import Settings
from nodewarden.stores.store import Store


def follow_up(
    store: Store, settings: Settings, events: Sequence[LaunchEvent], clock: Callable[[], float]
) -> None:
    """Asks the cloud what these events, which the engine has filed, leave open. It has a few seconds."""


def sweep(store: Store, settings: Settings, clock: Callable[[], float], has_time: Callable[[], bool]) -> None:
    """Settles whatever no event has."""
