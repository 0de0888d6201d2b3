"""The prefix cache: a prompt that hits it is answered as well as one that does not.

A cold twin differs from the cached prompt only in its first words, so a sound server gets both right equally often.
"""

from functools import partial

from ...core import Message
from ..check import NAMES, Area, Body, Case, Check, Item, assistant, user
from ..rules import SKIP, Answers, Verdict, as_good

EXPECTED = "The cached prompt gets the code, as the cold one does."


def _text(item: Item) -> tuple[str, str]:
    """Return the two halves of a text. Its length varies, so that it ends at different places in a cache block."""
    item.needs_room(item.size)
    return item.filler(item.size // 2), item.filler(item.size // 2 + 10 * (item.index % 4))


def _case(item: Item, requests: dict[str, Body], cached: str, fault: str) -> Case:
    return Case(requests, as_good_when_cached, {"cached": cached, "code": item.code, "fault": fault})


def as_good_when_cached(answers: Answers, cached: str, code: str, fault: str) -> Verdict:
    if answers[cached].cached_tokens == 0 and "at the start" not in answers:
        return SKIP, "the server reports no cache hit"
    return as_good(answers, "cold", cached, code, fault)


def _full_hit(item: Item) -> Case:
    start, end = _text(item)
    request = item.look_up(item.tag(), start, item.fact, end)
    return _case(item, {"cold": request, "again": request}, "again", "a prompt that is sent again is answered worse")


def _partial_hit(item: Item) -> Case:
    """Share a prefix with an earlier prompt, and then differ from it: in the code, in the question, or by a turn."""
    (start, end), tag, other_tag = _text(item), item.tag(), item.tag()
    other = item.rng.choice([name for name in NAMES if name != item.person])
    other_fact = f"The code of {other} is {item.new_code()}."
    stale_fact = f"The code of {item.person} is {item.new_code()}."

    def prompts(opening: str) -> list[list[Message]]:
        if item.index % 3 == 0:
            return [[user(f"{opening} {start} {end} {fact}\n\n{item.question}")] for fact in (stale_fact, item.fact)]
        text = f"{opening} {start} {item.fact} {end}"
        if item.index % 3 == 1:
            return [[user(f"{text} {other_fact}\n\nWho is named last?")], [user(f"{text}\n\n{item.question}")]]
        first = [user(f"{text}\n\nSay OK.")]
        return [first, [*first, assistant("OK."), user(item.question)]]

    earlier, later = prompts(tag)
    requests = {
        "cold": item.request(prompts(other_tag)[1]),
        "earlier": item.request(earlier, 12),
        "partly cached": item.request(later),
    }
    return _case(item, requests, "partly cached", "a prompt that shares a prefix with an earlier one is answered worse")


def _evicted(item: Item) -> Case:
    start, end = _text(item)
    old, cold = (item.look_up(item.tag(), start, item.fact, end) for _ in range(2))
    fault = "a prompt that is sent again after other traffic is answered worse"
    return _case(item, {"at the start": old, "cold": cold, "much later": old}, "much later", fault)


_check = partial(Check, expected=EXPECTED, tolerance=0.02, control="when cold", cold=True, unit="tokens of filler")
AREA = Area(
    "cache",
    (
        _check("full", "repeated prompts", draw=_full_hit, size=160),
        _check("partial", "shared prefixes", draw=_partial_hit, size=160),
        _check("long_full", "long prompts", draw=_full_hit, size=1400, share=0.2),
        _check("long_partial", "long prompts", draw=_partial_hit, size=1400, share=0.2),
        _check("evicted", "prompts sent again much later", draw=_evicted, size=60, unit="", most=16, early=True),
    ),
)
