"""The load generator: clients, what they ask, and the checks on every reply."""
