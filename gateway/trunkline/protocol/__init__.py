"""Envelopes, errors and both eras of MCP. Pure: nothing here does I/O."""
