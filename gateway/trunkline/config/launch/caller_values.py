"""Keeps what a caller supplies, through `${user}` or a header, plain data wherever it is put."""

import re
from typing import Literal
from urllib.parse import quote

from trunkline.config.errors import ConfigError
from trunkline.config.variables import Reference

# "script" is an argument that a shell will read.
Place = Literal["url", "header", "env", "argument", "script", "path"]


def as_data(value: str, reference: Reference, place: Place, template: str) -> str:
    """Return a caller's value as it may stand in `template`, or refuse it."""
    if flaw := _flaw(value, reference, place, template):
        origin = f"the {reference.name} header" if reference.kind == "header" else "the user's name"
        raise ConfigError(f"{origin} cannot be used here, since it {flaw}. Use another value.")
    return quote(value, safe="") if place == "url" else value


def _flaw(value: str, reference: Reference, place: Place, template: str) -> str | None:
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", value):
        return "holds a control character"
    if place == "header":
        return None
    if not value.strip(". "):
        return "is only dots or spaces"
    if place == "url":
        return None
    # A token may hold a slash. A name may not, nor may anything that is part of a path.
    in_path = place == "path" or reference.kind != "header" or re.search(r"[/\\]", template)
    if ".." in re.split(r"[/\\]", value) or (in_path and re.search(r"[/\\]", value)):
        return "could name another folder"
    if place != "env" and re.match(r"[-/\\~@]|[A-Za-z]:", value):
        return "could be taken for an option or a path"
    if place == "script" and not re.fullmatch(r"[\w@.+=/-]+", value):
        return "holds characters that a shell would act on"
    return None
