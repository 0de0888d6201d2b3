"""Text from users and models, as HTML that stays text."""

from ...analyses.comparing.markup import escape_html, one_line, printable
from ...analyses.showing import block, preformatted, shortened

__all__ = ["block", "brief", "fold", "labelled", "line", "preformatted", "printable", "shortened", "tag"]

LINE_CHARACTERS = 120


def brief(text: object, limit: int = LINE_CHARACTERS) -> str:
    """Return the start of a text on one line. This is not HTML: it is for a dropdown's option."""
    whole = str(text)
    start = one_line(printable(whole[: 4 * limit]))
    return start if len(start) <= limit and len(whole) <= 4 * limit else start[: limit - 1] + "…"


def line(text: object, limit: int = LINE_CHARACTERS) -> str:
    """Return a name or a sentence as inline HTML."""
    return escape_html(brief(text, limit))


def fold(summary: str, markup: str) -> str:
    """Hide HTML behind a summary, which is HTML too. It opens with no script."""
    return f"<details><summary>{summary}</summary>{markup}</details>"


def tag(markup: str, kind: str, name: str = "span") -> str:
    """Wrap HTML in an element that the cards' style sheet knows as `kind`. Nothing gives nothing."""
    return f'<{name} class="dx-{kind}">{markup}</{name}> ' if markup else ""


def labelled(label: str, markup: str) -> str:
    """Return HTML with a word in the margin."""
    return tag(f"{tag(line(label, 16), 'label')}<div>{markup}</div>", "row", "div")
