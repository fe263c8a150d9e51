"""Takes secrets out of text. This file is also part of the gate, so it keeps to Python 3.6.

The text comes from users. To keep the time linear in its length, every pattern starts at a fixed word,
and a repeat either has a bound or is the pattern's last part, which never has to be given back.
"""

import re

_HIDDEN = "[redacted]"

_SECRET_WORD = (
    r"(?:passw(?:or)?d|passphrase|(?<![a-z])pass|(?<=pg)pass|pwd|secret|token|key|credentials?|signature"
    r"|(?<![a-z])(?:sig|sas|auth))"
)
_VALUE = r"""(?:\\"[^"\n]{0,4096}"|"(?:[^"\\\n]|\\.){0,4096}"|'[^'\n]{0,4096}'|[^\s&;,]+)"""

# The first group of each stays, and the rest of the match goes.
_SECRETS = [
    re.compile(pattern)
    for pattern in (
        r"(?s)()-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----.*?(?:-----END [A-Z ]{0,50}-----|\Z)",
        r"(://[^/\s:@]{0,100}:)[^/\s]{1,1000}(?=@)",
        r"(://)[\w-]{20,200}(?=@)",
        r"(?i)((?:authorization|cookie)[\"']?: {0,8})[^\r\n]+",
        r"(?i)\b((?:bearer|basic) {1,8})(?![a-z]{1,20}(?![\w~+/=-]|\.\w))[\w.~+/=-]{8,}",
        r"(?i)(" + _SECRET_WORD + r"""\\?["']? {0,8}(?:=(?!=)|:(?!:)) {0,8})(?!\[redacted\])""" + _VALUE,
        r"(?i)((?:sig|signature|token|credential)(?:%3D|\\u003d))[^\s&\"']+",
        r"(?i)((?:--[a-z-]{0,30}(?:password|token|secret|key)|secret_access_key|session_token) {1,8})(?!-)"
        + _VALUE,
        r"""((?: -u| --user)[ =]["']?[^\s:]{1,100}:)(?!\d{1,10}\s)\S+""",
        r"((?:sshpass|login)(?: [^\n]{0,100}?)? -p {0,8})" + _VALUE,
        r"(mysql[a-z]{0,10}(?: [^\n]{0,100}?)? -p)\S+",
        r"(login \S{1,100} password )\S+",
        r"(?i)(<(?:\w{0,30}(?:password|secret|token))>)[^<\s]+",
        r"(hooks\.slack\.com/services/|/t/(?=[a-z]{2}-[0-9a-f]{8}-))[\w-]+(?:/\w+/\w{20,})?",
        r"()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|(?:gh[pousr]|github_pat|hf|npm)_[A-Za-z0-9]{20}\w*"
        r"|(?:xox[a-z]-|glpat-|ya29\.)[\w.-]{10,}|(?:sk-|pypi-Ag|AIza)[\w-]{30,}|eyJ[\w.=-]{20,})",
        r"()(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{86}==",  # an Azure storage or Batch account key
    )
]
_KEY_END = re.compile(r"-----END [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----")

_LEAD_IN = 8192  # longer than any one secret


def redact(text: str) -> str:
    for pattern in _SECRETS:
        text = pattern.sub(r"\1" + _HIDDEN, text)
    # An end that is still there belongs to a key whose beginning was cut off.
    *before_ends, rest = _KEY_END.split(text)
    return "".join(part[:-_LEAD_IN] + _HIDDEN for part in before_ends) + rest


def redacted_tail(text: str, characters: int) -> str:
    """Redacts before it cuts, as a secret is known by what stands in front of it."""
    start = max(0, len(text) - characters - _LEAD_IN)
    kept = redact(text[start:])
    if start and len(kept) < characters + _LEAD_IN // 2:  # it shrank, so the first cut may show
        kept = kept.partition("\n")[2] or kept.partition(" ")[2]
    return kept[-characters:]
