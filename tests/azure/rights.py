"""Checks calls against the custom roles in a Terraform plan.

    assert Rights(plan(mode="repair")).missing(needs_of(stack)) == []

Built-in roles are not counted: they are for Azure's own services, and the code must not lean on them.
"""

import tomllib
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.azure.plans import PRINCIPALS, SUBSCRIPTION, plan

_PROVIDERS = f"{SUBSCRIPTION}/resourceGroups/nodewarden/providers"
_ACCOUNT = f"{_PROVIDERS}/Microsoft.Storage/storageAccounts/data"

# For each service: where its resources are, what is in them, and the right that each method needs.
_STORAGE = {
    "table": (
        "tables",
        "entities",
        {"GET": "read", "POST": "add/action", "PUT": "update/action", "DELETE": "delete"},
    ),
    "queue": (
        "queues",
        "messages",
        {"GET": "process/action", "POST": "add/action", "PUT": "write", "DELETE": "process/action"},
    ),
    "blob": ("containers", "blobs", {"GET": "read", "HEAD": "read", "PUT": "write", "DELETE": "delete"}),
}


class Need(NamedTuple):
    who: str  # functions, agent, operator or publisher
    action: str
    scope: str  # the resource's id
    is_data: bool = False


class Rights:
    def __init__(self, planned):
        roles = {role["role_definition_resource_id"]: role for role in planned.all("role_definition")}
        who = {principal: name for name, principal in PRINCIPALS.items()}
        self.granted = [
            Need(who[assignment["principal_id"]], action, assignment["scope"], kind == "data_actions")
            for assignment in planned.all("role_assignment")
            if assignment.get("role_definition_id") in roles and assignment["principal_id"] in who
            for permissions in roles[assignment["role_definition_id"]]["permissions"]
            for kind in ("actions", "data_actions")
            for action in permissions[kind] or ()
        ]

    def allows(self, need):
        return any(_covers(grant, need) for grant in self.granted)

    def missing(self, needs):
        return sorted({need for need in needs if not self.allows(need)})

    def unused(self, needs):
        return sorted(grant for grant in self.granted if not any(_covers(grant, need) for need in needs))


def needs_of(stack):
    """What the calls to a stack's storage and topic needed. Its first agent is taken to be the plan's."""
    planned = tomllib.loads(plan().outputs["settings"])["azure"]["agent_queues"]
    renamed = dict(zip(stack.agent_queues.values(), planned.values(), strict=False))
    return {_need(call, renamed) for call in stack.calls}


def _need(call, renamed):
    if call.service == "topic":
        topic = f"{_PROVIDERS}/Microsoft.EventGrid/topics/cloudevents"
        return Need(call.who, "Microsoft.EventGrid/events/send/action", topic, True)
    kind, contents, rights = _STORAGE[call.service]
    url = urlsplit(call.target)
    name, _, rest = url.path.split("/", 2)[2].replace("(", "/", 1).partition("/")
    is_about_contents = name != "Tables" if call.service == "table" else rest or "comp=list" in url.query
    assert is_about_contents, f"the right that {call} needs is not known"
    path = f"{call.service}Services"
    action = f"Microsoft.Storage/storageAccounts/{path}/{kind}/{contents}/{rights[call.method]}"
    return Need(call.who, action, f"{_ACCOUNT}/{path}/default/{kind}/{renamed.get(name, name)}", True)


def _covers(grant, need):
    return (
        (grant.who, grant.is_data) == (need.who, need.is_data)
        and fnmatchcase(need.action.lower(), grant.action.lower())
        and f"{need.scope.lower()}/".startswith(f"{grant.scope.lower()}/")
    )
