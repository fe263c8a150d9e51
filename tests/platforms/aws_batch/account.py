"""An AWS account on loopback: moto's ECS and EC2, behind a layer that keeps the state that moto does not.

The layer adds versions, agents, health, paging, limits, the two filters, console output, Batch and
Systems Manager. A test changes the account directly. The product reaches it through the real boto3.
"""

import base64
import json
import re
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from urllib.parse import parse_qsl, urlencode
from uuid import uuid4

from emulators.installing import require_mark
from emulators.isolation import with_variables
from tests.platforms.aws_batch.queues import Queues, Refusal
from tests.scene import EPOCH

ACCOUNT, REGION = "123456789012", "us-east-1"
ECS_ARN = f"arn:aws:ecs:{REGION}:{ACCOUNT}"
TAG = "nodewarden-cluster"
CHANGES = ("UpdateContainerInstancesState", "TerminateInstances", "SendCommand", "SubmitJob")


@dataclass
class Machine:
    """An EC2 instance, and one container instance on it."""

    cluster: str
    ec2: object
    ecs: object = None
    version: int = 1
    registered_at: float = 0.0
    impaired: tuple = ()
    console: str = "Amazon Linux 2023\n"
    reachable: bool = True  # by Systems Manager
    protected: bool = False
    killed: list = field(default_factory=list)  # the tasks that its termination ended

    @property
    def instance(self):
        return self.ec2.id

    @property
    def node(self):
        return self.ecs.id if self.ecs else self.instance

    @property
    def pool(self):
        return f"ecs/{self.cluster}"

    @property
    def arn(self):
        return self.ecs.container_instance_arn

    @property
    def takes_work(self):
        return bool(self.ecs) and self.ecs.status == "ACTIVE" and self.ecs.agent_connected

    @property
    def is_terminated(self):
        return self.ec2.state == "terminated"

    def change(self, **fields):
        for name, value in fields.items():
            setattr(self.ecs, name, value)
        self.version += 1

    def add_tasks(self, count):
        self.change(running_tasks_count=self.ecs.running_tasks_count + count)


@cache
def _moto(service):
    from moto.backends import get_backend
    from moto.moto_server.werkzeug_app import create_backend_app

    return get_backend(service)[ACCOUNT][REGION], create_backend_app(service).test_client()


