"""Confines a server's process to its own folders, with no container and no root."""
