"""Builds the gateway from a config: the one place where the parts meet."""
