"""Text from users and models, as HTML that stays text."""

import html
import re

from ...analyses.comparing.markup import escape_html, one_line

LINE_CHARACTERS = 120
BLOCK_CHARACTERS = 6000
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Replace what would reorder the text around it, or could not be saved as UTF-8."""
    return _UNPRINTABLE.sub("\ufffd", str(text).replace("\r\n", "\n"))


def brief(text: object, limit: int = LINE_CHARACTERS) -> str:
    """Return the start of a text on one line. This is not HTML: it is for a dropdown's option."""
    whole = str(text)
    start = one_line(printable(whole[: 4 * limit]))
    return start if len(start) <= limit and len(whole) <= 4 * limit else start[: limit - 1] + "…"


def line(text: object, limit: int = LINE_CHARACTERS) -> str:
    """Return a name or a sentence as inline HTML."""
    return escape_html(brief(text, limit))


def shortened(text: object, limit: int = BLOCK_CHARACTERS) -> str:
    """Return a text with its middle left out, and said to be, if it is longer than `limit`. This is not HTML."""
    whole, half = str(text), limit // 2
    if len(whole) > limit:
        whole = f"{whole[:half]}\n[… {len(whole) - 2 * half:,} characters left out …]\n{whole[-half:]}"
    return printable(whole)


def block(text: object, limit: int = BLOCK_CHARACTERS) -> str:
    """Return a text with its line breaks. Notebooks typeset no mathematics inside `<pre><code>`."""
    return preformatted(html.escape(shortened(text, limit)))


def preformatted(markup: str) -> str:
    """Wrap HTML whose text is already escaped."""
    style = "white-space:pre-wrap;overflow-wrap:anywhere;margin:0;line-height:1.35"
    return f'<pre style="{style}"><code style="white-space:inherit">{markup}</code></pre>'
