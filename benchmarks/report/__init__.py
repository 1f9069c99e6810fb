"""Stores the figures, and turns them into tables and a chart."""
