"""Reads the credentials that a description asks for, and says which settings would give them.

Nothing is sent because of them: the description may be a stranger's, so only the entry decides that.
"""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urljoin

from trunkline.providers.openapi.documents import Node, References, Unusable

_AUTHORIZATION = "header", "authorization"
_MOST_CHOICES, _MOST_SCOPES = 3, 8


class SecurityScheme(NamedTuple):
    """One kind of credential."""

    # The place and the lower-case name of the parameter that carries it.
    carrier: tuple[str, str]
    # The setting that gives it, unless that is `oauth`.
    setting: str = ""
    # The keys of `oauth`. Addresses may be relative to the service's.
    oauth: tuple[tuple[str, str], ...] = ()


class Requirement(NamedTuple):
    """Credentials that together let a call in."""

    schemes: tuple[SecurityScheme, ...]
    scopes: tuple[str, ...] = ()


class Security:
    """A description's `securitySchemes`, and the requirements that the server's settings do not meet."""

    def __init__(self, root: Node, references: References, supplied: Collection[tuple[str, str]]) -> None:
        self._default, self._supplied = root.get("security"), supplied
        self._schemes: dict[str, SecurityScheme] = {}
        for name, node in root.get("components").get("securitySchemes").members().items():
            with suppress(Unusable):
                if scheme := _scheme(references.follow(node)):
                    self._schemes[name] = scheme
        self.carriers = {each.carrier for each in self._schemes.values()}
        # Many descriptions declare schemes, and never say where they apply.
        self.unmet_anywhere = self._unmet([Requirement((each,)) for each in self._schemes.values()])

    def unmet_by(self, operation: Node) -> tuple[Requirement, ...] | None:
        """Return an operation's choices if the settings meet none. None stands for no word on the matter."""
        written = operation.get("security") if operation.get("security").value is not None else self._default
        choices = [
            Requirement(
                tuple(self._schemes[name] for name in members if name in self._schemes),
                tuple(str(scope.value) for scopes in members.values() for scope in scopes.elements()),
            )
            for members in map(Node.members, written.elements())
        ]
        return self._unmet(choices) if choices else None

    def _unmet(self, choices: list[Requirement]) -> tuple[Requirement, ...]:
        lacking = [
            choice._replace(
                schemes=tuple(each for each in choice.schemes if each.carrier not in self._supplied)
            )
            for choice in choices
        ]
        return tuple(lacking) if all(choice.schemes for choice in lacking) else ()


def settings_for(choices: Iterable[Requirement], base_url: str) -> str:
    """Return the settings that would meet the first few of these, for a sentence."""
    scopes: dict[tuple[SecurityScheme, ...], dict[str, None]] = {}
    for choice in choices:
        scopes.setdefault(choice.schemes, {}).update(dict.fromkeys(choice.scopes))
    texts = (
        " and ".join(
            each.setting or _oauth_setting(each, list(scopes[schemes]), base_url) for each in schemes
        )
        for schemes in scopes
    )
    return ", or ".join(list(dict.fromkeys(texts))[:_MOST_CHOICES])


def _oauth_setting(scheme: SecurityScheme, scopes: list[str], base_url: str) -> str:
    keys: dict[str, Any] = dict(scheme.oauth)
    for key in keys.keys() & {"issuer", "authorizationUrl", "tokenUrl"}:
        with suppress(ValueError):
            keys[key] = urljoin(base_url, keys[key])
    if scopes:
        keys["scopes"] = scopes[:_MOST_SCOPES] + ["…"] * (len(scopes) > _MOST_SCOPES)
    return f'"oauth": {json.dumps(keys, ensure_ascii=False)}'


def _scheme(node: Node) -> SecurityScheme | None:
    name, place, flows = node.text("name"), node.text("in"), node.get("flows")
    kind = node.text("scheme").capitalize()
    match node.text("type"):
        case "apiKey" if name and place == "header":
            return _header(name, "${KEY}")
        case "apiKey" if name and place == "query":
            return SecurityScheme((place, name.lower()), f'?{name}=${{KEY}} at the end of "baseUrl"')
        case "apiKey" if name and place == "cookie":
            return _header("Cookie", f"{name}=${{KEY}}")._replace(carrier=(place, name.lower()))
        case "http" if kind == "Basic":
            return _header("Authorization", "Basic ${USER_AND_PASSWORD_IN_BASE64}")
        case "http":
            return _header("Authorization", f"{kind or 'Bearer'} ${{TOKEN}}")
        case "openIdConnect":
            return _oauth(issuer=node.text("openIdConnectUrl").partition("/.well-known/")[0] or "/")
        case "oauth2" if (flow := flows.get("authorizationCode")).value:
            return _oauth(authorizationUrl=flow.text("authorizationUrl"), tokenUrl=flow.text("tokenUrl"))
        case "oauth2" if (flow := flows.get("clientCredentials")).value:
            secret = "${CLIENT_SECRET}"
            return _oauth(clientSecret=secret, grant="client-credentials", tokenUrl=flow.text("tokenUrl"))
        case "oauth2":
            # The gateway has neither the implicit flow nor the one with a password.
            return _header("Authorization", "Bearer ${TOKEN}")
    return None


def _header(name: str, value: str) -> SecurityScheme:
    return SecurityScheme(("header", name.lower()), f'"headers": {json.dumps({name: value})}')


def _oauth(**keys: str) -> SecurityScheme:
    return SecurityScheme(_AUTHORIZATION, oauth=(("clientId", "${CLIENT_ID}"), *keys.items()))
