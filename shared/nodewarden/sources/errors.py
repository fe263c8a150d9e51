"""What is kept of a task's error text, and what that text hints at."""

import re

from nodewarden.core.text import clipped

_READ_CHARACTERS = 4000
_KEPT_BYTES = 160

_SECRETS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|$)", "[redacted]"),
        (r"(://[^/\s:@]{0,100}:)[^/\s@]+@", r"\1[redacted]@"),
        (r"(?i)\b(bearer|basic) +[\w.~+/=-]{8,}", r"\1 [redacted]"),
        (
            r"""(?i)((?:passw(?:or)?d|pwd|secret|token|key|credentials?|signature|\bsig)["']? *[=:] *)"""
            r"""(?:"[^"]*"|'[^']*'|[^\s&;,]+)""",
            r"\1[redacted]",
        ),
        (r"(?i)(--(?:password|token|secret|api-key) +)\S+", r"\1[redacted]"),
        (
            r"\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|gh[pousr]_\w{20,}|xox[a-z]-[\w-]{10,}|eyJ[\w.-]{20,})",
            "[redacted]",
        ),
    )
]

_NODE_FAULTS = re.compile(
    r"uncorrectable ECC|ECC_UNCORRECTABLE|fallen off the bus|RmInitAdapter failed|Input/output error"
    r"|No space left on device|Transport endpoint is not connected|Cannot connect to the Docker daemon",
    re.IGNORECASE,
)


def summary(message: str) -> str:
    """Its last line, where most programs say what went wrong, without secrets or control characters."""
    text = message[-_READ_CHARACTERS:]
    for pattern, replacement in _SECRETS:
        text = pattern.sub(replacement, text)
    line = next((line for line in reversed(text.splitlines()) if line.strip()), "")
    return clipped("".join(c if c.isprintable() else " " for c in line).strip(), _KEPT_BYTES)


def points_at_node(message: str) -> bool:
    return _NODE_FAULTS.search(message[-_READ_CHARACTERS:]) is not None
