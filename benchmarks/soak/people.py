"""People at a team's gateway, who sign in, use their own accounts and confirm calls."""

import asyncio
import itertools
from typing import Any

from benchmarks.load.transports import Failure
from tests.support.clients import LEGACY, MODERN, connect, text_of

from .stage import Stage

_tokens = (f"c{number}" for number in itertools.count())


class People:
    """Those who are signed in, and the calls that they have accepted."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        # The gateway's access token of each.
        self._members: dict[str, str] = {}
        self._accepted = 0

    async def join(self) -> str:
        """Have someone new sign in and connect their account, and return their access token."""
        token = await self._stage.accounts.new_user(self._stage.team_url.removesuffix("/mcp"))
        self._members[self._stage.accounts.provider.person] = token
        return token

    async def come_and_go(self) -> int:
        await self.join()
        person, token = self._members.popitem()
        await self._be_known(person, token, MODERN)
        await asyncio.to_thread(self._stage.team_command, "key", "revoke", person)
        return 1

    async def use_accounts(self) -> int:
        """All call at once in both eras, with tokens that keep running out, and each stays themselves."""
        authority, eras = self._stage.accounts.authority, (LEGACY, MODERN)
        await asyncio.gather(*(self._be_known(*each, era) for each in self._members.items() for era in eras))
        if authority.reuses:
            raise Failure("an account's refresh token was used twice")
        return 1

    async def confirm_calls(self) -> int:
        """Each accepts one call and declines another at once, and the server runs only the first."""
        token = next(iter(self._members.values()))
        answers = [(era, action) for era in (LEGACY, MODERN) for action in ("accept", "decline")]
        serials = await asyncio.gather(*(self._confirm(token, *each) for each in answers))
        self._accepted += 2
        if max(serials) != self._accepted:
            raise Failure(f"{max(serials)} calls have run, but {self._accepted} were accepted")
        return len(answers)

    async def _call(self, token: str, era: str, name: str, arguments: Any, **options: Any) -> tuple[str, Any]:
        headers = {"Authorization": f"Bearer {token}"}
        async with connect(self._stage.team_url, era, headers=headers, **options) as client:
            return text_of(await client.call(name, arguments, timeout=90)), client.questions

    async def _be_known(self, person: str, token: str, era: str) -> None:
        text, _ = await self._call(token, era, "own__whoami", {})
        if text != person:
            raise Failure(f"the account of {person} answered with: {text}")

    async def _confirm(self, token: str, era: str, action: str) -> int:
        """Return the reply's serial number, or 0 for a call that was declined."""
        word = next(_tokens)
        text, questions = await self._call(
            token, era, "careful__echo", {"token": word}, answer=lambda *_: {"action": action}
        )
        if [f'"{word}"' in each["params"]["message"] for each in questions] != [True]:
            raise Failure(f"the call with {word} asked {questions}")
        if not text.startswith(f"{word} " if action == "accept" else "The person declined"):
            raise Failure(f"after {action}, the call with {word} gave: {text}")
        return int(text.partition(" #")[2] or 0)
