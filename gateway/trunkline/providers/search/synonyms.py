"""Other wordings of a request, since a tool's author seldom picked the same words as its user."""

import re
from functools import cache
from typing import NamedTuple

from trunkline.providers.search.words import terms

# Each line is a group. A word with several senses is in several groups.
_GROUPS = """
    create add new make insert generate start open raise
    delete remove drop erase destroy discard wipe purge clear forget rid
    update edit change modify alter set patch amend fix correct adjust
    get fetch retrieve read show view see display load pull download grab tell
    list show enumerate browse all every
    search find query look lookup locate grep
    write save store put record persist
    send post publish tell notify announce share
    reply respond answer
    run execute exec invoke launch evaluate
    stop cancel abort kill terminate end halt
    close quit exit shut
    copy duplicate clone
    move rename relocate transfer
    undo revert rollback restore reset
    merge combine join
    split unmerge separate
    replace substitute swap
    compare diff difference changed
    convert export transform turn
    upload attach attachment
    link associate connect relate relation
    navigate go visit open
    click press tap hit
    type enter fill input put
    select choose pick
    wait pause sleep
    check verify validate test
    count number many total
    sort order rank
    watch watcher follow subscribe monitor alert
    protect lock secure password encrypt
    assign owner assignee
    approve review
    batch bulk multiple several many
    info information detail metadata describe property
    status state progress health transition ci
    history log past previous recent earlier last
    current now today
    size big large
    error failure exception crash warning console
    folder directory dir
    file document doc
    image picture photo screenshot
    issue ticket bug task story
    repository repo project codebase
    user person people member colleague teammate account
    message chat conversation
    comment note remark feedback
    email mail inbox
    event meeting appointment calendar
    label tag
    config configuration setting preference option
    spreadsheet sheet worksheet workbook
    record row entry item
    column field attribute property
    cell range
    schema structure
    database db
    chart graph plot diagram
    heading header title
    format style bold italic font color colour red green yellow blue
    web website site webpage page url internet online
    location place address coordinates latitude longitude
    directions route distance far travel
    wiki confluence notion
    time clock hour date
    expire expiry expiration ttl
    customer client contact lead
    company organization organisation org business
    payment charge invoice bill
    permission access role
    login signin authenticate auth
    memory remember recall
    kubernetes k8s cluster
"""
_ABBREVIATIONS = {
    "pr": "pull request",
    "prs": "pull request",
    "mr": "merge request",
    "js": "javascript",
    "env": "environment",
    "dm": "direct message",
}
_READING_VERBS = "get list search read retrieve find describe show query fetch"

# People give a value where a description names its kind.
_WEB_ENDINGS = r"(?:com|org|net|io|dev)\b"
_KINDS = {
    r"\b[A-Z][A-Z0-9]+-\d+\b": "issue key",
    r"#\d": "issue pull request number",
    r"\w@\w": "email",
    rf"https?://|\w\.{_WEB_ENDINGS}": "url",
    rf"\w\.(?!{_WEB_ENDINGS})[a-z]\w{{1,3}}\b": "file",
    r"\w\.docx?\b": "word document",
    r"\w\.xls[xm]?\b": "excel workbook",
    r"\w\.(?:png|jpe?g|gif|webp)\b": "image",
    r"\d\.\d+, ?-?\d+\.\d": "coordinates",
    r"localhost:\d": "port",
    r"\b[A-Z]{1,2}\d{1,4}\b": "cell range",
}
_QUESTION = re.compile(r"(what|which|who|when|where|why|how|is|are|did|does|do|any)\b", re.IGNORECASE)


class Idea(NamedTuple):
    """One thing that a request says: its term for it, if it has one, and others that could express it."""

    own: frozenset[str]
    synonyms: frozenset[str] = frozenset()


def expand(query: str) -> list[Idea]:
    said = terms(query)
    own = dict.fromkeys(said + terms(" ".join(_ABBREVIATIONS.get(term, "") for term in said)))
    ideas = [Idea(frozenset([term]), frozenset(_table().get(term, ()))) for term in own]
    ideas += [Idea(frozenset([term])) for term in terms(kinds_of_values(query)) if term not in own]
    # A question has no verb to match, and asks for a tool that reads.
    if _QUESTION.match(query):
        ideas.append(Idea(frozenset(), frozenset(terms("get list search"))))
    return ideas


def wants_to_read(query: str) -> bool:
    """Tell whether a request is a question, or starts with a verb like "show"."""
    verbs = (_table().get(term, [term]) for term in terms(query)[:1])
    return bool(_QUESTION.match(query)) or any(reading_verbs().intersection(group) for group in verbs)


@cache
def reading_verbs() -> frozenset[str]:
    return frozenset(terms(_READING_VERBS))


def kinds_of_values(query: str) -> str:
    return " ".join(kind for pattern, kind in _KINDS.items() if re.search(pattern, query))


@cache
def _table() -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for group in map(terms, _GROUPS.splitlines()):
        for term in group:
            table.setdefault(term, []).extend(group)
    return table
