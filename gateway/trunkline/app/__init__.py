"""Builds the gateway from a config: the one place where the parts meet."""

from trunkline.app.survey import Report, survey

__all__ = ["Report", "survey"]
