"""Turns one run into tables and a chart."""
