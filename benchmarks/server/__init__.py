"""An MCP server that costs next to nothing, so that the figures are those of the gateway."""
