"""One self-contained HTML page: no script, no request, and text that stays text.

Markup comes only from `templates/`: every value is made printable and escaped on its way into one.
"""

from __future__ import annotations

import base64
import html
import io
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the command line uses `printable` before it has any need of torch
    from torch import Tensor

STYLE = """
:root { color-scheme: light; --ink: #1c2330; --soft: #5b6577; --line: #dde1e8; --good: #17724a; --bad: #b3261e; }
body { font: 16px/1.5 system-ui, sans-serif; color: var(--ink); background: #fff; margin: 0; }
main { max-width: 68rem; margin: 0 auto; padding: 2rem 1.25rem 4rem; }
h1 { font-size: 1.9rem; margin: 0 0 .5rem; } h2 { font-size: 1.3rem; margin: 2.5rem 0 .5rem; }
h1, p, dd, td, figcaption { overflow-wrap: anywhere; }
p { max-width: 52rem; } code { font: .88em ui-monospace, monospace; }
.soft, figcaption, dt { color: var(--soft); } .good { color: var(--good); } .bad { color: var(--bad); }
.banner { max-width: none; padding: .8rem 1rem; border-left: 4px solid; background: #f5f7fa; font-weight: 600; }
dl { display: grid; grid-template-columns: fit-content(40%) 1fr; gap: .25rem 1.5rem; } dd { margin: 0; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .35rem .6rem; border-bottom: 1px solid var(--line); min-width: 4.5rem; }
th { font-size: .85rem; color: var(--soft); vertical-align: bottom; } tr, figure { break-inside: avoid; }
meter { width: 4.5rem; margin-right: .5rem; } .nowrap { white-space: nowrap; }
.gallery { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)); gap: 1rem; }
.gallery + .gallery { margin-top: 2rem; }
figure { margin: 0; } figcaption { font-size: .9rem; }
img { display: block; max-width: 100%; box-sizing: border-box; border: 1px solid var(--line); }
.gallery img { width: 100%; }
"""
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_INVISIBLE = {"Cc", "Cs", "Zl", "Zp"}
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


class Html(str):
    """Markup that is safe as it stands."""


def printable(text: str) -> str:
    """The text on one line, with control and reordering characters spelled out."""
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in _INVISIBLE or unicodedata.bidirectional(char) in _REORDERING
        else char
        for char in text
    )


def render_page(template: str, **values: object) -> str:
    """The document that a file in `templates/` makes of the values. Write it as UTF-8."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    pages = Environment(
        loader=PackageLoader("w2m_ns.report"),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["data_url"] = _data_url
    return pages.get_template(template).render(values)


def _data_url(image: Tensor, lossless: bool) -> str:
    """A [3, H, W] picture in 0..1, as PNG or else as JPEG."""
    from PIL import Image

    from w2m_ns.files.pictures import to_bytes

    codec, stream = "png" if lossless else "jpeg", io.BytesIO()
    Image.fromarray(to_bytes(image)).save(stream, codec, quality=90)
    return f"data:image/{codec};base64,{base64.b64encode(stream.getvalue()).decode()}"


def join(*parts: str) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(printable(part)) for part in parts))


def tag(name: str, *children: str, css: str = "") -> Html:
    """An element. The classes on offer are `soft`, `good`, `bad`, `banner` and `gallery`."""
    attribute = f' class="{html.escape(css)}"' if css else ""
    return Html(f"<{name}{attribute}>{join(*children)}</{name}>")


def facts(pairs: Iterable[tuple[str, str]]) -> Html:
    """Labels beside their values."""
    return tag("dl", *(join(tag("dt", label), tag("dd", value)) for label, value in pairs))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    head = tag("thead", tag("tr", *(tag("th", cell) for cell in header)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body), css="scroll")


def page(title: str, *body: str) -> str:
    """The whole document, headed by its title. Write it as UTF-8."""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f"{tag('title', title)}<style>{STYLE}</style></head>\n"
        f"<body>{tag('main', tag('h1', title), *body)}</body></html>\n"
    )
