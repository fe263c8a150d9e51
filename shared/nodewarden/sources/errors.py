"""What is kept of a task's error text, and what that text hints at."""

from nodewarden.causes import catalogue
from nodewarden.core.text import clipped
from nodewarden.sources.redaction import redacted_tail

_READ_CHARACTERS = 4000
_KEPT_BYTES = 160


def summary(message: str) -> str:
    """Its last line, where most programs say what went wrong, without secrets or control characters."""
    text = redacted_tail(message, _READ_CHARACTERS)
    line = next((line for line in reversed(text.splitlines()) if line.strip()), "")
    return clipped("".join(c if c.isprintable() else " " for c in line).strip(), _KEPT_BYTES)


def points_at_node(message: str) -> bool:
    return catalogue.points_at_node(message[-_READ_CHARACTERS:])
