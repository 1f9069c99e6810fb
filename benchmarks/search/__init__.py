"""Scores tool search over the tools of published servers."""
