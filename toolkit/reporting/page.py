"""The pieces of a page that loads nothing and runs nothing. Arguments are text unless they are named `markup`."""

import base64
import html
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..viewing.text import shortened

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
SENTENCE_CHARACTERS = 3000
DOTS_PER_INCH = 280
PIXELS_PER_INCH = 136  # as shown: two figures fit side by side

STYLE = """
:root { color-scheme: light dark; --rule: #8885; --tint: #8881; --soft: color-mix(in srgb, CanvasText 70%, Canvas) }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1.25rem }
h1, h2, h3, p, li, figcaption { overflow-wrap: anywhere }
h1 { margin-bottom: 0; line-height: 1.2 }
h2 { margin-top: 2.2rem; border-bottom: 1px solid var(--rule) }
h2, h3 { break-after: avoid }
nav a { margin-right: 1em; color: inherit; white-space: nowrap }
pre { font-size: 13px }
.note, figcaption { color: var(--soft); font-size: 13.5px }
.wide { overflow-x: auto; margin: 1em 0 }
.wide table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums }
.wide :is(th, td) { text-align: left; vertical-align: top; padding: .3em .9em .3em 0 }
.wide tr { border-bottom: 1px solid var(--rule) }
.wide td { white-space: nowrap }
.wide td.long { white-space: normal; overflow-wrap: anywhere; min-width: 9em }
.card { border-left: 4px solid var(--accent, #888); background: var(--tint); padding: .55em .9em; margin: .6em 0 }
.better { --accent: #2b8ad0 } .worse { --accent: #de8f05 } .equivalent, .negligible { --accent: #029e73 }
.alert { --accent: #d5483a; --tint: #d5483a18 }
.figures { display: flex; flex-wrap: wrap; gap: 1.5rem 2.5rem }
figure { margin: 0; max-width: 100% }
figcaption { width: 0; min-width: 100% }
img { max-width: 100%; height: auto }
figure, .card, .wide tr { break-inside: avoid }
@media screen and (prefers-color-scheme: dark) { img { filter: invert(.93) hue-rotate(180deg) } }
@media print {
  :root { color-scheme: light; print-color-adjust: exact }
  body { max-width: none; margin: 0; font-size: 10pt }
  nav { display: none }
  #checks details::details-content { content-visibility: visible }
  figure { zoom: .7 }
  .wide { overflow: visible }
  .wide td { white-space: normal }
  .dx-card { break-inside: avoid }
  pre { max-height: none !important }
  .wide table, .note, pre { font-size: 8.5pt }
}
"""


def page(title: str, subtitle: str, markup: Mapping[str, str]) -> str:
    """Return the whole document from each section's heading and HTML. An empty section is left out."""
    sections = [(name.lower().replace(" ", "-"), name, body) for name, body in markup.items() if body]
    links = " ".join(f'<a href="#{anchor}">{name}</a>' for anchor, name, _ in sections)
    body = "\n".join(f'<section id="{anchor}"><h2>{name}</h2>\n{body}</section>' for anchor, name, body in sections)
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">\n'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"{element('title', title)}<style>{STYLE}</style></head>\n"
        f"<body><header>{element('h1', title)}{element('p', subtitle, 'note')}<nav>{links}</nav></header>\n"
        f"<main>{body}</main></body></html>\n"
    )


def element(tag: str, text: object, kind: str = "") -> str:
    """Return text within a tag. `kind` is its class in `STYLE`."""
    return f"<{tag}{f' class={kind!r}' if kind else ''}>{_escaped(text)}</{tag}>"


def card(sentence: str, kind: str = "") -> str:
    """Return a finding, with what precedes its first colon in bold."""
    lead, colon, rest = sentence.partition(": ")
    text = f"{element('b', lead)}: {_escaped(rest)}" if colon else _escaped(sentence)
    return f'<p class="card {kind}">{text}</p>'


def bullets(texts: Iterable[str]) -> str:
    items = "".join(element("li", text) for text in texts)
    return items and f"<ul>{items}</ul>"


def table(head: Iterable[object], rows: Iterable[Sequence[object]]) -> str:
    """Return a table. Only a long cell may wrap, so that numbers stay whole."""
    body = "".join(
        f"<tr>{''.join(element('td', cell, 'long' * (len(str(cell)) > 20)) for cell in row)}</tr>" for row in rows
    )
    header = "".join(element("th", cell) for cell in head)
    return f'<div class="wide"><table><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table></div>'


def figure(draw: Callable[[], Any], caption: str, description: str) -> str:
    """Return what `draw` plots as an embedded image, and leave no open figure for a notebook to show."""
    from matplotlib import pyplot, style

    image = io.BytesIO()
    with style.context("default"), pyplot.ioff():  # the page's dark theme inverts white
        drawn = draw().get_figure(root=True)
        try:
            drawn.savefig(image, format="png", dpi=DOTS_PER_INCH, metadata={"Software": None})
        finally:
            pyplot.close(drawn)
    width, height = (round(inches * PIXELS_PER_INCH) for inches in drawn.get_size_inches())
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    tag = f'<img alt="{_escaped(description)}" width="{width}" height="{height}" src="{source}">'
    return f"<figure>{tag}{element('figcaption', caption)}</figure>"


def _escaped(text: object) -> str:
    return html.escape(shortened(text, SENTENCE_CHARACTERS))
