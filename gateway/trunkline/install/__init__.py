"""Moves a client's servers behind one entry, and back."""
