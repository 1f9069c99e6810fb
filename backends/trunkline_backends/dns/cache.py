"""Keeps answers for as long as their records hold, when no gateway does that for the server."""

import time
from dataclasses import replace

from aiocache import SimpleMemoryCache

from trunkline_backends.dns.answer import LONGEST_TTL, Answer, Provider
from trunkline_backends.dns.question import Question

# Together these bound the cache to some tens of megabytes. A usual answer has under 100 characters.
MOST_ANSWERS = 4096
_LARGEST_ANSWER = 4096


class AnswerCache:
    """A provider that asks another one only for the record types that it does not hold."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._answers = SimpleMemoryCache(timeout=None)
        # aiocache has no bound of its own. These are its keys, the oldest first.
        self._keys: dict[str, None] = {}

    async def ask(self, question: Question) -> dict[str, Answer]:
        answers = {}
        for kind in question.types:
            # By the wall clock, since aiocache's timers stand still while a laptop sleeps.
            answer, expires = await self._answers.get(f"{question.name} {kind}", (None, 0))
            if (left := expires - time.time()) > 0:
                answers[kind] = replace(answer, ttl=min(int(left), answer.ttl))
        if missing := tuple(kind for kind in question.types if kind not in answers):
            fresh = await self._provider(replace(question, types=missing))
            for kind, answer in fresh.items():
                await self._keep(f"{question.name} {kind}", answer)
            answers |= fresh
        return answers

    async def _keep(self, key: str, answer: Answer) -> None:
        ttl = min(answer.ttl, LONGEST_TTL)
        if ttl <= 0 or sum(len(record.value) for record in answer.records) > _LARGEST_ANSWER:
            return
        self._keys.pop(key, None)
        self._keys[key] = None
        await self._answers.set(key, (answer, time.time() + ttl), ttl=ttl)
        if len(self._keys) > MOST_ANSWERS:
            del self._keys[oldest := next(iter(self._keys))]
            await self._answers.delete(oldest)
