"""Config files, Trunkline's own and those of MCP clients."""
