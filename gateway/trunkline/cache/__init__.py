"""Answers repeated calls without asking the server again."""
