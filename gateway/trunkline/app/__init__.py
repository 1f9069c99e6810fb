"""Runs a gateway, for `serve` and for the other commands."""
