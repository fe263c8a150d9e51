"""Where an instance is made, and under what name. Both end up in URLs, so both are checked."""

import re

from nodewarden.core.launches.instances import Provider

_SCOPES: dict[Provider, tuple[str, str]] = {
    "ec2": (r"[a-z][a-z0-9-]{1,30}[a-z0-9]", "a region, such as eu-west-1"),
    "azure": (r"[\w-]{1,64}/[\w.()-]{0,89}[\w()-]", "SUBSCRIPTION/RESOURCE-GROUP"),
    "gce": (r"[a-z0-9][a-z0-9.:-]{0,99}/[a-z][a-z0-9-]{1,40}", "PROJECT/ZONE"),
    "cyclecloud": (r"\w[\w .@:-]{0,99}", "a cluster's name"),
}
_NAMES: dict[Provider, tuple[str, str]] = {
    "azure": (r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,62}[A-Za-z0-9_])?", "letters, digits and dashes, at most 64"),
    "gce": (r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", "lower-case letters, digits and dashes, at most 63"),
}


def checked_scope(provider: Provider, scope: str) -> str:
    pattern, form = _SCOPES[provider]
    if not re.fullmatch(pattern, scope):
        raise ValueError(f"the scope on {provider} must be {form}")
    return scope.lower() if provider == "azure" else scope


def checked_instance_name(provider: Provider, name: object) -> str:
    """Empty in a cloud where a name identifies nothing."""
    if provider not in _NAMES:
        return ""
    pattern, form = _NAMES[provider]
    if not (isinstance(name, str) and re.fullmatch(pattern, name)):
        raise ValueError(f"an instance on {provider} needs a name of {form}")
    return name
