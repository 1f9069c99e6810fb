"""Faces servers: instances, their supervision and their transports."""
