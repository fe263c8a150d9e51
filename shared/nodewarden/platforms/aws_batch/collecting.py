"""Saves an instance's console output, and its logs where Systems Manager reaches it."""

import base64
import gzip
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from nodewarden.core.actions import NodeAction
from nodewarden.core.durations import DAY, HOUR, MINUTE
from nodewarden.evidence.bundles import read_collection, save_evidence
from nodewarden.gate.build import build_gate
from nodewarden.platforms.aws_batch.api import CLUSTER_TAG, Api
from nodewarden.services.cloud import Archive, CloudError
from nodewarden.settings.gate import GateSettings
from nodewarden.stores.notes import Notes
from nodewarden.stores.store import Store

_SCRIPT_SECONDS = 60
_DEADLINE_SECONDS = 3 * MINUTE
_FRESH_SECONDS = HOUR

# Systems Manager returns the first 24,000 characters. This needs no Python, which ECS's images may lack.
_HOST_FILE, _GATE = "ecs-host.txt", "collection"
_HOST_SCRIPT = """\
show() { bytes=$1; shift; echo "==> $*"; timeout 10 "$@" 2>&1 | tail -c "$bytes"; }
show 1500 df -hP
show 2500 docker info
show 5000 journalctl -u docker -u containerd -n 100 --no-pager
show 4000 tail -n 100 /var/log/ecs/ecs-init.log
show 9000 tail -n 200 /var/log/ecs/ecs-agent.log
"""


class _Collection(Struct, frozen=True):
    pool: str
    node: str
    instance: str
    why: str
    began_at: float
    commands: dict[str, str]  # the ids of those whose output is not saved yet


class Collecting:
    def __init__(
        self,
        api: Api,
        store: Store,
        archive: Callable[[], Archive],
        gate: GateSettings | None,
        clock: Callable[[], float],
    ) -> None:
        """Without `gate`, nothing is run on an instance."""
        self._api, self._archive, self._gate, self._clock = api, archive, gate, clock
        self._notes = Notes(store, _Collection, "ecs", "collections")

    def begin(self, action: NodeAction, instance: str) -> _Collection:
        """Saves what can be had at once, and asks for the rest, unless that was done lately."""
        known, now = self._notes.get(action.node), self._clock()
        if known and now < known.began_at + _FRESH_SECONDS:
            return known
        collection = _Collection(action.pool, action.node, instance, action.reason, now, {})
        files, missed = {}, {}
        try:
            if console := self._api.console(instance):
                files["console.txt"] = console
            else:
                missed["console.txt"] = "EC2 has no output of this instance"
        except CloudError as error:
            missed["console.txt"] = str(error)
        try:
            for name, script in self._scripts(instance).items():
                collection.commands[name] = self._api.start_script(instance, script, _SCRIPT_SECONDS)
        except CloudError as error:
            missed["logs"] = str(error)
        self._save(collection, files, missed)
        self._notes.put(action.node, collection, now + DAY)
        return collection

    def is_saved(self, action: NodeAction) -> bool:
        return self._finish(self.begin(action, action.instance))

    def finish_all(self, has_time: Callable[[], bool]) -> None:
        for collection in self._notes.all():
            if has_time():
                self._finish(collection)

    def _scripts(self, instance: str) -> dict[str, str]:
        if self._gate is None:
            return {}
        found = self._api.instances([instance]).get(instance)
        if found is None or CLUSTER_TAG not in found.tags:
            raise CloudError(f"{instance} lacks the tag {CLUSTER_TAG}, which allows commands on it")
        packed = base64.b64encode(gzip.compress(build_gate(self._gate).encode(), mtime=0)).decode()
        run_gate = f"echo {packed} | base64 -d | gunzip | python3 -I - --collect --limit 23000"
        return {_HOST_FILE: _HOST_SCRIPT, _GATE: run_gate}

    def _finish(self, collection: _Collection) -> bool:
        if not collection.commands:
            return True
        files: dict[str, str] = {}
        missed, now = {}, self._clock()
        for name, command in collection.commands.items():
            try:
                result, delay = self._api.script_output(collection.instance, command), "it did not answer"
            except CloudError as error:
                result, delay = None, str(error)
            if result is None and now < collection.began_at + _DEADLINE_SECONDS:
                return False
            output, ending = result or ("", delay)
            if not output:
                missed[name] = f"Systems Manager: {ending}"
            elif name == _GATE:
                collected, not_collected = read_collection(output)
                files |= collected
                missed |= not_collected
            else:
                files[name] = output
        self._save(collection, files, missed)
        self._notes.put(collection.node, replace(collection, commands={}), now + _FRESH_SECONDS)
        return True

    def _save(self, of: _Collection, files: dict[str, str], missed: dict[str, str]) -> None:
        about = {"pool": of.pool, "node": of.node, "instance": of.instance, "why": of.why}
        save_evidence(self._archive(), at=self._clock(), files=files, missed=missed, healthy=False, **about)
