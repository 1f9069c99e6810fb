"""What is blanked in the messages of one server."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from trunkline.config.launch.credentials import SHORTEST_CREDENTIAL

if TYPE_CHECKING:
    from trunkline.core.blanking import Blanker

# A token that has been replaced may still be good, and may be quoted by a call that began earlier.
_TOKENS_KEPT = 4


class Redaction:
    """The credentials that a server has been given, and the operator's patterns."""

    def __init__(self, credentials: tuple[str, ...] = (), patterns: tuple[str, ...] | None = None) -> None:
        """With None for `patterns`, nothing is blanked."""
        self._lasting: tuple[str, ...] = ()
        self._tokens: tuple[str, ...] = ()
        self._patterns = patterns
        self.add_lasting(credentials)

    def add_lasting(self, credentials: Iterable[str]) -> None:
        """Take note of settings that have turned out to be credentials."""
        self._lasting += tuple(each for each in credentials if len(each) >= SHORTEST_CREDENTIAL)
        self._update()

    def add_token(self, token: str) -> None:
        """Take note of a credential that is in no setting, before the server gets it."""
        if len(token) >= SHORTEST_CREDENTIAL and token not in self._tokens:
            self._tokens = (token, *self._tokens)[:_TOKENS_KEPT]
            self._update()

    def follow(self, patterns: tuple[str, ...] | None) -> None:
        self._patterns = patterns
        self._update()

    def _update(self) -> None:
        credentials = self._lasting + self._tokens
        # None where there is nothing to blank.
        self.blanker: Blanker | None = None
        # For lists, whose schemas a pattern could break.
        self.credentials_only: Blanker | None = None
        if self._patterns is not None and (credentials or self._patterns):
            from trunkline.core import blanking

            self.blanker = blanking.Blanker(credentials, self._patterns)
            self.credentials_only = blanking.Blanker(credentials, ()) if credentials else None
