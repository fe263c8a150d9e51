"""Takes secrets out of text. This file is also part of the gate, so it keeps to Python 3.6.

The text comes from users. To keep the time linear in its length, every pattern starts at a fixed word,
and a repeat either has a bound or is the pattern's last part, which never has to be given back.
"""

import re

_HIDDEN = "[redacted]"
_LEAD_IN = 8192  # longer than any one secret

_SECRET_WORD = (
    r"(?:(?:passw(?:or)?d|secret)(?:_\w{1,20})?|passphrase|(?:_|pg|ssh)pass|pwd(?!=/)|token|credentials?"
    r'|key(?!(?-i:(?<="Key)"))(?:\d|[_-]?data)?|signature|(?<![a-z])(?:sig|sas|auth))'  # "Key" names a tag
)
_ASSIGNMENT = r"""\\?["']? {0,8}(?:=>|=(?![=>])|:(?!:))[ \t]{0,8}"""
# In "munge.key: No such file or directory" the complaint is not the key.
_COMPLAINT = r"(?:No such file|Permission denied|(?:command )?not found)"
_VALUE = r"""(?!\[redacted\])(?:\\"[^"\n]*"?|b?"(?:\\.|[^"\n])*"?|b?'[^'\n]*'?|[^\s&;][^\s&]*)"""

# A pattern is tried only on text that has one of its words, in lower case: most text has none, and looking
# for a word is far quicker. Its first group stays, and the rest of the match goes.
_SECRETS = (
    ("private", r"(?s)()-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*?(?:-----END [A-Z ]{0,50}-----|\Z)"),
    ("@", r"(://[^/\s:@]{0,100}:)(?:[^/\s]{1,4000}|(?!\d{1,5}/)[^\s:@]{1,100})(?=@)"),
    ("@", r"(://)[\w-]{20,200}(?=@(?![\w-]{1,63}\.(?:dfs|blob)\.))"),  # a token as the user, not a container
    ("authorization cookie", r"""(?i)((?:authorization|cookie)["']?: {0,8})(?! |\[redacted\])[^\r\n]+"""),
    (
        "bearer basic",
        r"(?i)\b((?:bearer|basic) {1,8})(?!(?-i:[A-Z]?[a-z]{1,20})\.?(?![\w.~+/=-]))[\w.~+/=-]{8,}",
    ),
    (
        "pass pwd secret token credential key sig sas auth",
        f"(?i)({_SECRET_WORD}{_ASSIGNMENT})(?!{_COMPLAINT}){_VALUE}",
    ),
    ("%3d", r"""(?i)((?:sig|signature|token|credential)%3D)(?!\[redacted\])[^\s&"']+"""),
    ("--", r"(--(?:[a-z]{1,20}-){0,3}(?:password|token|secret|key)[ \t]{1,8})(?!-)" + _VALUE),
    ("_key _token", r"(?i)((?:secret_access_key|session_token)[ \t]{1,8})(?![=:])" + _VALUE),
    ("-u", r"""((?: -u ?| --user[ =])["']?[^\s:]{1,100}:)(?!\d{1,10}\s|\[redacted\])\S+"""),
    ("-p", r"((?:sshpass|\blogin)(?: [^\n]{0,100}?)? -p {0,8})" + _VALUE),
    ("mysql", r"(mysql[a-z]{0,10}(?: [^\n]{0,100}?)? -p)" + _VALUE),
    ("password", r"(login \S{1,100} password )" + _VALUE),
    ("</", r"(?i)(<\w{0,30}(?:password|secret|token)>)[^<\s]+"),
    ("slack", r"(hooks\.slack\.com/services/)[\w/]+"),
    ("/t/", r"(/t/)[a-z]{2}-[0-9a-f]{8}-[\w-]+"),  # a conda channel's token
    ("akia asia", r"()\b(?:AKIA|ASIA)[A-Z0-9]{16}"),
    ("gh github_pat_ hf_ npm_", r"()\b(?:gh[pousr]|github_pat|hf|npm)_[A-Za-z0-9]{20}\w*"),
    ("xox glpat- ya29.", r"()\b(?:xox[a-z]-|glpat-|ya29\.)[\w.-]{10,}"),
    ("sk- pypi- aiza", r"()\b(?:sk-|pypi-Ag|AIza)[\w-]{30,}"),
    ("eyj", r"()\beyJ[\w.=-]{20,}"),
    ("==", r"()(?<![A-Za-z0-9+/-])[A-Za-z0-9+/]{86}=="),  # an Azure storage or Batch account key
)
_PATTERNS_BY_WORD = [(word, pattern) for words, pattern in _SECRETS for word in words.split()]
_KEY_END = r"-----END [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"


def redact(text: str) -> str:
    lower = text.lower()
    for pattern in dict.fromkeys([pattern for word, pattern in _PATTERNS_BY_WORD if word in lower]):
        text = re.sub(pattern, r"\1" + _HIDDEN, text)
    if "PRIVATE KEY" not in text:
        return text
    # An end that is still there belongs to a key whose beginning was cut off.
    *before_ends, rest = re.split(_KEY_END, text)
    return "".join(part[:-_LEAD_IN] + _HIDDEN for part in before_ends) + rest


def redacted_tail(text: str, characters: int) -> str:
    """Redacts before it cuts, as a secret is known by what stands in front of it."""
    start = max(0, len(text) - characters - _LEAD_IN)
    kept = redact(text[start:])
    if start and len(kept) < characters + _LEAD_IN // 2:  # it shrank, so the first cut may show
        kept = kept.partition("\n")[2] or kept.partition(" ")[2]
    return kept[-characters:]
