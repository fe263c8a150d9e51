"""What infra/aws would create, from a real `terraform plan` against moto."""

import json
from hashlib import sha256
from os import environ
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from nodewarden.core.policy import MODES
from tests.peers.installing import PEERS, ROOT
from tests.peers.terraform import Terraform

NAME = "nw-00000000"
_INPUTS = {"name": NAME, "agent_pools": ["hpc", "other"], "package": "../aws/tests/stand-in.zip"}


def provider():
    # S3 Control puts the account in front of the endpoint's host. With a proxy, that is never looked up.
    proxies = dict.fromkeys(("http_proxy", "https_proxy"), environ["AWS_ENDPOINT_URL"])
    return {"aws": {"skip_metadata_api_check": "true", "s3_use_path_style": True, **proxies}}


class Plan:
    def __init__(self, resources):
        self._resources = resources

    def all(self, kind, name=None):
        """The attributes of each such resource, by its `for_each` key, or else by its name."""
        return {
            resource.get("index", resource["name"]): resource["values"]
            for resource in self._resources
            if resource["type"] == kind and name in (None, resource["name"])
        }

    @property
    def settings(self):
        return self.all("aws_lambda_function")["act"]["environment"][0]["variables"]["NODEWARDEN_SETTINGS"]

    @property
    def rules(self):
        """Each rule's bus, pattern and function."""
        return {
            name: (rule["event_bus_name"], json.loads(rule["event_pattern"]), rule["description"].split()[-2])
            for name, rule in self.all("aws_cloudwatch_event_rule").items()
        }

    def statements(self, who):
        """`who` is a function, "operator", or the pool of an agent."""
        policies = self.all("aws_iam_role_policy", "function") | self.all("aws_iam_policy")
        return json.loads(policies[who]["policy"])["Statement"]


def planned(mode, **inputs):
    """Needs the `moto` fixture. All modes are planned at once, and kept until the module changes."""
    inputs = _INPUTS | inputs
    sources = [path.read_text() for path in sorted((ROOT / "infra/aws").glob("*.tf"))]
    path = PEERS / "aws-plans" / f"{sha256(repr([sources, inputs]).encode()).hexdigest()}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            path.write_text(json.dumps(_plan(inputs)))
    return Plan(json.loads(path.read_text())[f"module.{mode}"])


def _plan(inputs):
    with TemporaryDirectory() as folder:
        terraform = Terraform(Path(folder))
        modules = {mode: {"source": "../aws", "mode": mode, **inputs} for mode in MODES}
        (terraform.infra / "root").mkdir()
        (terraform.infra / "root/main.tf.json").write_text(
            json.dumps({"provider": provider(), "module": modules})
        )
        terraform.init("root")
        terraform.run("root", "plan", "-input=false", "-no-color", "-out=plan")
        plan = json.loads(terraform.run("root", "show", "-json", "plan"))
    return {m["address"]: m["resources"] for m in plan["planned_values"]["root_module"]["child_modules"]}
