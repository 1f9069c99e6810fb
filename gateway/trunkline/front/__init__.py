"""Faces clients: stdio, Streamable HTTP, sessions and the console."""
