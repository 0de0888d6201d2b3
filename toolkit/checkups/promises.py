"""Invariants that the protocol promises. Every reply of a check-up is tested against them, whatever its check."""

import json
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from .rules import LOSS, PASS, Answer, Answers, Verdict, garbage


class Promise(NamedTuple):
    """Something that no reply may do. It is a fault once `needed` items have shown it.

    With no `area`, it counts in the area of the check that met it, unless that area or `template` has another fault.
    """

    name: str
    area: str
    expected: str
    rule: Callable[..., Verdict]
    needed: int = 1


def cap_of(answer: Answer) -> int:
    return answer.request.get("max_tokens") or answer.request.get("max_completion_tokens") or 0


def words_in(answer: Answer) -> int:
    """Return the fewest tokens that a reply can have taken, whatever its usage says."""
    return len(f"{answer.thoughts} {answer.text}".split())


def foreign_codes(answer: Answer, codes: Collection[str]) -> list[str]:
    written = re.findall(r"(?<!\d)\d{9}(?!\d)", f"{answer.text} {answer.thoughts} {answer.calls}")
    return [code for code in written if code in codes and code not in json.dumps(answer.request)]


def keeps_to_itself(answers: Answers, codes: Collection[str]) -> Verdict:
    if any(foreign_codes(answer, codes) for answer in answers.values()):
        return LOSS, "a reply holds a code that only another request was sent"
    return PASS, ""


def keeps_to_the_cap(answers: Answers) -> Verdict:
    for answer in answers.values():
        # Some services cap the answer alone, and not the thoughts.
        if not answer.thoughts and 0 < cap_of(answer) < max(words_in(answer), (answer.completion_tokens or 0) - 1):
            return LOSS, "replies are longer than max_tokens"
    return PASS, ""


def writes_up_to_the_cap(answers: Answers, context: int) -> Verdict:
    for answer in answers.values():
        written, cap = answer.completion_tokens or 0, cap_of(answer)
        if answer.finish == "length" and 0 < written < 0.9 * cap - 2 and (answer.prompt_tokens or 0) + cap < context:
            return LOSS, "replies are cut off before max_tokens"
    return PASS, ""


def counts_its_tokens(answers: Answers) -> Verdict:
    for answer in answers.values():
        if answer.completion_tokens is not None and answer.completion_tokens < 0.8 * words_in(answer) - 2:
            return LOSS, "usage counts fewer tokens than the reply has words"
    return PASS, ""


def ends_its_streams(answers: Answers) -> Verdict:
    for answer in answers.values():
        broken = {answer.status, *answer.failed_attempts} & {"cut_stream", "bad_response"}
        if "text_deltas" in answer.repairs:
            return LOSS, "a stream's deltas do not add up to its final text"
        if broken and answer.request.get("stream"):
            return LOSS, "streams end with no finish reason" if "cut_stream" in broken else "streams cannot be parsed"
    return PASS, ""


def numbers_its_calls(answers: Answers) -> Verdict:
    if any("call_index" in answer.repairs for answer in answers.values()):
        return LOSS, "parallel calls are streamed at one index, so clients merge them"
    return PASS, ""


def writes_text(answers: Answers) -> Verdict:
    """Garbage that spoils a check's controls too would otherwise pass for a weak model."""
    for answer in answers.values():
        request = answer.request
        plain = request.get("temperature") == 0 and not request.keys() & {"tools", "stop", "response_format"}
        if not plain or not json.dumps(request, ensure_ascii=False).isascii() or answer.thoughts:
            continue
        if answer.finish == "length" and (cap_of(answer) < 10 or not answer.text.strip()):
            continue  # the cap fell within a message's header, or within hidden thoughts
        # A weak model does loop, but over words.
        if re.search(r"([^\s\w=*_-])\1{15}", answer.text):
            return LOSS, "some replies are one character repeated"
        if "loop" not in answer.symptoms and (how := garbage(answer)):
            return LOSS, f"some replies {how}"
    return PASS, ""


# What a broken connection or an odd token can also cause has to be seen three times.
PROMISES = (
    Promise("leak", "load", "A reply draws only on its own request.", keeps_to_itself),
    Promise("over_cap", "sampling", "A reply has at most max_tokens tokens.", keeps_to_the_cap, 2),
    Promise(
        "under_cap", "sampling", 'A reply that finishes with "length" has max_tokens tokens.', writes_up_to_the_cap, 3
    ),
    Promise("usage", "streaming", "completion_tokens counts the reply's tokens.", counts_its_tokens, 3),
    Promise("broken", "streaming", "A stream is well formed, and ends with a finish reason.", ends_its_streams, 3),
    Promise("index", "tools", "Each streamed call has an index of its own.", numbers_its_calls),
    Promise("text", "", "A greedy request gets ordinary text.", writes_text, 4),
)
