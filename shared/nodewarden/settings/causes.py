"""The `[[causes]]` table."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from nodewarden.core.phrases import parts_of
from nodewarden.settings.table import Table, Text

Fault = Literal["node", "workload", "fleet", "capacity", "ambiguous"]


def _findable(phrase: str) -> str:
    parts_of(phrase)
    return phrase


Phrase = Annotated[str, AfterValidator(_findable)]


class CauseSettings(Table):
    cause: Text
    fault: Fault
    phrases: Annotated[list[Phrase], Field(min_length=1)]
    unless: list[Phrase] = []
    next_step: str = ""
