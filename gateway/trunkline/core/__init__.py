"""The types that every layer shares: calls, routes, callers and the interfaces between layers."""
