import os

import pytest
from hypothesis import HealthCheck, settings

from tests.peers.installing import MISSING
from tests.peers.moto import running_moto

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# No test may find real credentials or ask a metadata address for any.
# An endpoint that a test forgets to set is dead.
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "ARM_", "GOOGLE_"))]:
    del os.environ[name]
os.environ |= {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    "NO_GCE_CHECK": "true",
}


@pytest.fixture(scope="session")
def moto_url():
    """One server for all of a process's tests, so give what you create a name of its own."""
    with running_moto() as url:
        yield url


@pytest.fixture
def moto(moto_url, monkeypatch):
    """Points the SDK's environment at moto, here and in child processes."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    return moto_url


def pytest_terminal_summary(terminalreporter):
    reasons = [str(report.longrepr[-1]) for report in terminalreporter.stats.get("skipped", [])]
    if missing := [reason for reason in reasons if MISSING in reason]:
        terminalreporter.section(f"{len(missing)} TESTS DID NOT RUN", sep="!", red=True, bold=True)
        for reason in sorted(set(missing)):
            terminalreporter.line(reason, red=True)
