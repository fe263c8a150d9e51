"""The `[azure]` table, which Terraform writes."""

from typing import Annotated

from pydantic import AfterValidator, Field

from nodewarden.settings.table import Table


def _checked_address(address: str) -> str:
    if not address.startswith("https://") or not address.removeprefix("https://").strip("/"):
        raise ValueError("must be an address that begins with https://")
    if "?" in address:
        raise ValueError("must hold no query or key: nodewarden signs in with an identity")
    return address.rstrip("/")


_Address = Annotated[str, AfterValidator(_checked_address)]
_QueueName = Annotated[str, Field(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$", min_length=3, max_length=63)]


class AzureSettings(Table):
    # The three endpoints of the storage account.
    tables: _Address
    queues: _Address
    blobs: _Address
    topic: _Address
    agent_queues: dict[str, _QueueName] = {}  # by pool
