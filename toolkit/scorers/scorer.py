"""What a scorer is."""

from typing import Protocol

from ..conversations.conversation import Reference
from ..endpoints.reply import Reply


class Scorer(Protocol):
    """Anything callable with a reply and its reference. It returns a number, or None for an unscorable turn.

    A scorer that takes the reply alone is also called for turns with no reference. Optional attributes:

    - `metric`: the name in the score table, in place of the function's or class's name.
    - `unit`: such as "s" or "tokens". A metric with a unit is never assumed to lie in [0, 1].
    - `higher_is_better`: False for costs.
    """

    def __call__(self, reply: Reply, reference: Reference, /) -> float | None: ...


class ReplyScorer(Protocol):
    """A scorer that needs no reference."""

    def __call__(self, reply: Reply, /) -> float | None: ...
