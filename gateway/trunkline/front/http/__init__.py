"""The HTTP front: its routes, sessions and replication."""
