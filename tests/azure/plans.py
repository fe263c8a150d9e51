"""What Terraform would create, from a real plan of the module with the provider's answers mocked."""

import atexit
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

from tests.peers.terraform import Terraform

SUBSCRIPTION = "/subscriptions/00000000-0000-0000-0000-000000000000"
PRINCIPALS = {
    who: f"00000000-0000-0000-0000-{number:012}"
    for number, who in enumerate(("functions", "agent", "operator", "publisher"), 1)
}

MOCKED = 'mock_provider "azurerm" {\n  source = "./tests/mocks"\n  override_during = plan\n}\n'

_USUAL = {
    "resource_group": {"name": "nodewarden", "location": "eastus"},
    "package": "tests/mocks/empty.zip",
    "agents": {"hpc": PRINCIPALS["agent"]},
    "operators": {"operator": PRINCIPALS["operator"]},
    "publishers": {"publisher": PRINCIPALS["publisher"]},
}


class Plan:
    def __init__(self, planned):
        self._changes = planned["resource_changes"]
        self.outputs = {name: change["after"] for name, change in planned["output_changes"].items()}

    def all(self, kind):
        """The attributes of every resource of a type, such as `storage_queue`."""
        return [change["change"]["after"] for change in self._changes if change["type"] == f"azurerm_{kind}"]

    @property
    def app_settings(self):
        return self.all("function_app_flex_consumption")[0]["app_settings"]


@cache
def terraform():
    folder = Path(tempfile.mkdtemp(prefix="terraform-"))
    atexit.register(shutil.rmtree, folder)
    tool = Terraform(folder)
    tool.init("azure")
    return tool


def run_test(text, *options, status=0, **variables):
    """Runs `text` as a test file, and returns Terraform's messages."""
    folder = terraform().infra / "azure/generated"
    folder.mkdir(exist_ok=True)
    (folder / "one.tftest.hcl").write_text(text)
    (folder / "inputs.json").write_text(json.dumps(_USUAL | variables))
    options = "-json", "-test-directory=generated", "-var-file=generated/inputs.json", *options
    return [
        json.loads(line) for line in terraform().run("azure", "test", *options, status=status).splitlines()
    ]


def plan(**variables):
    """By default with an agent for the pool hpc, an operator and a publisher."""
    return _plan(json.dumps({"mode": "observe"} | variables, sort_keys=True))


@cache
def _plan(variables):
    messages = run_test(MOCKED + 'run "one" {\n  command = plan\n}\n', "-verbose", **json.loads(variables))
    return Plan(next(message["test_plan"] for message in messages if message["type"] == "test_plan"))
