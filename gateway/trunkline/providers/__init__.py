"""The backends that are not MCP servers."""
