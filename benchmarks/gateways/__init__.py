"""Installs, starts and meters what is measured."""
