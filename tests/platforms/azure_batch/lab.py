"""A deployment that watches one fake Batch account through the real SDK, in simulated time."""

import ssl
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

import azure.batch
import trustme

from emulators.azure import identity
from emulators.isolation import with_variables
from emulators.serving import serving
from nodewarden.backends.azure import credentials
from nodewarden.backends.local.archive import FolderArchive
from nodewarden.backends.local.memory import MemoryStore
from nodewarden.evidence.bundles import load_bundle
from nodewarden.platforms.azure_batch.adapter import AzureBatch
from nodewarden.runtime.serverless.handlers import Handlers
from tests.platforms.azure_batch import wire
from tests.platforms.azure_batch.pools import Account, Ending
from tests.platforms.azure_batch.service import FakeBatch
from tests.platforms.event_types import type_of
from tests.runtime.serverless.cloud import Deployment

LOG_DELAY = 240


class Endpoint:
    """Serves whichever fake it has been given last."""

    fake = url = None

    def respond(self, request):
        return self.fake.respond(request)


@contextmanager
def endpoint():
    """Inside, the SDK trusts the endpoint and gets its tokens from loopback."""
    with ExitStack() as exits:
        bundle = Path(exits.enter_context(tempfile.TemporaryDirectory())) / "authority.pem"
        authority, tls, made = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Endpoint()
        authority.cert_pem.write_to_path(bundle)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        made.url = exits.enter_context(serving(made.respond, tls))
        variables = identity.environment(exits.enter_context(serving(identity.issue)), "functions")
        made.environment = variables | {"REQUESTS_CA_BUNDLE": str(bundle), "no_proxy": "127.0.0.1"}
        yield made


class Lab(Deployment):
    def __init__(self, at, folder, store=None, options=None, **settings):
        self.account = Account()
        self.batch = at.fake = FakeBatch(self.account)
        self.archive = FolderArchive(Path(folder) / "evidence")
        table = {"accounts": {wire.ACCOUNT: at.url}, **(options or {})}
        super().__init__(store or MemoryStore(), azure_batch=table, **settings)
        self.logs, self._logged = False, 0

    @cached_property
    def handlers(self):
        """Kept, to spare a handshake for each invocation."""
        return Handlers(self.settings, self, lambda: self.now)

    @cached_property
    def adapter(self):
        return AzureBatch(self.settings, self.store, lambda: self.archive, lambda: self.now)

    def tick(self, seconds):
        """Time passes in Batch, and nodewarden does nothing."""
        self.account.advance(seconds)
        self.now = self.account.now

    def run(self, minutes, errors=0):
        """Each minute has its sweep, and the work queue is served every ten seconds."""
        before = self.total("errors")
        for _ in range(minutes):
            self.sweep()
            for _ in range(6):
                self.tick(10)
                self.wait(0)
            if self.logs:
                self.send_log(self.now - LOG_DELAY)
        assert self.total("errors") - before == errors
        assert self.batch.misuses == []
        return self

    def run_until(self, condition, minutes):
        for _ in range(minutes):
            if condition():
                return self
            self.run(1)
        assert condition()
        return self

    def send_log(self, until):
        due = [entry for entry in self.account.happened[self._logged :] if entry[0] <= until]
        self._logged += len(due)
        if due:
            assert self.deliver({"records": [wire.log_record(*entry) for entry in due]}) == []

    def poll(self, has_time=lambda: True):
        """What one poll delivers. The engine hears nothing of it."""
        events = []
        self.adapter.poll(events.extend, has_time)
        assert self.batch.misuses == []
        return events

    def target(self, pool, node, reason="It failed 6 tasks."):
        """The fields that an action about the node begins with."""
        name = f"{wire.ACCOUNT}/{pool.id.lower()}"
        return name, node.id, reason, f"{name}/{node.id}@{wire.time(node.allocated)[:19]}Z"

    def record(self, node):
        return self.queries.explain(node.id)[0].node

    def decisions(self, node=None):
        return [d.kind for d in self.queries.decisions() if node is None or d.node == node.id]

    def incidents(self):
        return self.queries.incidents()

    def evidence(self, node):
        """Every text that has been saved of it."""
        bundles = (load_bundle(self.archive, name) for name in self.archive.names(""))
        return "\n".join(text for b in bundles if b.node == node.id for text in b.files.values())


def of_kind(events, kind):
    return [event for event in events if type_of(event) == kind]


def nodes(pool):
    return list(pool.nodes.values())


def works(seconds=100):
    return lambda *_: Ending(seconds)


@contextmanager
def environment_of(at):
    """Closes the SDK's clients afterwards, which a function leaves to the end of its process."""

    def closed_later(make):
        return lambda *arguments, **options: exits.enter_context(make(*arguments, **options))

    with (
        ExitStack() as exits,
        with_variables(at.environment),
        patch.object(azure.batch, "BatchClient", closed_later(azure.batch.BatchClient)),
        patch.object(credentials, "credential", closed_later(credentials.credential)),
    ):
        yield
