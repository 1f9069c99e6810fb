"""MCP clients' own files: their formats, and the permissions that they hold."""
