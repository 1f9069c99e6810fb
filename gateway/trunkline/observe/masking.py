"""Masks the credentials that can be told by their shape, in text bound for the audit file or the log.

The text may be JSON, so no pattern takes a quote or half of an escape. Each starts with fixed text, which
is quick to look for, and never looks at a character twice, so the search is linear.
"""

import re

# API keys, even cut short, and JWTs. A JWT is tried only at the start of a word.
_TOKENS = (
    re.compile(r"tlk_[0-9a-f]{16,}"),
    re.compile(
        r"eyJ(?:(?<![\w-]eyJ)|(?<=\\[nrt]eyJ)|(?<=%[0-9A-F]{2}eyJ))[\w-]++\.[\w-]++\.[\w-]*", re.ASCII
    ),
)
_USER_AND_PASSWORD = re.compile(r'(://|:\\/\\/)[^/?#"\\\s]+@')
# A URI's parameter, also where JSON has escaped its `&` or another URI holds it percent-encoded.
_PARAMETER = re.compile(r"(?:[?&#;]|\\u0026|%3[Ff]|%26)([\w.\[\]-]{1,64}+)(=|\\u003[dD]|%3[Dd])", re.ASCII)
_VALUE = re.compile(r"""(?:[^&#"'<>\\\s]++|\\/|\\u(?!0026)[0-9a-fA-F]{4})*+""")
_SECRET_NAME = re.compile(
    r"token|secret|passw|credential|signature|hmac|jwt|assertion|ticket|bearer|cookie|auth(?!or(?!iz))"
    r"|sess(?:ion)?(?:.?id)?$|key(?:.?id)?$|(?:^|[_.-])(?:sig|sas|pwd|pass|pat|otp|sid|code)$",
    re.I,
)
# Capitals, small letters and digits in one long run are how keys look, and words and commit ids do not.
_KEY_LIKE = re.compile(
    r"(?=[\w-]{0,40}[A-Z])(?=[\w-]{0,40}[a-z])(?=[\w-]{0,40}\d)[\w-]{0,12}[^\W_]{20}", re.ASCII
)


# A search keeps all other threads waiting, so a long text is taken in parts of about this length.
_PART = 2**18
# Where no quote ends a part, so much on either side of its end must be free of credentials.
_MARGIN = 2**14


def mask_credentials(text: str) -> str:
    parts, start, end = [], 0, _PART
    while end < len(text):
        if (quote := text.find('"', end, end + _PART)) >= 0:
            end = quote
        elif _mask(around := text[end - _MARGIN : end + _MARGIN]) != around:
            end += _PART
            continue
        parts.append(_mask(text[start:end]))
        start, end = end, end + _PART
    return "".join((*parts, _mask(text[start:])))


def _mask(text: str) -> str:
    for token in _TOKENS:
        # The first letters stay: they tell the kind, and the `t` may belong to a JSON escape.
        text = token.sub(lambda found: f"{found[0][:3]}***", text)
    if "@" in text:
        text = _USER_AND_PASSWORD.sub(r"\1***@", text)
    if "=" in text or "%3" in text or "\\u003" in text:
        text = _mask_parameters(text)
    return text


def _mask_parameters(text: str) -> str:
    pieces: list[str] = []
    copied = 0
    for parameter in _PARAMETER.finditer(text):
        start = parameter.end()
        if start > copied and (_SECRET_NAME.search(parameter[1]) or _KEY_LIKE.match(text, start)):
            value = _VALUE.match(text, start)
            if value and value.end() > start:
                pieces += text[copied:start], "***"
                copied = value.end()
    return "".join((*pieces, text[copied:]))
