"""docs/troubleshooting.md quotes messages that the product still has."""

import ast
import re

from markdown_it import MarkdownIt

from tests.support.programs import ROOT


def texts_in_source():
    """Every string of the package but the docstrings."""
    for path in (ROOT / "gateway" / "trunkline").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        yield from (
            str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings
        )


def test_each_quoted_message_is_in_the_source():
    page = (ROOT / "docs" / "troubleshooting.md").read_text(encoding="utf-8")
    symptoms = re.findall(r"^\| (.*?) \|", page[page.index("\n## ") :], re.MULTILINE)
    spans = [span for cell in symptoms for span in MarkdownIt().parseInline(cell)[0].children]
    quotes = [
        part.strip() for span in spans if span.type == "code_inline" for part in span.content.split("…")
    ]
    source = "\n".join(texts_in_source())
    assert len(quotes) > 40
    missing = [quote for quote in quotes if quote not in source]
    assert not missing, missing
