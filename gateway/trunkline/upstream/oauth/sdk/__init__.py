"""The parts that build on the MCP SDK's OAuth client. Slow to import."""
