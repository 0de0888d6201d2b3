"""What a check-up found, as plain values: its faults, and an outcome for each check and area."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...analyses.comparing.markup import counted
from ...analyses.showing import shortened
from ..core.html import brief
from .causes import likely_causes
from .evidence import Example, Tally, missed_share
from .examination import Examination
from .promises import PROMISES
from .rules import GAIN, PROOF, Answer

REPRO_ITEMS = 4
FAILED = "failed"
"""The name of the row that an area gets if some of its requests failed."""


@dataclass(frozen=True)
class Fault:
    """One fault of a server.

    Attributes:
        check: The check that found it, such as "tools.streamed".
        summary: The fault in words, with its count.
        smallest: The size of the smallest item that showed it, such as "2 turns", if it could be shrunk.
        expected, got: What a sound server does, and what this one gave for each request of one item.
        repro: What its repro script needs.
        follows: The area of another fault that may be its cause, or the empty string.
    """

    area: str
    check: str
    summary: str
    smallest: str
    expected: str
    got: dict[str, str]
    repro: dict[str, Any]
    follows: str = ""


def faults_of(examination: Examination, shrunk: Mapping[str, list[Example]]) -> list[Fault]:
    """Return the faults, causes first, and in each area first those that one case proves."""
    shown: dict[str, list[Example]] = {}
    faults, explained = [], {each.area for each in examination.tallies if each.is_fault}
    for (area, promise), seen in examination.broken.items():
        if len(seen) >= promise.needed and (promise.area or not explained & {area, "template"}):
            source = Counter(tally.name for tally, _ in seen).most_common(1)[0][0]
            tally, examples = next(each for each, _ in seen if each.name == source), [each for _, each in seen]
            own = [example for each, example in seen if each is tally]
            shown[f"{area}.{promise.name}"] = examples
            summary = f"{examples[0].fault} ({counted(len(examples), 'time')})"
            repro = _repro(tally, own, len(own) / tally.drawn) | {"proof": True}
            faults.append(Fault(area, f"{area}.{promise.name}", summary, "", promise.expected, _got(own[0]), repro))
    for tally in sorted(
        (each for each in examination.tallies if each.is_fault), key=lambda each: not each.counts[PROOF]
    ):
        examples, shown[tally.name] = shrunk.get(tally.name, tally.examples), tally.examples
        first = tally.examples[0].case.size or tally.check.size
        size = examples[0].case.size if 0 < examples[0].case.size < first else 0
        smallest = _sized(size, tally.check.unit) if size else ""
        repro = _repro(tally, examples, tally.losses / tally.judged)
        # For a bisection: small, and yet clear of the edge at which the fault begins.
        repro["size"] = min(2 * size, first) or None
        faults.append(
            Fault(tally.area, tally.name, _summary(tally), smallest, tally.check.expected, _got(examples[0]), repro)
        )
    order = [area.name for area in examination.areas]
    minor = tuple(f".{each.name}" for each in PROMISES if each.needed > 1)
    causes = likely_causes(shown)
    faults = [replace(fault, follows=causes.get(fault.check, "")) for fault in faults]
    return sorted(faults, key=lambda each: (bool(each.follows), order.index(each.area), each.check.endswith(minor)))


def _sized(size: int, unit: str) -> str:
    return f"{size:,} {unit}" if size > 1 else "1 " + re.sub(r"s\b", "", unit, count=1)


def _summary(tally: Tally) -> str:
    if tally.counts[PROOF]:
        return tally.fault
    reverse = f"; {tally.counts[GAIN]} of {tally.judged} {tally.check.control}" if tally.check.control else ""
    alike = sum(each.fault == tally.fault for each in tally.examples)
    others = f", and {tally.losses - alike} more in other ways" if alike < tally.losses else ""
    return f"{tally.fault} ({alike} of {tally.judged}{others}{reverse})"


def _repro(tally: Tally, examples: Sequence[Example], share: float) -> dict[str, Any]:
    rule = examples[0].case.rule
    items = [
        {
            "requests": {label: answer.request for label, answer in example.answers.items()},
            "facts": example.case.facts,
            "together": example.case.together,
            "cancel_after": example.case.cancel_after,
        }
        for example in examples[:REPRO_ITEMS]
        if example.case.rule is rule
    ]
    about = {"source": tally.name, "rule": [rule.__module__, rule.__name__], "share": share, "early": tally.check.early}
    return json.loads(json.dumps(about | {"proof": bool(tally.counts[PROOF]), "items": items}))


def _got(example: Example) -> dict[str, str]:
    return {label: _written(answer) for label, answer in example.answers.items() if answer.finish or answer.error}


def _written(answer: Answer) -> str:
    if answer.status != "ok":
        return answer.error
    parts = [f"reasoning {shortened(answer.thoughts, 160)!r}"] if answer.thoughts else []
    parts += [repr(shortened(answer.text, 400))] if answer.text or not answer.calls else []
    parts += [f"{name}({shortened(arguments, 200)})" for name, arguments in answer.calls]
    return f"{', '.join(parts)} [{answer.finish}; tokens: {answer.prompt_tokens} in, {answer.completion_tokens} out]"


def check_rows(examination: Examination) -> list[dict[str, Any]]:
    """Return a row for each check. `rules_out` is the least share of requests that an unseen fault cannot have hit."""
    rows = []
    for tally in (each for each in examination.tallies if each.untestable != ""):
        outcome = "fault" if tally.is_fault else "ok" if tally.is_tested and not tally.is_undecided else "untested"
        rules_out = missed_share(tally.losses, tally.tested) if tally.check.finds_rare_faults else 1.0
        counts = {"items": tally.judged, "losses": tally.losses, "gains": tally.counts[GAIN]}
        counts |= {"p_value": tally.p_value}
        reason = (
            f"too few items to decide whether {_summary(tally)}"
            if tally.is_undecided and tally.losses
            else tally.why_untested
        )
        rows.append(
            {"area": tally.area, "check": tally.name, "subject": tally.check.subject, "outcome": outcome, **counts}
            | {"rules_out": round(rules_out, 3) if outcome == "ok" else None, "undecided": tally.is_undecided}
            | {"reason": reason if outcome == "untested" else ""}
        )
    for area in examination.areas:
        if errors := examination.sender.failures.get(area.name):
            rows.append(_failure_row(area.name, errors))
    return rows


def _failure_row(area: str, errors: Sequence[str]) -> dict[str, Any]:
    """A request that keeps failing proves no fault, since the cause may lie on the way. But it allows no pass."""
    reason = f"{counted(len(errors), 'request')} failed ({brief(Counter(errors).most_common(1)[0][0], 160)})"
    about = {"area": area, "check": f"{area}.{FAILED}", "subject": "requests", "outcome": "untested"}
    counts = {"items": 0, "losses": 0, "gains": 0, "p_value": 1.0, "rules_out": None}
    return about | counts | {"undecided": True, "reason": reason}


def area_row(area: str, checks: Sequence[Mapping[str, Any]], faults: Sequence[Fault], note: str) -> dict[str, str]:
    """Return an area's `outcome` and `evidence`, given all the checks and faults."""
    own = [each for each in checks if each["area"] == area]
    if found := [each for each in faults if each.area == area]:
        distinct = {each.summary.partition(" (")[0]: each for each in found}.values()
        words = [each.summary + (f", shrunk to {each.smallest}" if each.smallest else "") for each in distinct]
        words += [f"this may follow from the fault in {found[0].follows}"] if found[0].follows else []
        return {"area": area, "outcome": "fault", "evidence": _sentences(*words)}
    if blocking := next((each for each in own if each["undecided"]), own[0] if own[0]["reason"] else None):
        return {"area": area, "outcome": "untested", "evidence": _sentences(blocking["reason"])}
    passed = [each for each in own if each["outcome"] == "ok"]
    rare = [each for each in passed if each["rules_out"] < 0.5]
    constant = _subjects([each for each in passed if each["subject"] not in {other["subject"] for other in rare}])
    share = max((each["rules_out"] for each in rare), default=0)
    ruled_out = [f"Passed: {_subjects(rare)} (a fault in under {share:.0%} of requests could be missed)"] * bool(rare)
    ruled_out += [f"Passed on a few items: {constant} (an intermittent fault could be missed)"] * bool(constant)
    untested: dict[str, list[Mapping[str, Any]]] = {}
    for each in own:
        if each["reason"] and each["subject"] not in {other["subject"] for other in passed}:
            untested.setdefault(each["reason"], []).append(each)
    left_out = [f"Not tested: {_subjects(rows)} ({reason})" for reason, rows in untested.items()]
    return {"area": area, "outcome": "ok", "evidence": _sentences(note, *ruled_out, *left_out)}


def context_note(found: Mapping[str, Any]) -> str:
    """Say how far the context was tested, and what the model recalled."""
    if not (recall := found.get("recall")):
        return ""
    right = sum(row["right"] for row in recall)
    note = f"Recalled {right} of {len(recall)} codes in prompts of up to {found['longest']:,} tokens"
    return f"{note}; {found['left_out']}" if "left_out" in found else note


def _subjects(rows: Sequence[Mapping[str, Any]]) -> str:
    return ", ".join(dict.fromkeys(each["subject"] for each in rows))


def _sentences(*texts: str) -> str:
    """Join texts as sentences. One that opens with the name of a field keeps its case."""
    names = ("stop ", "usage ", "top_p", "tool_choice", "temperature")
    return " ".join(f"{text if text.startswith(names) else text[0].upper() + text[1:]}." for text in texts if text)
