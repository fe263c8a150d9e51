"""The `[aws]` table, which Terraform writes."""

from typing import Annotated

from pydantic import Field

from nodewarden.settings.table import Table, Text

_QueueUrl = Annotated[str, Field(pattern=r"^https?://")]


class AwsSettings(Table):
    region: Annotated[str, Field(pattern=r"^[a-z]+(-[a-z0-9]+)+$")]
    table: Text
    bus: Text
    bucket: Text
    work_queue: _QueueUrl
    dead_letter_queue: _QueueUrl
    agent_queues: dict[str, _QueueUrl] = {}  # by pool
