"""Finding the places in a judge's reply that may hold a verdict."""

import json
import re
from collections.abc import Collection
from typing import NamedTuple

MAX_UNCLOSED = 20
_TAG = r"</?(?:think|thinking|reasoning|response)>"
_MARK = re.compile(_TAG + r"""|\{(?=\s*+(?:["'“]|\w++\s*+:))""", re.IGNORECASE)
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_PIECE = re.compile(rf'{_STRING}|[{{}}"]|{_TAG}', re.DOTALL | re.IGNORECASE)
_MEMBER = re.compile(rf"({_STRING})(\s*:\s*)?|[{{}}]", re.DOTALL)


class Span(NamedTuple):
    """A stretch of a reply. It is `closed` if it is an object whose braces match."""

    start: int
    end: int
    closed: bool


def key_pattern(names: Collection[str]) -> str:
    """Return a pattern for any of the names as a key, however it is quoted."""
    spellings = {re.escape(each) for name in names for each in (name, json.dumps(name)[1:-1])}
    return rf"""(?<!\w)(?:{"|".join(sorted(spellings))})["'”]?\s*+:\s*+"""


def verdict_spans(text: str, names: Collection[str]) -> list[Span]:
    """Return each object that has one of the names as a key, and each other `<response>` block, outside reasoning.

    Tags count only between objects, so one that stands in a string is text.
    """
    keyed = re.compile(key_pattern(names))
    spans: list[Span] = []
    thought: int | None = None  # how many spans came before the open reasoning tag
    block: int | None = None  # and before the open response tag
    position, unclosed, unanswered = 0, 0, False
    while mark := _MARK.search(text, position):
        start, position, tag = mark.start(), mark.end(), mark[0].lower()
        if tag == "{":
            if unclosed and text[max(start - 80, 0) : start].rstrip().endswith(('":', "[", "},")):
                continue  # a value within an object that never ends
            span = _extent(text, start)
            if (unclosed := unclosed + (not span.closed)) > MAX_UNCLOSED:
                return []
            position = span.end if span.closed else position
            spans += [span] if keyed.search(text, start, span.end) else []
        elif tag == "<response>":
            block = len(spans)
        elif tag == "</response>":
            spans += [Span(start, position, closed=False)] if block == len(spans) else []
            block = None
        elif tag.startswith("</"):  # a chat template may have written the opening tag
            del spans[thought or 0 :]
            thought, block, unanswered = None, None, False
        elif thought is None:
            thought, unanswered = len(spans), not text[:start].strip()
    return [] if unanswered else spans


def value_position(text: str, span: Span, name: str) -> int | None:
    """Return where the value of a top-level key starts in a well-formed object, after its quote if it has one."""
    depth = 0
    for piece in _MEMBER.finditer(text, span.start, span.end):
        depth += (piece[0] == "{") - (piece[0] == "}")
        if depth == 1 and piece[2] and piece[1] in (json.dumps(name), json.dumps(name, ensure_ascii=False)):
            return piece.end() + text.startswith('"', piece.end())
    return None


def _extent(text: str, start: int) -> Span:
    depth = 0
    for piece in _PIECE.finditer(text, start):
        if piece[0] == '"':  # a string that never ends
            break
        if piece[0][0] == "<":
            return Span(start, piece.start(), closed=False)
        if (depth := depth + (piece[0] == "{") - (piece[0] == "}")) == 0:
            return Span(start, piece.end(), closed=True)
    return Span(start, len(text), closed=False)
