"""The real handlers on a group of plain VMs, with a small queue, in simulated time."""

import json
from collections import Counter, deque
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

from emulators.groups import auto_scaling, scale_sets
from emulators.groups.fleet import Refusal
from emulators.groups.guest import COMMANDS
from emulators.isolation import with_variables
from emulators.serving import serving
from nodewarden.backends.local.memory import MemoryStore
from nodewarden.core.records.attempts import Attempt
from nodewarden.core.records.events import TaskReport
from nodewarden.engine.operator import Operator
from nodewarden.engine.queries import Queries
from nodewarden.events.reader import Incoming
from nodewarden.events.writing import cloud_event, precise_timestamp
from nodewarden.evidence.bundles import load_bundle
from nodewarden.platforms.registry import adapters
from nodewarden.runtime.serverless.handlers import Handlers
from nodewarden.settings import Settings
from tests.platforms.aws_batch.site import Shelf
from tests.scene import EPOCH

POOL, GROUP, TICK = "render", "workers", 5
FAULT = "OSError: [Errno 28] No space left on device"


@contextmanager
def running_fleet(kind):
    """`kind` is ec2, uniform or flexible."""
    time = SimpleNamespace(now=EPOCH)
    with TemporaryDirectory() as folder:
        if kind == "ec2":
            fleet = auto_scaling.AutoScaling(Path(folder), lambda: time.now)
            with serving(fleet.respond) as url:
                endpoints = {f"AWS_ENDPOINT_URL_{service}": url for service in auto_scaling.SERVICES}
                with with_variables(endpoints):
                    fleet.kind, fleet.time = kind, time
                    yield fleet
        else:
            with scale_sets.connected(
                scale_sets.ScaleSets(Path(folder), lambda: time.now, kind.title())
            ) as fleet:
                fleet.kind, fleet.time = kind, time
                yield fleet


@contextmanager
def refusing(fleet, *words, after=False):
    """Every change, or those whose action has one of the words. With `after`, the reply is lost."""

    def refuse(action):
        if any(word in action.lower() for word in words) if words else fleet.is_change(action):
            raise Refusal("NoAnswer", status=504) if after else Refusal("AccessDenied", "Not now.", 403)

    with patch.object(fleet, "after" if after else "before", refuse):
        yield


