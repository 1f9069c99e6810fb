"""Small pages without scripts or outside assets. Text is escaped unless it is `Markup`."""

import base64
import hashlib
from collections.abc import Iterable
from html import escape
from typing import Any

from trunkline.core.http import Response
from trunkline.protocol import wire

_STYLE = """
:root { color-scheme: light dark; --line: light-dark(#e0e4e7, #293136); --card: light-dark(#fff, #171c1f);
  --quiet: light-dark(#5a676e, #97a4ab); --accent: light-dark(#0f766e, #3ccfbc); }
* { box-sizing: border-box; }
body { margin: 0; padding: 10vh 16px 32px; background: light-dark(#f5f6f7, #0e1214);
  color: light-dark(#172024, #e6ebed); font: 15px/1.5 system-ui, "Liberation Sans", sans-serif; }
main { max-width: 480px; margin: auto; padding: 28px; border: 1px solid var(--line); border-radius: 12px;
  background: var(--card); overflow-wrap: anywhere; }
header { color: var(--accent); font-weight: 600; }
h1 { margin: 8px 0 12px; font-size: 21px; line-height: 1.3; }
dl { margin: 16px 0; padding: 4px 16px 14px; border-radius: 8px; background: light-dark(#f3f5f6, #11161a); }
dt { margin-top: 10px; font-size: 13px; }
dd { margin: 0; }
dt, .quiet { color: var(--quiet); }
.problem { color: light-dark(#c22a3a, #ff8590); }
form, .row { display: flex; flex-wrap: wrap; gap: 10px; align-items: center; margin-top: 18px; }
.row { justify-content: space-between; }
label { width: 100%; }
input, button, .button { padding: 9px 18px; border: 1px solid var(--line); border-radius: 8px;
  background: none; color: inherit; font: inherit; text-decoration: none; }
input { flex: 1; min-width: 0; }
button { cursor: pointer; }
.primary { border-color: var(--accent); background: var(--accent); color: var(--card); font-weight: 600; }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 2px; }
"""
_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<title>{title} · Trunkline</title><style>{style}</style>
<main><header>Trunkline</header><h1>{title}</h1>{body}</main></html>"""
_HEADERS = (
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
)
# No `form-action`: Chrome applies it to the redirects that follow a form, which lead to other sites.
_PAGE_HEADERS = (
    *_HEADERS,
    (b"x-frame-options", b"DENY"),
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'sha256-%b'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
        % base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()),
    ),
)


class Markup(str):
    """HTML that is safe as it is."""


def html(template: str, /, **values: str | Iterable[Markup]) -> Markup:
    """Fill a template's `{names}` with escaped text, with markup, or with a run of markup."""

    def safe(value: str | Iterable[Markup]) -> str:
        if isinstance(value, str):
            return value if isinstance(value, Markup) else escape(value)
        return "".join(map(safe, value))

    return Markup(template.format_map({name: safe(value) for name, value in values.items()}))


def form(action: str, controls: Markup, **hidden: str) -> Markup:
    fields = [html('<input type="hidden" name="{n}" value="{v}">', n=n, v=v) for n, v in hidden.items()]
    template = '<form method="post" action="{action}">{fields}{controls}</form>'
    return html(template, action=action, fields=fields, controls=controls)


def page(title: str, *body: Markup, status: int = 200) -> Response:
    text = html(_PAGE, title=title, style=Markup(_STYLE), body=body)
    return Response(status, text.encode(errors="replace"), b"text/html; charset=utf-8", _PAGE_HEADERS)


def message(title: str, text: str, status: int = 200) -> Response:
    return page(title, html("<p>{text}</p>", text=text), status=status)


def redirect(url: str) -> Response:
    if not url.isprintable():
        raise ValueError("A line break in an address would start another header.")
    return Response(303, headers=(*_HEADERS, (b"location", url.encode())))


def json_response(status: int, value: Any) -> Response:
    return Response(status, wire.encode(value), headers=_HEADERS)
