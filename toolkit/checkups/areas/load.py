"""Load: replies are as good in a crowd of mixed lengths, and after cancelled streams, as they are alone."""

from ..check import Area, Body, Case, Check, Item, Untestable
from ..rules import GAIN, LOSS, PASS, UNSURE, Answers, Verdict, as_good, is_right

FILLER_TOKENS = (0, 40, 10, 160, 0, 20, 0, 80)
SHORTEST_WAIT = 0.06  # seconds: a stream must reach the server before it can be cancelled


def _crowd(item: Item) -> Case:
    if item.setup.crowd < 2:
        raise Untestable("the endpoint's concurrency is 1")
    members = [
        Item(item.setup, f"load.member_{place}", item.index) for place in range(min(item.size, item.setup.crowd))
    ]
    requests: list[Body] = [
        each.look_up(each.fact, each.filler(FILLER_TOKENS[place % len(FILLER_TOKENS)]), stream=place % 3 == 2)
        for place, each in enumerate(members)
    ]
    # The crowd goes first, so that a faulty cache cannot pass for a fault of load.
    crowd, alone = ({f"{way} {n}": request for n, request in enumerate(requests)} for way in ("crowd", "alone"))
    facts = {"codes": [each.code for each in members]}
    return Case(crowd | alone, as_good_in_a_crowd, facts, together=list(crowd), size=len(members))


def as_good_in_a_crowd(answers: Answers, codes: list[str]) -> Verdict:
    """Replies in one batch fail together, so a crowd counts as one item."""
    crowd, alone = (
        sum(is_right(answers[f"{way} {place}"], code) for place, code in enumerate(codes)) for way in ("crowd", "alone")
    )
    if crowd == alone:
        return (PASS, "") if alone else (UNSURE, "")
    return (LOSS, "replies are worse among concurrent requests than alone") if crowd < alone else (GAIN, "")


def _after_cancelling(item: Item) -> Case:
    before, after = (item.look_up(item.tag(), item.fact) for _ in range(2))
    long = item.request(f"Begin with the number {item.new_code()}. {item.story()} Make it long.", 200, stream=True)
    facts = {"control": "before", "varied": "after", "wanted": item.code}
    fault = "the reply that follows a cancelled stream is worse"
    # Some are dropped while the prompt is read, and some while the reply is written.
    seconds = max(item.setup.seconds, SHORTEST_WAIT) * (0.5, 1.0, 1.5)[item.index % 3]
    requests = {"before": before, "cancelled": long, "after": after}
    return Case(requests, as_good, facts | {"fault": fault}, cancel_after={"cancelled": round(seconds, 3)})


AREA = Area(
    "load",
    (
        Check(
            "crowd",
            "concurrent requests",
            "Each request gets its own code, as it does alone.",
            _crowd,
            0.05,
            control="alone",
            size=32,
            unit="concurrent requests",
            share=0.3,
        ),
        Check(
            "cancel",
            "cancelled streams",
            "The next request gets its code.",
            _after_cancelling,
            0.02,
            control="before it",
        ),
    ),
)
