"""The platform on a real Slurm, with no engine: the test gives the orders and reads the events."""

import os
import time
from contextlib import closing, contextmanager
from secrets import token_hex

from emulators.waiting import wait_until
from nodewarden.backends.local.archive import FolderArchive
from nodewarden.backends.local.memory import MemoryStore
from nodewarden.core.records.actions import Drain, Release, Requeue
from nodewarden.events.reading import read_event
from nodewarden.evidence.bundles import load_bundle
from nodewarden.platforms.slurm.cluster import Cluster
from nodewarden.platforms.slurm.commands import Slurm
from nodewarden.platforms.slurm.driver import SlurmDriver
from nodewarden.platforms.slurm.provisioners import Provisioner
from nodewarden.settings import read_settings

POWER_SAVING = """
SuspendProgram=/bin/true
ResumeProgram=/bin/true
RebootProgram=/bin/true
SuspendTime=3600
SuspendTimeout=1
ResumeTimeout=600
PrivateData=cloud
SlurmctldParameters=power_save_interval=1,power_save_min_interval=1
"""


def wait_for_next_second():
    """Slurm keeps whole seconds, so it cannot put two things of the same second in order."""
    second = int(time.time())
    wait_until(lambda: time.time() >= second + 1, "the next second")


def boot(slurm, node):
    """A new instance takes the name, in a later second than the one before it."""

    def started():
        return slurm.run("scontrol", "show", "node", node).partition("SlurmdStartTime=")[2].split()[0]

    before = started()
    if before != "None":
        wait_for_next_second()
    slurm.stop_node(node)
    slurm.start_node(node, "-b")
    wait_until(lambda: started() not in (before, "None"), f"{node} to register")


@contextmanager
def bench(pool, text="", provisioner=None, environment=(), slurm=""):
    with closing(Bench(pool, text, provisioner or Provisioner(), dict(environment), slurm)) as made:
        yield made


class Bench:
    def __init__(self, pool, text, provisioner, environment, slurm=""):
        self.slurm, self.events, self.ahead = pool.slurm, [], 0.0
        self.archive = FolderArchive(pool.folder / f"evidence-{token_hex(4)}")
        slurm = f'[slurm]\npython = "{pool.python}"\npoll_seconds = 0.2\nprobe_seconds = 1\n{slurm}'
        settings = read_settings(f"{text}\n{slurm}", "the test", default_mode="repair")
        commands = Slurm({"PATH": os.environ["PATH"], **pool.slurm.environment, **environment})
        self._parts = commands, provisioner, "hpc", settings, MemoryStore(), self.archive
        self.platform = None
        self.restart()

    def restart(self):
        self.close()
        self.cluster = Cluster(*self._parts, self._deliver, self.now, lambda: None)
        self.platform = SlurmDriver(self.cluster)
        self.platform.poll()

    def close(self):
        if self.platform:
            self.platform.close()

    def now(self):
        return time.time() + self.ahead

    def step(self):
        self.platform.poll()
        self.platform.step()

    def until(self, condition, what):
        return wait_until(lambda: self.step() or condition(), what)

    def do(self, action):
        self.until(lambda: self.platform.perform(action), f"{action}")

    def drain(self, node, *, quarantine=False, seconds=600, tasks=()):
        instance = self.instance(node)
        self.do(Drain("hpc", node, "It failed.", instance, self.now() + seconds, quarantine, tasks=tasks))

    def quarantine(self, node):
        self.drain(node, quarantine=True)
        self.until(lambda: self.slurm.reason(node).startswith("nodewarden:"), f"{node} to be drained")

    def release(self, node):
        self.do(Release("hpc", node, "That clears it."))

    def requeue(self, task, attempt=1):
        node = self.end_of(task, attempt)["nodes"][0]
        node = node if isinstance(node, str) else node["name"]
        self.do(Requeue("hpc", task, attempt, (node,), "It failed there."))

    def said(self, kind, **facts):
        found = [event["data"] for event in self.events if event["type"] == f"nodewarden.{kind}"]
        return [data for data in found if facts.items() <= data.items()]

    def wait_for(self, kind, **facts):
        return self.until(lambda: self.said(kind, **facts), f"{kind} with {facts}")[-1]

    def end_of(self, task, attempt=1):
        def ends():
            facts = {"task": task, "attempt": attempt}
            return self.said("task.failed", **facts) + self.said("task.succeeded", **facts)

        return self.until(ends, f"attempt {attempt} of {task} to end")[-1]

    def instance(self, node):
        return self.wait_for("node.ready", node=node).get("instance", "")

    def saved(self, part="files"):
        bundles = [load_bundle(self.archive, name) for name in self.archive.names("evidence/nodes/")]
        return {name: text for bundle in bundles for name, text in getattr(bundle, part).items()}

    def _deliver(self, events):
        for event in events:
            read_event(event)
        self.events += events
