"""Rules that judge the answers to one item. Repro scripts copy them, so they use only the standard library."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

PASS = "pass"
"""The fault could have shown, and did not."""
LOSS = "loss"
"""Evidence for the fault, which a sound server also gives now and then."""
GAIN = "gain"
"""The opposite of a loss: the control did worse."""
UNSURE = "unsure"
"""The model was wrong, in a way that does not point to the server."""
SKIP = "skip"
"""The item could not show the fault, as when the model failed its control."""
PROOF = "proof"
"""Something that a sound server never does."""

GARBAGE = {
    "leaked_markup": "leak special tokens",
    "garbled": "are garbled",
    "language_switch": "switch to another script",
    "loop": "repeat themselves in a loop",
    "empty": "are empty",
}


@dataclass
class Answer:
    """A reply, with the chat request that it answers. `calls` has each tool call's name and its arguments' text."""

    request: dict[str, Any]
    status: str = "ok"
    error: str = ""
    text: str = ""
    thoughts: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)
    finish: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    symptoms: dict[str, str] = field(default_factory=dict)
    repairs: list[str] = field(default_factory=list)
    failed_attempts: list[str] = field(default_factory=list)
    seconds: float = 0.0


Answers = dict[str, Answer]
Verdict = tuple[str, str]
"""One of the outcomes above. For a loss or a proof, the fault in words; for a skip, the reason."""


def parsed(text: str) -> Any:
    """Return a JSON text's value, or None."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def garbage(answer: Answer) -> str:
    """Say how a reply is garbage, in words that complete "replies ...". The empty string means that it is not."""
    still_thinking = answer.finish == "length" and not answer.text.strip() and bool(answer.thoughts)
    return "" if still_thinking else next((words for name, words in GARBAGE.items() if name in answer.symptoms), "")


def is_right(answer: Answer, wanted: str) -> bool:
    """Return whether a reply holds the known answer, and no garbage."""
    return wanted in answer.text.replace(",", "") and not garbage(answer)


def said(answer: Answer) -> tuple[Any, ...]:
    """Return what the model wrote, apart from outer white space and the spelling of JSON."""
    calls = [(name, parsed(text) or text) for name, text in answer.calls]
    return answer.text.strip(), answer.thoughts.strip(), calls


def contrast(control: bool, varied: bool, fault: str) -> Verdict:
    """Judge two ways of asking that a sound server gets right equally often."""
    if control == varied:
        return (PASS, "") if control else (UNSURE, "")
    return (LOSS, fault) if control else (GAIN, "")


def as_good(answers: Answers, control: str, varied: str, wanted: str, fault: str) -> Verdict:
    """The answer labelled `varied` should be right as often as the one labelled `control`."""
    return contrast(is_right(answers[control], wanted), is_right(answers[varied], wanted), fault)


def no_garbage(answers: Answers, subject: str) -> Verdict:
    """The last reply should be ordinary text."""
    how = garbage(list(answers.values())[-1])
    return (LOSS, f"{subject} {how}") if how else (PASS, "")


def same_prompt(answers: Answers) -> bool:
    """Return whether the model seems to have read the same prompt with a part as without it.

    A model that overlooks the part can give the same greedy reply to both, but not the same sampled one.
    """
    ways = [way for way in ("", ", sampled") if f"given{way}" in answers]
    return all(said(answers[f"given{way}"]) == said(answers[f"left out{way}"]) for way in ways)


def reaches(answers: Answers, wanted: str, subject: str) -> Verdict:
    """A part of the request should reach the model.

    A wrong answer alone may be the model's. It counts only if it is exactly the reply that comes when the fact is left
    out, and either the prompt's token count is the same too, or the model finds the fact in a plain message.
    """
    given, without = answers["given"], answers["left out"]
    if wanted in f"{given.text.replace(',', '')} {given.calls}":
        return PASS, ""
    control, counted = answers["control"], given.prompt_tokens != without.prompt_tokens
    if not counted and given.prompt_tokens != control.prompt_tokens and said(given) == said(without):
        return PROOF, f"{subject} does not reach the model"
    if wanted not in f"{control.text.replace(',', '')} {control.calls}":
        return SKIP, "the model fails at this even in a plain message"
    if "tools" not in control.request and (given.calls or "call_in_text" in given.symptoms):
        return SKIP, "the model calls a tool in place of answering"
    if not same_prompt(answers):
        return UNSURE, ""
    return LOSS, f"{subject} has no effect on the reply" + ", though usage counts its tokens" * counted


