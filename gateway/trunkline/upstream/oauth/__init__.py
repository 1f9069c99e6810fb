"""OAuth towards servers. Only `sdk/` imports the MCP SDK, which is slow, and it loads at the first token."""
