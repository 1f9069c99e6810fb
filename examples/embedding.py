"""Runs a gateway inside a program, and calls one of its tools."""

import asyncio

import trunkline

CONFIG = {"mcpServers": {"hello": {"bundled": "hello"}}}


async def main() -> None:
    async with trunkline.Gateway(CONFIG) as gateway, gateway.connect() as session:
        print([tool["name"] for tool in await session.list_tools()])
        result = await session.call_tool("hello__hello", {"name": "Ada"})
        print(result["content"][0]["text"])


if __name__ == "__main__":
    asyncio.run(main())
