"""The `[slurm]` table."""

import re
from typing import Literal

from pydantic import field_validator

from nodewarden.settings.table import Table


class WorkloadRule(Table):
    """Recognises a workload by its job name."""

    name: str
    managed: bool = False

    @field_validator("name")
    @classmethod
    def _has_a_workload_group(cls, pattern: str) -> str:
        try:
            groups = re.compile(pattern).groupindex
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from error
        if "workload" not in groups:
            raise ValueError("needs a group named workload, as in (?P<workload>...)")
        return pattern


class SlurmSettings(Table):
    owner: Literal["user", "account"] = "user"
    workloads: list[WorkloadRule] = []