def as_steady(answers: Answers, wanted: str, fault: str) -> Verdict:
    """A greedy request that is sent twice should be right once and wrong once no more often than a plain one is.

    This finds a fault that comes and goes, however hard the request is for the model.
    """
    given, control = (
        [wanted in str(said(answers[label + n])) for n in ("", " again")] for label in ("given", "control")
    )
    if not any(given) and control[0] == control[1]:
        return UNSURE, ""
    return contrast(control[0] == control[1], given[0] == given[1], fault)


def streams_alike(answers: Answers, subject: str) -> Verdict:
    """A stream should differ from the whole reply no more often than a second whole reply does."""
    whole, again, streamed = answers["whole"], answers["whole again"], answers["streamed"]
    if not difference(again, streamed):  # the first of the three missed the cache, which can change the arithmetic
        return PASS, ""
    how = difference(whole, streamed)
    return contrast(not difference(whole, again), not how, f"{subject} {how}")


def difference(whole: Answer, other: Answer) -> str:
    """Say how a reply differs from the whole one, or return the empty string."""
    if len(whole.calls) != len(other.calls):
        return "lose or merge calls" if len(other.calls) < len(whole.calls) else "have extra calls"
    for (name, arguments), (other_name, other_arguments) in zip(said(whole)[2], said(other)[2], strict=True):
        if name != other_name:
            return "name another tool"
        if isinstance(arguments, dict) and not isinstance(other_arguments, dict):
            return "have arguments that are not JSON"
        if arguments != other_arguments:
            texts = [
                " ".join(map(str, each.values())) for each in (arguments, other_arguments) if isinstance(each, dict)
            ]
            return f"{(len(texts) == 2 and damage(*texts)) or 'differ'} in their arguments"
    if whole.text.strip() != other.text.strip():
        return damage(whole.text.strip(), other.text.strip()) or "have other text than whole ones"
    if whole.thoughts.strip() != other.thoughts.strip():
        return "have other reasoning than whole ones"
    if whole.finish != other.finish:
        return f"finish with {other.finish!r} where whole ones finish with {whole.finish!r}"
    counts = [(each.prompt_tokens, each.completion_tokens) for each in (whole, other)]
    if counts[1] == (None, None):
        return "have no usage" if any(counts[0]) and "stream_options" in other.request else ""
    return "have other token counts than whole ones" if counts[0] != counts[1] else ""


def damage(text: str, got: str) -> str:
    """Name the mechanical damage that turns a text into `got`. Any other change gives the empty string."""
    kinds = {"newlines": r"\n", "quotes": '"', "backslashes": r"\\", "non-ASCII characters": r"[^\x00-\x7f]"}
    if got == text:
        return ""
    if got.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", '"').replace("&amp;", "&") == text:
        return "have HTML escapes"
    if got.count("\n") == text.count("\n") and "".join(text.split()) == "".join(got.split()):
        return "lose white space"
    for name, pattern in kinds.items():
        pieces = [re.escape(piece.strip()) for piece in re.split(f"(?:{pattern})+", text)]
        # What is left of a character: nothing, a placeholder, an escape, or its bytes read as Latin-1.
        latin = r"|[\xc2-\xf4][^\x00-\x7f]+" if name.startswith("non") else ""
        remains = rf'(?:[\s?\ufffd]|\\u\w{{4}}|\\[n"\\]?{latin})*+'
        if len(pieces) > 1 and re.fullmatch(remains.join(pieces), got):
            return f"lose their {name}"
    if text.startswith(got):
        return "lose their end"
    return "lose their start" if text.endswith(got) else ""
