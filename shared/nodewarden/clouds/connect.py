"""Finds the driver for a scope, and the scope for a spec. No SDK is imported until then."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from nodewarden.clouds.driver import BadRequest, Driver, Spec
from nodewarden.core.launches.instances import Provider
from nodewarden.core.launches.scopes import checked_instance_name, checked_scope
from nodewarden.settings import Settings, SettingsError

Connect = Callable[[Provider, str], Driver]  # raises `SettingsError` if this machine cannot use the cloud

_EXTRAS = {"ec2": "aws", "azure": "azure", "gce": "gcp", "cyclecloud": "cyclecloud"}
_AZURE_ID = (
    r"(?i)/subscriptions/([^/]+)/resourceGroups/([^/]+)/providers/Microsoft\.Compute/virtualMachines/([^/]+)"
)


def connector(settings: Settings) -> Connect:
    @cache
    def connect(provider: Provider, scope: str) -> Driver:
        with _needing(provider):
            if provider == "ec2":
                from nodewarden.clouds import ec2

                return ec2.connect(scope)
            if provider == "azure":
                from nodewarden.clouds import azure

                return azure.connect(scope)
            if provider == "gce":
                from nodewarden.clouds import gce

                return gce.connect(scope)
            from nodewarden.clouds import cyclecloud

            return cyclecloud.connect(scope, settings)

    return connect


def place_of(provider: Provider, spec: Spec, scope: str | None) -> tuple[str, str]:
    """The scope and the name. What was not given is taken from the spec, or from the SDK's environment."""
    name, implied = spec.get("name"), ""
    if provider == "azure" and "id" in spec:
        if not (parts := re.fullmatch(_AZURE_ID, str(spec["id"]))):
            raise BadRequest("the spec's id is not that of a virtual machine")
        implied, name = f"{parts[1]}/{parts[2]}", name or parts[3]
        if (scope or implied).lower() != implied.lower() or str(name).lower() != parts[3].lower():
            raise BadRequest("the spec's id contradicts its name, or the scope")
    elif provider == "gce":
        implied = _gce_zone(spec)
    elif provider == "ec2" and not scope:
        with _needing(provider):
            from nodewarden.clouds import ec2

            implied = ec2.default_region()
    try:
        return checked_scope(provider, scope or implied), checked_instance_name(provider, name)
    except ValueError as error:
        raise BadRequest(str(error)) from None


def _gce_zone(spec: Spec) -> str:
    paths = f"zones/{str(spec['zone']).rpartition('/')[2]} {spec['zone']} " if "zone" in spec else ""
    paths += str(spec.get("machineType", ""))
    project, zone = (re.search(f"{kind}/([^/ ]+)", paths) for kind in ("projects", "zones"))
    return (
        f"{project[1] if project else os.environ.get('GOOGLE_CLOUD_PROJECT', '')}/{zone[1] if zone else ''}"
    )


@contextmanager
def _needing(provider: Provider) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise SettingsError(
            f"{provider} needs the {error.name} package: install nodewarden[{_EXTRAS[provider]}]"
        ) from error
