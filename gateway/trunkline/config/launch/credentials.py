"""Tells which of a server's settings are credentials, to be blanked in what its callers get.

This is narrower than the rule for logs in `redaction.py`. A blanked word costs a log nothing, but corrupts
a result. So a value counts only by a name that means a credential, or by the look of a key, and never if it
is a path, an id or an address.

Plain words may be a passphrase, so under a name that ends in password, token, secret or key they count. They
do not where the name is about a credential, as TOKEN_SOURCE is, or where they name a way to sign in under a
name that may hold either, as AUTH may. In doubt a value is a credential.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

from trunkline.config.launch.redaction import INNER_PAIR, KEY_LIKE

# A shorter value may be an ordinary word.
SHORTEST_CREDENTIAL = 16
_LONGEST_WORD = 20

_WORD = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])"
_NAMES_CREDENTIAL = (
    r"(^| )((api|access|auth|secret|private|app|license)?key|\w*(token|secret|passw(or)?d)|pass(phrase)?|pwd"
    r"|credentials?|auth(orization)?|bearer|cookie|pat)s?$|(^| )(secret|password|token|api ?key) "
)
_NAMES_OTHER = (
    r"(^| )(ids?|file|path|dir|folder|home|name|model|version|commit|sha|ref|revision|type|method|mode|limit"
    r"|url|uri|endpoint|host|scopes?|header|sock|agent|address|audience|issuer|policy|prefix)$"
    r"|^(old)?pwd$|^no |(public|partition|sort|primary) key$"
)
# These hold a word of a credential, but mostly name something. Then the value's look decides.
_NAMES_EITHER = r"(project|space|issue|cache|routing) key$|secrets? manager|(token|key) cache$"
# What a server works on. Its results quote that, and it may well look like a key.
_NAMES_PLACE = (
    r"(^| )(account|base|bucket|channel|collection|database|db|document|org(anization)?|page|project|repo"
    r"|repository|(spread)?sheet|table|team|tenant|user(name)?|workspace)s?$"
)
# These hold a word of a credential, but plain words under them are a choice, a label or no value at all.
_NAMES_CHOICE = (
    r" (algorithm|alg|backend|cache|cipher|claim|driver|encoding|encryption|engine|env|exchange|field|flow"
    r"|format|grant|handler|hasher|kind|label|level|location|namespace|option|param(eter)?|placement|plugin"
    r"|profile|property|provider|region|role|rotation|scheme|source|storage|store|strategy|style|usage"
    r"|validation|var(iable)?|vault)s?$"
    r"|(^| )(attribute|column|component|context|dedup|entity|field|filter|flag|foreign|group(ing)?|id|item"
    r"|json|label|locale|lookup|metadata|metric|name|object|order|property|range|result|row|shard|tag"
    r"|timestamp|translation|unique) keys?$"
    r"|^(ask|disable|enable|hide|ignore|show|skip|without) "
)
_NAMES_CREDENTIAL_OR_METHOD = r"(^| )(auth(orization)?|credentials?)$"
# What the ways to sign in are made of, as in `client_credentials` and `DefaultAzureCredential`.
_METHOD_WORDS = """account active ad ambient anonymous api application assertion assume auth authentication
    authorization automatic aws azure based basic bearer behalf browser caching cert certificate chain
    challenge cli client cloud code config connect connection container cookie credential credentials default
    delegated developer device digest directory disabled enabled entra env environment exchange external
    externalbrowser federated federation file flow gcloud gcp google grant gssapi header iam id identity
    implicit instance integrated interactive jwt kerberos keychain keypair keyring ldap login machine managed
    metadata msi mtls mutual mysql native negotiate none ntlm oauth of oidc on openid optional owner pair
    passthrough personal pkce principal profile provider proxy refresh required resource response role saml
    sasl scram server service session sha shared signature signed sigv snowflake sso system tls token user
    username variable variables web windows workload access key password secret"""
# A weak password is made of these.
_PASSWORD_WORDS = {"access", "key", "password", "secret", "token"}
# A word may end in a number, as `oauth2` does.
_PLAIN_WORDS = r"(?=[A-Za-z])(?:(?:[A-Za-z]++\d{0,4}+|\d{1,4}+)(?:[-_.,:/+ ]++|$))++"
_SCHEME = r"(?i)^(bearer|basic|token|apikey|key) +"
_FILE_NAME = r"[\w./-]+\.(json|pem|p12|key|txt|ya?ml)"


def find_credentials(
    settings: Iterable[tuple[str, str]], args: Sequence[str], variables: Mapping[str, str]
) -> dict[str, str]:
    """Return each credential with the name of its setting. `variables` maps what `${…}` gave to its name."""
    pairs = [*((name, value) for value, name in variables.items()), *settings]
    for before, arg in zip(("", *args), args, strict=False):
        assignment = re.fullmatch(r"([\w-]+)(?:=|: *(?!//))(.+)", arg, re.S)
        flag = before if before[:1] == "-" and "=" not in before and arg[:1] != "-" else ""
        pairs.append((assignment[1], assignment[2]) if assignment else (flag, arg))
    found = {each: name or "args" for name, value in pairs for each in _credentials_in(name, value.strip())}
    # A private key may be quoted line by line.
    lines = {line.strip(): name for each, name in found.items() for line in each.splitlines()}
    found |= {line: name for line, name in lines.items() if KEY_LIKE.search(line)}
    return {each: name for each, name in found.items() if each}


def _words_of(name: str) -> str:
    return " ".join(re.findall(_WORD, name)).lower()


def _meaning(name: str) -> bool | None:
    """True for the name of a credential, False for that of something else, and None if it does not say."""
    words = _words_of(name)
    if re.search(_NAMES_OTHER, words):
        return False
    if re.search(_NAMES_CREDENTIAL, words) and not re.search(_NAMES_EITHER, words):
        return True
    return False if re.search(_NAMES_PLACE, words) else None


def _is_choice(name: str, value: str) -> bool:
    """Tell whether a value under the name of a credential is ordinary words, and no credential."""
    # Random letters fall into words that are too short, or too long.
    words = re.findall(_WORD, value)
    if not re.fullmatch(_PLAIN_WORDS, value) or 3 * len(words) > sum(map(len, words)):
        return False
    if max(map(len, words)) > _LONGEST_WORD or re.match(_SCHEME, value):
        return False
    # PASSWORD_SOURCE may well be the password of the source.
    if re.search(_NAMES_CHOICE, _words_of(name)) and "pass" not in name.lower():
        return True
    # A name and its password are written `user:password` or `user/password`.
    if not re.search(_NAMES_CREDENTIAL_OR_METHOD, _words_of(name)) or re.search("[:/]", value):
        return False
    known = [word for word in map(str.lower, words) if word in _METHOD_WORDS.split()]
    return 3 * len(known) >= 2 * len(words) and not _PASSWORD_WORDS.issuperset(known)


def _credentials_in(name: str, value: str) -> Iterator[str]:
    meaning = _meaning(name)
    if meaning and _is_choice(name, value):
        return
    if os.path.isabs(value) and os.path.isdir(os.path.dirname(value)) and value.count(os.sep) > 1:
        return
    for inner, text in INNER_PAIR.findall(value):
        is_named = _meaning(inner) and not _is_choice(inner, text)
        if is_named or (name.lower() == "cookie" and KEY_LIKE.search(text)):
            yield from (text, unquote(text))
    if "://" in value:
        for password, user in re.findall(r"://[^/@\s:]*:([^/\s]+)@|://([^/@\s:]+)@", value):
            yield from (password, unquote(password)) if password else KEY_LIKE.findall(user)
        # Some web services put the key in the path. A database's is its name.
        for scheme, path, query in re.findall(r"(\w*)://[^/?\s]*([^?\s]*)(\S*)", value):
            rest = path + query if scheme.lower().startswith(("http", "ws")) else query
            yield from KEY_LIKE.findall(re.sub(r"[?&]\w*id=[^&]*", "", rest, flags=re.I))
    elif meaning and not (value.startswith(("~/", "./", "../")) or re.fullmatch(_FILE_NAME, value)):
        # A server that rejects `Bearer abc` tends to quote only the `abc`.
        yield re.sub(_SCHEME, "", value)
    elif meaning is None:
        yield from (word for word in value.split() if KEY_LIKE.search(word) and not re.search("[/@#]", word))
