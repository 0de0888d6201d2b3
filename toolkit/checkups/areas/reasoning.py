"""Reasoning: thoughts and answer each land in their own field, and the switch for thinking works."""

import re

from ..check import Area, Case, Check, Item, Untestable, whole_and_streamed
from ..rules import LOSS, PASS, SKIP, UNSURE, Answers, Verdict, streams_alike

HAS_SWITCH = re.compile(r"(?i)\A(?!.*(r1|think))(?=.*(qwen-?3|glm-?4\.[5-7]|smollm3))")
"""The models whose template is known to read `enable_thinking`. Many others are made to think always."""


def _thought(item: Item) -> Case:
    return Case({"whole": item.thinking(item.look_up(item.fact))}, keeps_thoughts_apart, {"code": item.code})


def keeps_thoughts_apart(answers: Answers, code: str) -> Verdict:
    answer = answers["whole"]
    if "thoughts_in_content" in answer.repairs or "</think>" in answer.text:
        return LOSS, "thoughts are left in the answer: the server has no reasoning parser, or the wrong one"
    if answer.finish == "length":
        return SKIP, "the model thought until the cap"
    if len(answer.thoughts) > 60 and answer.thoughts.strip()[:60] in answer.text:
        return LOSS, "thoughts are repeated in the answer"
    if not answer.text.strip() and answer.thoughts.strip():
        return LOSS, "the answer lands in the reasoning, and the content is empty"
    return (PASS, "") if code in answer.text else (UNSURE, "")


def _streamed(item: Item) -> Case:
    return Case(whole_and_streamed(item.thinking(item.look_up(item.fact)), item.index), streams_thoughts_alike)


def streams_thoughts_alike(answers: Answers) -> Verdict:
    if "thoughts_in_content" in set(answers["streamed"].repairs) - set(answers["whole"].repairs):
        return LOSS, "streamed thoughts are left in the answer"
    return streams_alike(answers, "streamed replies with thinking")


def _switched_off(item: Item) -> Case:
    found, request = item.setup.found, item.thinking(item.look_up(item.fact))
    name = " ".join(item.setup.server.get(each, "") for each in ("model", "model_path"))
    if "switch" not in found and (item.setup.hosted or not HAS_SWITCH.match(name) or "ignored_switches" not in found):
        raise Untestable("no switch turns this model's thinking off, and it may have none")
    off = found.get("switch") or found["ignored_switches"][0]
    return Case({"switched off": request | off | {"max_tokens": 24}}, does_not_think)


def does_not_think(answers: Answers) -> Verdict:
    return (
        (LOSS, "the switch that turns thinking off does nothing")
        if answers["switched off"].thoughts.strip()
        else (PASS, "")
    )


def _both_ways(item: Item) -> Case:
    request = item.thinking(item.look_up(item.fact))
    return Case({"whole": request, "whole again": request}, thinks_again)


def thinks_again(answers: Answers) -> Verdict:
    first, second = answers.values()
    if bool(first.thoughts.strip()) == bool(second.thoughts.strip()):
        return PASS, ""
    return LOSS, "the same greedy request gets its reasoning only some of the time"


AREA = Area(
    "reasoning",
    (
        Check("apart", "thoughts and answers", "Thoughts and answer have a field each.", _thought, items="thought"),
        Check(
            "streamed",
            "streamed thoughts",
            "The stream is the whole reply.",
            _streamed,
            control="unstreamed",
            items="thought",
        ),
        Check("steady", "thoughts and answers", "Each reply has its reasoning.", _both_ways, 0.1, items="thought"),
        Check("switch", "the switch for thinking", "With thinking off, there is no reasoning.", _switched_off),
    ),
)
