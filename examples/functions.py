"""Offers Python functions as tools."""

import asyncio

import trunkline


def add(a: float, b: float = 1) -> float:
    """Add two numbers."""
    return a + b


async def count_words(text: str) -> dict[str, int]:
    """Count the words of a text."""
    return {"words": len(text.split())}


async def main() -> None:
    gateway = trunkline.Gateway({}, backends={"own": [add, count_words]})
    async with gateway, gateway.connect() as session:
        print((await session.call_tool("own__add", {"a": 2, "b": 3}))["content"][0]["text"])
        print((await session.call_tool("own__count_words", {"text": "to be or not"}))["structuredContent"])


if __name__ == "__main__":
    asyncio.run(main())
