"""Ordinary MCP servers that ship with Trunkline."""
