"""The adapter for AWS Batch and ECS."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from nodewarden.core.actions import Action, Drain, Release, Replace, Requeue
from nodewarden.documents.events import Document
from nodewarden.platforms.adapter import Deliver
from nodewarden.platforms.aws_batch.api import Api
from nodewarden.platforms.aws_batch.drains import Drains
from nodewarden.platforms.aws_batch.memory import Memory, is_unregistered
from nodewarden.platforms.aws_batch.resolving import Resolving
from nodewarden.platforms.aws_batch.sweep import Sweep
from nodewarden.platforms.platform import ActionFailed, ActionRefused
from nodewarden.services.cloud import Archive, CloudError
from nodewarden.settings import Settings
from nodewarden.settings.aws_batch import POOL_PREFIX
from nodewarden.stores.store import Store

if TYPE_CHECKING:
    from nodewarden.platforms.aws_batch.collecting import Collecting

_log = logging.getLogger(__name__)


class AwsBatch:
    def __init__(
        self, settings: Settings, store: Store, archive: Callable[[], Archive], clock: Callable[[], float]
    ) -> None:
        assert settings.aws_batch
        self._settings, self._gate = settings.aws_batch, settings.gate
        self._store, self._archive, self._clock = store, archive, clock
        self._api, self._memory = Api(settings.aws.region if settings.aws else None), Memory(store)
        self._drains = Drains(self._api, self._memory, clock)

    def serves(self, pool: str) -> bool:
        """A cluster that is no longer watched may still be owed a release."""
        return pool.startswith(POOL_PREFIX)

    def resolve(self, events: Sequence[Document]) -> list[Document]:
        return Resolving(self._api, self._memory, self._store, self._settings, self._clock()).resolve(events)

    def poll(self, deliver: Deliver, has_time: Callable[[], bool]) -> None:
        sweep = Sweep(self._api, self._memory, self._store, self._settings, self._clock, deliver)
        errors = []
        for part in (sweep.of_drains, self._collecting.finish_all, sweep.of_troubles, sweep.of_hosts):
            try:
                part(has_time)
            except CloudError as error:
                errors.append(str(error))
        if errors:
            raise CloudError("; ".join(dict.fromkeys(errors)))

    def perform(self, action: Action) -> bool:
        try:
            return self._perform(action)
        except CloudError as error:
            raise ActionFailed(str(error)) from error

    def _perform(self, action: Action) -> bool:
        if isinstance(action, Release):
            self._drains.release(action)
            return True
        if isinstance(action, Requeue):
            raise ActionRefused("neither Batch nor ECS can run a task again under its id")
        if not self._settings.watches(action.pool):
            raise ActionRefused("the cluster is not among aws_batch.clusters")
        if self._settings.only_observes(action.pool):
            raise ActionRefused("a cluster of Batch's is changed only with aws_batch.change_batch_clusters")
        if isinstance(action, Drain):
            return self._drain(action)
        if isinstance(action, Replace):
            from nodewarden.platforms.aws_batch.replacements import Replacements

            return Replacements(self._api, self._memory, self._drains, self._collecting, self._clock).replace(
                action
            )
        raise ActionRefused("a container instance is replaced, never rebooted")

    def _drain(self, action: Drain) -> bool:
        instance = action.node  # one that has not registered takes no work as it is
        if not is_unregistered(action.node):
            if (found := self._drains.target(action)) is None:
                return True
            if not self._drains.drain(action, found):
                return False
            instance = found.instance
        # Batch scales an idle instance in whenever it likes, so the evidence cannot wait for a replacement.
        try:
            self._collecting.begin(action, instance)
        except CloudError as error:
            _log.warning("the evidence of %s was not saved: %s", action.node, error)
        return True

    @cached_property
    def _collecting(self) -> "Collecting":
        # The functions that only take events do not pay for this import.
        from nodewarden.platforms.aws_batch.collecting import Collecting

        gate = self._gate if self._settings.ssm else None
        return Collecting(self._api, self._store, self._archive, gate, self._clock)
