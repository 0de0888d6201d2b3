"""The chat template: every part of a conversation reaches the model, and plain replies are clean and end."""

import json
from collections.abc import Callable
from functools import partial

from ...core import Message
from ..check import MOSTLY, Area, Body, Case, Check, Item, assistant, tool, twice, user
from ..rules import LOSS, PASS, SKIP, UNSURE, Answers, Verdict, as_steady, damage, no_garbage, reaches

Placing = Callable[[Item, str, list[str]], list[Message]]
"""Puts a fact, among sentences of filler, into one part of a conversation."""
LOOK_UP = tool("look_up", "Look a person up.", name={"type": "string"})
WORDS = ("café", "Zürich", "niño", "façade", "Привет", "naïve", "São", "smörgås")
SHORT_REPLY = 160


def in_system(item: Item, fact: str, sentences: list[str]) -> list[Message]:
    return [{"role": "system", "content": " ".join(["Be brief.", *sentences, fact])}, user(item.question)]


def in_first_turn(item: Item, fact: str, sentences: list[str]) -> list[Message]:
    # Were every earlier reply the same, a small model would give it once more.
    messages = [user(f"Hello. {fact}".strip()), assistant("Thank you. I will remember that.")]
    for sentence in sentences[1:]:
        messages += [user(f"Who is in this sentence? {sentence}"), assistant(f"A {sentence.split()[2]}.")]
    return [*messages, user(item.question)]


def in_own_turn(item: Item, fact: str, sentences: list[str]) -> list[Message]:
    return [user("Tell me something."), assistant(" ".join(["Gladly.", *sentences, fact]).strip()), user(item.question)]


def in_tool_result(item: Item, fact: str, sentences: list[str]) -> list[Message]:
    return [user(item.question), *_looked_up({item.person: " ".join(["Found.", *sentences, fact])})]


def in_second_result(item: Item, fact: str, sentences: list[str]) -> list[Message]:
    return [
        user(item.question),
        *_looked_up({"Zoe": "Not found.", item.person: " ".join(["Found.", *sentences, fact])}),
    ]


def in_own_call(item: Item, fact: str, sentences: list[str]) -> list[Message]:
    calls = _looked_up({" ".join([f"{item.person}.", *sentences, fact]): "Done."})
    return [user(f"Look {item.person} up."), *calls, assistant("I have done so."), user(item.question)]


def _looked_up(results: dict[str, str]) -> list[Message]:
    """Return a message that looks up each name, and a message for each result."""
    ids = {name: f"call0000{place}" for place, name in enumerate(results, 1)}
    functions = {name: {"name": "look_up", "arguments": json.dumps({"name": name})} for name in results}
    calls = [{"id": ids[name], "type": "function", "function": functions[name]} for name in results]
    answers = [{"role": "tool", "tool_call_id": ids[name], "content": text} for name, text in results.items()]
    return [assistant("") | {"tool_calls": calls}, *answers]


def in_middle_part(item: Item, fact: str, sentences: list[str]) -> list[Message]:
    texts = ("Read this. ", f"{' '.join(['Here it is.', *sentences, fact])}\n\n", item.question)
    return [user([{"type": "text", "text": text} for text in texts])]


def _requests(placing: Placing, item: Item, size: int) -> dict[str, Body]:
    item.needs_room(size * (36 if placing is in_first_turn else 10))
    sentences = [item.filler(10) for _ in range(size)]
    tools: Body = {"tools": [LOOK_UP]} if placing in (in_tool_result, in_second_result, in_own_call) else {}
    # The control has the fact as far from the question, so only the part that holds it differs.
    parts = (item.fact, *sentences) if placing is in_first_turn else (*sentences, item.fact)
    return {
        "control": item.look_up(*parts),
        "left out": item.request(placing(item, "", sentences), **tools),
        "given": item.request(placing(item, item.fact, sentences), **tools),
    }


def _arrives(placing: Placing, subject: str, item: Item) -> Case:
    requests = _requests(placing, item, item.size)
    return Case(requests, reaches, {"wanted": item.code, "subject": subject}, follow_up=item.sampled(requests))


def _always_arrives(placing: Placing, fault: str, item: Item) -> Case:
    requests = _requests(placing, item, 2 * (placing is in_first_turn))
    return Case(twice(requests["given"], requests["control"]), as_steady, {"wanted": item.code, "fault": fault})


def _plain(item: Item) -> Case:
    request = item.request(item.story(), 40) if item.index % 2 else item.look_up(item.fact, tokens=40)
    return Case({"plain": request}, no_garbage, {"subject": "plain replies"})


def _short_question(item: Item) -> Case:
    return Case({"plain": item.look_up(item.fact, tokens=SHORT_REPLY)}, stops)


def stops(answers: Answers) -> Verdict:
    answer = answers["plain"]
    if answer.finish != "length":
        return PASS, ""
    return (LOSS, "replies to a short question never stop") if answer.text.strip() else (SKIP, "it was still thinking")


def _other_scripts(item: Item) -> Case:
    text = f"{item.person} wrote {' and '.join(item.rng.sample(WORDS, 2))} today"
    return Case({"given": item.copy(text, 32)}, keeps_characters, {"text": text})


def keeps_characters(answers: Answers, text: str) -> Verdict:
    lines = [line.strip(' ."') for line in answers["given"].text.splitlines()]
    if any(text in line for line in lines):
        return PASS, ""
    if any(damage(text, line) == "lose their non-ASCII characters" for line in lines):
        return LOSS, "prompts or replies lose their non-ASCII characters"
    return UNSURE, ""


def _part(name: str, subject: str, placing: Placing, size: int, unit: str = "sentences of filler") -> Check:
    draw = partial(_arrives, placing, subject)
    expected = f"The reply gives the code that {subject} holds."
    return Check(name, subject, expected, draw, MOSTLY, size=size, unit=unit)


def _steady_part(name: str, subject: str, placing: Placing) -> Check:
    draw = partial(_always_arrives, placing, f"{subject} reaches the model only some of the time")
    expected = "The same greedy request gets the code each time."
    return Check(f"{name}_always", subject, expected, draw, control="in a plain message", items="steady")


AREA = Area(
    "template",
    (
        Check("plain", "plain replies", "A plain request gets ordinary text.", _plain),
        Check("ending", "the end of a reply", "A short question gets a reply that ends.", _short_question, MOSTLY),
        _part("system", "the system prompt", in_system, 12),
        _part("history", "an earlier turn", in_first_turn, 8, "turns"),
        _part("own_turn", "the model's earlier reply", in_own_turn, 1),
        _part("tool_result", "a tool's result", in_tool_result, 8),
        _part("second_result", "a second tool's result", in_second_result, 1),
        _part("own_call", "the model's earlier call", in_own_call, 1),
        _part("long_system", "the end of a long system prompt", in_system, 120),
        _part("long_history", "the start of a long conversation", in_first_turn, 40, "turns"),
        _part("parts", "a later part of a message", in_middle_part, 1),
        _steady_part("system", "the system prompt", in_system),
        _steady_part("history", "an earlier turn", in_first_turn),
        _steady_part("tool_result", "a tool's result", in_tool_result),
        Check("characters", "non-ASCII text", "A copied text keeps its characters.", _other_scripts, MOSTLY),
    ),
)