class Site:
    def __init__(self, fleet, size=0, mode="repair", settings=None, store=None, sends_starts=True, **pool):
        self.fleet, self.store, self.archive = fleet, store or MemoryStore(), Shelf()
        self.work, self.published, self.metrics = [], [], Counter()
        self.waiting, self.running, self.ended, self._numbers = deque(), {}, [], count()
        self.sends_starts, self.pulls_in_standby = sends_starts, True
        pool = {name: value for name, value in (COMMANDS | pool).items() if value is not None}
        table = (
            {"ec2": {POOL: pool}}
            if fleet.kind == "ec2"
            else {"azure_vms": {POOL: pool | {"scope": scale_sets.SCOPE}}}
        )
        self.settings = Settings({"mode": mode, **table, **(settings or {})})
        cloud = SimpleNamespace(
            store=self.store,
            archive=self.archive,
            bus=SimpleNamespace(publish=self.published.extend),
            work=SimpleNamespace(send=lambda body, delay=0: self.work.append((self.now + delay, body))),
            agent_queue=lambda pool: None,
        )
        self.handlers = Handlers(self.settings, cloud, fleet.clock)
        [self.adapter] = adapters(self.settings, self.store, lambda: self.archive, fleet.clock)
        fleet.add_group(GROUP, POOL)
        self.sweep()
        if sends_starts:  # the pool has been reporting since before these VMs were made
            start = TaskReport(self.now, POOL, Attempt("first", 1, "running", self.now), (("earlier", ""),))
            self.adapter.resolve([Incoming(start)])
        self.guests = [fleet.launch(GROUP) for _ in range(size)]
        self.wait(TICK)

    @property
    def now(self):
        return self.fleet.time.now

    def submit(self, tasks, seconds=40):
        self.waiting += [seconds] * tasks

    def start(self, guest, seconds=10**6, task=None):
        """A task on a VM with a fault fails at once."""
        task = task or f"frame-{next(self._numbers)}"
        data = {"pool": POOL, "task": task, "nodes": [guest.host], "workload": "film", "owner": "ana"}
        data["started_at"] = precise_timestamp(self.now)
        self.running[task] = guest, data, self.now + (1 if guest.fault else seconds)
        guest.tasks.add(task)
        if self.sends_starts:
            self.send("task.started", data)
        return task

    def finish(self, task):
        guest, data, _ = self.running.pop(task)
        guest.tasks.discard(task)
        self.ended.append((guest, bool(guest.fault)))
        failure = {"exit_code": 1, "message": guest.fault} if guest.fault else {}
        self.send("task.failed" if failure else "task.succeeded", data | failure)

    def send(self, kind, data):
        self.take(cloud_event(kind, self.now, data))

    def take(self, *events, function="task_failed"):
        self._call(function, "take", events)

    def sweep(self):
        self.fleet.caller = "reconcile"
        self._count(self.handlers.reconcile(45))

    def wait(self, seconds, until=lambda: False):
        end = self.now + seconds
        while self.now < end and not until():
            self.fleet.time.now += TICK
            while self.fleet.events:
                event = self.fleet.events.pop(0)
                self.take(event, function="instance_created" if "Launch" in str(event) else "node_ready")
            for task in [task for task, (_, _, ends_at) in self.running.items() if ends_at <= self.now]:
                self.finish(task)
            for guest in self.fleet.guests:
                is_reached = self.pulls_in_standby or not guest.is_in_standby
                if self.waiting and is_reached and not guest.tasks and guest.is_serving:
                    self.start(guest, self.waiting.popleft())
            if self.now % 60 == 0:
                self.sweep()
            while due := [body for at, body in self.work if at <= self.now]:
                self.work[:] = [(at, body) for at, body in self.work if at > self.now]
                self._call("act", "act", due)
        return until()

    def quarantine(self, guest, name=None):
        """Unlike an operator's quarantine, this one may end in a repair."""
        check = {"name": "disk", "result": "fail", "detail": FAULT}
        self.fail_checks(guest, {"result": "fail", "enforced": True, "checks": [check]}, name)

    def fail_checks(self, guest, report, name=None):
        self.send("node.checked", {"pool": POOL, "node": name or guest.host, "checks": report})
        assert self.state(guest) == "quarantined"

    @property
    def queries(self):
        return Queries(self.store, self.settings, self.fleet.clock)

    @property
    def operator(self):
        return Operator(self.queries.context, "ana", "")

    def node(self, guest):
        return self.queries.context.node(POOL, guest.name)

    def state(self, guest):
        return self.node(guest).state

    def is_drained(self, guest):
        """By nodewarden's own account."""
        node = self.node(guest)
        return node.drained and not node.pending_action

    def remark(self, guest):
        return self.node(guest).platform_remark

    def decisions(self, guest=None):
        return [d.kind for d in self.queries.decisions() if guest is None or d.node == guest.name]

    def evidence(self, guest):
        """The files, and the misses."""
        bundles = [load_bundle(self.archive, name) for name in self.archive]
        own = [bundle for bundle in bundles if bundle.instance == guest.instance]
        return tuple({k: v for b in own for k, v in getattr(b, part).items()} for part in ("files", "missed"))

    def changes(self):
        return [call.action for call in self.fleet.calls if self.fleet.is_change(call.action)]

    def _call(self, function, method, bodies):
        self.fleet.caller = function
        messages = {str(n): b if isinstance(b, str) else json.dumps(b) for n, b in enumerate(bodies)}
        outcome = getattr(self.handlers, method)(messages)
        assert not outcome.retry
        self._count(outcome)

    def _count(self, outcome):
        self.metrics.update(errors=outcome.metrics.errors, failed_actions=outcome.metrics.failed_actions)
