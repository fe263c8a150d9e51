"""The module and its examples, under the real Terraform and provider. No cloud is called."""

import json
import os
import re

import pytest

from tests import manual
from tests.azure.plans import run_test, terraform
from tests.peers.installing import ROOT

pytestmark = pytest.mark.xdist_group("azure-terraform")


def test_the_module_is_formatted():
    terraform().run("azure", "fmt", "-check", "-diff", ".", "tests", "examples/plain", "examples/private")


@pytest.mark.parametrize("module", ["azure", "azure/examples/plain", "azure/examples/private"])
def test_it_is_valid_and_clean_before_any_zip_is_built(module):
    terraform().init(module)
    assert "Warning" not in terraform().run(module, "validate", "-no-color")
    terraform().run(module, "--no-color", program="tflint")


def test_the_manuals_commands_lead_to_a_first_event(stack):
    tool = terraform()
    clone, example = tool.infra.parent, tool.infra / "azure/examples/plain"
    (clone / ".venv").symlink_to(ROOT / ".venv")
    variables = tool.environment | stack.environment()
    variables |= {"PATH": f"{tool.home / 'bin'}:{os.environ['PATH']}"}
    variables |= {"TF_CLI_ARGS_init": f"-plugin-dir={tool.home / 'plugins'}"}
    manual.run(manual.command("azure", "plain init"), clone, variables)

    # The apply is only planned, with its own options. The emulators' settings stand in for its outputs.
    program, folder, _, *options = manual.unrunnable("azure", "plain apply")
    assert (program, clone / folder.removeprefix("-chdir=")) == ("terraform", example)
    outputs = {
        name: {"value": stack.settings, "type": "string"} for name in planned_outputs(example, options)
    }
    (example / "terraform.tfstate").write_text(json.dumps({"version": 4, "outputs": outputs}))

    manual.run(manual.command("azure", "output -raw settings"), clone, variables)
    manual.run(manual.command("azure", "nodewarden send"), clone, variables)
    stack.pump()
    assert "hpc" in manual.run(manual.command("azure", "nodewarden status"), clone, variables).stdout


def planned_outputs(example, options):
    zip_built = terraform().infra.parent / "dist/azure.zip"
    zip_built.parent.mkdir()
    zip_built.touch()
    (example / "apply.tftest.hcl").write_text(
        'mock_provider "azurerm" {\n  source = "../../tests/mocks"\n}\n\nrun "apply" {\n  command = plan\n}\n'
    )
    try:
        messages = terraform().run(example, "test", "-json", "-verbose", *options).splitlines()
    finally:
        zip_built.unlink()
    [planned] = [each["test_plan"] for each in map(json.loads, messages) if each["type"] == "test_plan"]
    return list(planned["output_changes"])


def test_its_own_tests_pass():
    assert re.search(r"[1-9]\d* passed, 0 failed", terraform().run("azure", "test", "-no-color"))


def test_roles_come_before_the_code_and_the_code_before_its_subscriptions():
    edges = re.findall(r'"(\S+)" -> "(\S+)"', terraform().run("azure", "graph"))

    def before(name):
        earlier = {target for source, target in edges if source == name}
        return earlier.union(*map(before, earlier))

    roles = {
        f"azurerm_role_assignment.{name}"
        for name in ("host", "granted", "secrets", "batch_log", "event_grid")
    }
    assert roles <= before("terraform_data.code")
    for kind in ("eventgrid_event_subscription", "eventgrid_system_topic_event_subscription"):
        assert "terraform_data.code" in before(f"azurerm_{kind}.this")


@pytest.mark.parametrize("destroy_data", [False, True])
def test_destroying_keeps_the_data_unless_told_otherwise(destroy_data):
    targets = "terraform_data.keeps_data, azurerm_storage_queue.this"
    text = 'mock_provider "azurerm" {\n  source = "./tests/mocks"\n}\n'
    text += f'run "storage" {{\n  plan_options {{\n    target = [{targets}]\n  }}\n}}\n'
    messages = run_test(text, status=0 if destroy_data else 1, destroy_data=destroy_data)
    left = {
        resource["instance"].partition("[")[0]
        for message in messages
        for resource in message.get("test_cleanup", {}).get("failed_resources", ())
    }
    data = "storage_account.data", "storage_container.data", "storage_management_policy.data"
    kept = {f"azurerm_{name}" for name in (*data, "resource_group_template_deployment.table")}
    assert {name for name in left if name.startswith("azurerm_")} == (set() if destroy_data else kept)
