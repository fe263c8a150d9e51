"""The `[azure_batch]` table."""

import re
from typing import Annotated

from pydantic import Field, field_validator

from nodewarden.settings.table import Positive, Table, Text


class AzureBatchSettings(Table):
    accounts: Annotated[dict[str, str], Field(min_length=1)]  # each account's endpoint, by its name
    watch: list[Text] = ["*"]
    managed_jobs: list[Text] = []
    boot_minutes: Positive = 60
    unusable_minutes: Positive = 35
    pause_autoscale: bool = False

    @field_validator("accounts")
    @classmethod
    def _are_accounts(cls, accounts: dict[str, str]) -> dict[str, str]:
        for name, endpoint in accounts.items():
            if not re.fullmatch(r"[a-z0-9]{3,24}", name):
                raise ValueError(f"{name!r} is not a Batch account's name: 3 to 24 small letters and digits")
            if not re.fullmatch(r"https://[\w.:-]+/?", endpoint):
                raise ValueError(
                    f"{name} needs an endpoint such as https://{name}.westeurope.batch.azure.com"
                )
        return {name: endpoint.rstrip("/") for name, endpoint in accounts.items()}