class Account:
    def __init__(self):
        self.now = EPOCH
        self.ecs, self.ec2 = _moto("ecs")[0], _moto("ec2")[0]
        for kept in (self.ecs.clusters, self.ecs.container_instances, self.ec2.reservations):
            kept.clear()
        self.machines, self.registered, self.environments, self.commands = {}, {}, {}, {}
        self.batch = Queues(lambda: self.now)
        self.jobs = self.batch.jobs
        self.caller, self.calls = "", []  # each call's caller, action, resource and condition keys
        self.before = self.after = lambda operation: None  # either may raise `Refusal`
        self.run_script = lambda script: f"output of {len(script)} characters"
        self.frozen = None  # descriptions that ECS goes on giving, as its reads are eventually consistent
        self.failing = {}  # reasons by node, for `failures`

    def counts(self):
        return Counter(action.partition(":")[2] for _, action, _, _ in self.calls)

    def cluster(self, name):
        self.ecs.create_cluster(name)
        self.ecs.container_instances.setdefault(name, {})
        return name

    def environment(self, name):
        cluster = self.cluster(f"AWSBatch-{name}-{uuid4()}")
        self.environments[name] = {
            "computeEnvironmentName": name,
            "ecsClusterArn": f"{ECS_ARN}:cluster/{cluster}",
            "type": "MANAGED",
            "status": "VALID",
        }
        return cluster

    def launch(self, cluster, tags=None, registers=True):
        tags = {TAG: cluster} if tags is None else tags
        options = {"instance_type": "m5.large", "is_instance_type_default": False, "region_name": REGION}
        [ec2] = self.ec2.run_instances("ami-12c6146b", 1, None, [], **options).instances
        ec2.add_tags(tags)
        ec2.launch_time = datetime.fromtimestamp(self.now, UTC).replace(tzinfo=None)
        machine = self.machines[ec2.id] = Machine(cluster, ec2)
        return self.register(machine) if registers else machine

    def register(self, machine, cluster=None):
        """One that has registered already does so anew, and its old container instance stays."""
        cluster = cluster or machine.cluster
        machine = Machine(cluster, machine.ec2) if machine.ecs or cluster != machine.cluster else machine
        machine.ecs = self.ecs.register_container_instance(cluster, machine.instance)
        machine.registered_at = self.now
        self.registered[machine.node] = machine
        return machine

    def deregister(self, machine):
        self.ecs.deregister_container_instance(machine.cluster, machine.node, force=True)
        del self.registered[machine.node]
        machine.change(status="INACTIVE", agent_connected=False)

    def terminate(self, machine):
        self.ec2.terminate_instances([machine.instance])
        self._after_termination(machine.instance)

    def _after_termination(self, instance):
        for each in [each for each in self.registered.values() if each.instance == instance]:
            self.machines[instance].killed += range(each.ecs.running_tasks_count)
            if each.ecs.agent_connected:  # or else it stays registered
                self.deregister(each)

    def answer(self, path, headers, body):
        service = re.search(r"/(\w+)/aws4_request", headers["Authorization"])[1]
        if service == "ec2":
            asked = dict(parse_qsl(body.decode()))
            operation = asked["Action"]
        else:
            asked = json.loads(body or "{}")
            operation = headers.get("X-Amz-Target", "").rpartition(".")[2] or _BATCH_PATHS[path]
        self._record(service, operation, asked)

        def forward(asked):
            data = urlencode(asked) if service == "ec2" else json.dumps(asked)
            kept = {name: headers[name] for name in headers if name.lower() != "content-length"}
            reply = _moto(service)[1].post("/", data=data, headers=kept)
            if reply.status_code != 200:
                raise Refusal(re.search(r'<Code>(.*?)<|"__type": *"(.*?)"', reply.text).expand(r"\1\2"))
            return reply.text if service == "ec2" else json.loads(reply.text)

        try:
            self.before(operation)
            of_queues = getattr(self.batch, operation, None)
            reply = of_queues(asked) if of_queues else getattr(self, f"_{operation}")(asked, forward)
            self.after(operation)
        except Refusal as refusal:
            xml = f"<Response><Errors><Error><Code>{refusal.code}</Code></Error></Errors></Response>"
            error = {"__type": refusal.code, "message": refusal.message}
            return refusal.status, xml if service == "ec2" else json.dumps(error)
        return 200, reply if service == "ec2" else json.dumps(reply)

    def _record(self, service, operation, asked):
        """With the resource and the condition keys that IAM would see."""
        if operation == "SubmitJob":
            self.calls += [(self.caller, *subject) for subject in self.batch.subjects(asked)]
            return
        subjects = [("*", {})]
        instance = asked.get("InstanceId.1") or asked.get("InstanceId") or asked.get("InstanceIds", [None])[0]
        if operation == "UpdateContainerInstancesState":
            arn = f"{ECS_ARN}:container-instance/{asked['cluster']}/{asked['containerInstances'][0]}"
            subjects = [(arn, {"ecs:cluster": f"{ECS_ARN}:cluster/{asked['cluster']}"})]
        elif instance in self.machines and operation != "GetCommandInvocation":
            tags = self.machines[instance].ec2.get_tags()
            keys = {f"aws:ResourceTag/{tag['key']}": tag["value"] for tag in tags}
            subjects = [(f"arn:aws:ec2:{REGION}:{ACCOUNT}:instance/{instance}", keys)]
        if operation == "SendCommand":
            subjects.append((f"arn:aws:ssm:{REGION}::document/{asked['DocumentName']}", {}))
        self.calls += [(self.caller, f"{service}:{operation}", *subject) for subject in subjects]

    def _ListClusters(self, asked, forward):
        return forward({})

    def _ListContainerInstances(self, asked, forward):
        if asked["cluster"] not in self.ecs.clusters:
            raise Refusal("ClusterNotFoundException")
        arns = forward({"cluster": asked["cluster"]})["containerInstanceArns"]
        if "filter" in asked and "nextToken" not in asked:  # ECS may give fewer than were asked for
            return {"containerInstanceArns": [], "nextToken": "-"}
        if "filter" in asked:
            instance = re.fullmatch(r"ec2InstanceId == (\S+)", asked["filter"])[1]
            arns = [arn for arn in arns if self.registered[arn.rpartition("/")[2]].instance == instance]
        arns, size = [arn for arn in arns if arn > asked.get("nextToken", "")], asked.get("maxResults", 100)
        if size > 100:
            raise Refusal("InvalidParameterException")
        return {"containerInstanceArns": arns[:size]} | ({"nextToken": arns[size - 1]} if arns[size:] else {})

    def _DescribeContainerInstances(self, asked, forward):
        if not 0 < len(asked["containerInstances"]) <= 100:
            raise Refusal("InvalidParameterException")
        reply = self._completed(forward(asked), "CONTAINER_INSTANCE_HEALTH" in asked.get("include", ()))
        if self.frozen is not None:
            found = reply["containerInstances"]
            found[:] = [self.frozen.setdefault(each["containerInstanceArn"], each) for each in found]
        return reply

    def _UpdateContainerInstancesState(self, asked, forward):
        [node] = asked["containerInstances"]
        if node in self.failing:
            return {"containerInstances": [], "failures": [{"arn": node, "reason": self.failing[node]}]}
        if (machine := self.registered.get(node)) and machine.ecs.status != asked["status"]:
            machine.version += 1
        return self._completed(forward(asked), with_health=False)

    def _completed(self, reply, with_health):
        for each in reply["containerInstances"]:
            machine = self.registered[each["containerInstanceArn"].rpartition("/")[2]]
            each |= {"version": machine.version, "registeredAt": machine.registered_at}
            # moto leaves their names out of an update's reply.
            each["attributes"] = [{"name": k, "value": v} for k, v in machine.ecs.attributes.items()]
            if with_health:
                details = [{"type": check, "status": "IMPAIRED"} for check in machine.impaired]
                each["healthStatus"] = {"overallStatus": "IMPAIRED" if details else "OK", "details": details}
        return reply

    def _DescribeInstances(self, asked, forward):
        if asked["Filter.1.Name"] != "launch-time":
            return forward(asked)
        hours = [asked.pop(name) for name in list(asked) if name.startswith("Filter.1.Value")]
        ids = [
            name
            for name, machine in sorted(self.machines.items())
            if name > asked.get("NextToken", "")
            and any(fnmatchcase(machine.ec2.launch_time.isoformat(), hour) for hour in hours)
        ]
        size, _ = int(asked.pop("MaxResults")), asked.pop("NextToken", None)
        page = {f"Filter.1.Value.{n}": name for n, name in enumerate(ids[:size] or ["i-0"], 1)}
        reply = forward(asked | page | {"Filter.1.Name": "instance-id"})
        token = f"<nextToken>{ids[size - 1]}</nextToken>" if ids[size:] else ""
        return reply.replace("</DescribeInstancesResponse>", f"{token}</DescribeInstancesResponse>")

    def _TerminateInstances(self, asked, forward):
        assert "InstanceId.2" not in asked
        if self.machines[asked["InstanceId.1"]].protected:
            raise Refusal("OperationNotPermitted")
        reply = forward(asked)
        self._after_termination(asked["InstanceId.1"])
        return reply

    def _GetConsoleOutput(self, asked, forward):
        machine = self.machines.get(asked["InstanceId"])
        if machine is None:
            raise Refusal("InvalidInstanceID.NotFound")
        output = base64.b64encode(machine.console.encode()).decode()
        return f"<GetConsoleOutputResponse><output>{output}</output></GetConsoleOutputResponse>"

    def _SendCommand(self, asked, forward):
        machine, [script] = self.machines[asked["InstanceIds"][0]], asked["Parameters"]["commands"]
        if not machine.reachable:
            raise Refusal("InvalidInstanceId")
        if len(json.dumps(asked["Parameters"])) > 64_000:
            raise Refusal("MaxDocumentSizeExceeded")
        self.commands[name := str(uuid4())] = machine, script, self.now
        return {"Command": {"CommandId": name}}

    def _GetCommandInvocation(self, asked, forward):
        machine, script, sent_at = self.commands[asked["CommandId"]]
        if self.now == sent_at:
            raise Refusal("InvocationDoesNotExist")
        if machine.is_terminated or not machine.reachable:
            return {"Status": "InProgress", "ResponseCode": -1}
        return {"Status": "Success", "StandardOutputContent": self.run_script(script)[:24_000]}

    def _DescribeComputeEnvironments(self, asked, forward):
        return {"computeEnvironments": list(self.environments.values())}


_BATCH_CALLS = (
    "DescribeComputeEnvironments DescribeJobDefinitions DescribeJobQueues DescribeJobs ListJobs SubmitJob"
)
_BATCH_PATHS = {f"/v1/{operation.lower()}": operation for operation in _BATCH_CALLS.split()}


@contextmanager
def running_account():
    require_mark("moto")
    account, lock = Account(), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            with lock:
                status, text = account.answer(self.path, self.headers, body)
            if status is None:
                return
            self.send_response(status)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        endpoints = {f"AWS_ENDPOINT_URL_{service}": url for service in ("ECS", "EC2", "BATCH", "SSM")}
        try:
            with with_variables(endpoints):
                yield account
        finally:
            server.shutdown()


@contextmanager
def refusing(account, *operations, code="AccessDeniedException", status=400, after=False):
    """With `after`, the call takes effect and then fails, as when its reply is lost.

    With no `status`, the connection closes without a reply.
    """

    def refuse(operation):
        if operation in operations:
            raise Refusal(code, status=status)

    with patch.object(account, "after" if after else "before", refuse):
        yield
