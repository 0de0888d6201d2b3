"""Which faults may only follow from another, so that a report leads with the cause."""

import json
from collections.abc import Callable, Mapping, Sequence

from .evidence import Example
from .rules import Answer, garbage

LONG_REQUEST = 2500  # characters
# A fault in a check whose name starts so also spoils other areas' items that have such an answer. The first that fits
# is taken, and so the widest causes come first.
CAUSES: dict[str, Callable[[str, Answer], object]] = {
    "template.plain": lambda label, answer: garbage(answer),
    "reasoning.apart": lambda label, answer: answer.thoughts,
    "streaming.": lambda label, answer: answer.request.get("stream") and answer.status != "cancelled",
    "context.": lambda label, answer: len(json.dumps(answer.request)) > LONG_REQUEST,
    "cache.partial": lambda label, answer: label == "left out",  # it shares a prefix with the request after it
}


def likely_causes(examples: Mapping[str, Sequence[Example]]) -> dict[str, str]:
    """Given each failed check's examples, return the area whose fault could explain them all, where there is one."""
    follows: dict[str, str] = {}
    for start, spoils in CAUSES.items():
        if not any(check.startswith(start) and check not in follows for check in examples):
            continue
        area = start.partition(".")[0]
        for check, own in examples.items():
            spoilt = all(any(spoils(*each) for each in example.answers.items()) for example in own)
            if spoilt and check.partition(".")[0] not in (area, *follows.values()):
                follows.setdefault(check, area)
    return follows
