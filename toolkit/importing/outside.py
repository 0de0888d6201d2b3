"""A reply that was made elsewhere, before it is matched to a turn."""

from typing import NamedTuple

from ..endpoints.reply import Reply
from ..files.values import Place


class Outside(NamedTuple):
    """A reply and whatever its source says about where it belongs."""

    place: Place
    reply: Reply
    case: str | None = None
    turn: int | None = None
    sample: int = 0
    condition: str | None = None
    by_row: bool | None = None
    """Whether `turn` counts rows as the MLCommons flat format does, not requests. None if the source doesn't say."""
