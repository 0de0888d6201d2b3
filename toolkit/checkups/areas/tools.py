"""Tool calls: the server shows the model its tools, and hands back its calls whole."""

import json
import re
from functools import partial
from typing import Any

from ..check import MOSTLY, Area, Asker, Body, Case, Check, Item, Setup, Untestable, tool, twice, whole_and_streamed
from ..rules import (
    LOSS,
    PASS,
    PROOF,
    SKIP,
    UNSURE,
    Answers,
    Verdict,
    as_steady,
    damage,
    parsed,
    reaches,
    same_prompt,
    streams_alike,
)

TEXT = {"type": "string"}
NOTE = tool("save_note", "Save a note.", text=TEXT)
WEATHER = tool("get_weather", "Get the weather in a city.", city=TEXT)
ADDRESS = {"type": "object", "properties": {"city": TEXT, "floor": {"type": "integer"}}, "required": ["city", "floor"]}
PARCEL = tool(
    "send_parcel",
    "Send a parcel.",
    to=ADDRESS,
    tags={"type": "array", "items": TEXT},
    kilos={"type": "number"},
    insured={"type": "boolean"},
)
CITIES = ("Paris", "Rome", "Tokyo", "Cairo", "Lima", "Oslo", "Madrid", "Berlin", "Dublin", "Vienna", "Athens", "Havana")
VERBS, THINGS = ("open", "close", "clean", "paint", "move", "lock"), ("door", "gate", "box", "shed", "van", "safe")
DECOYS = [tool(f"{verb}_{thing}", f"{verb.title()} the {thing}.") for thing in THINGS for verb in VERBS]
WORDINGS = ("Call {name} with these arguments: {arguments}", "Use the tool {name}. Its arguments are {arguments}")
VALUES = {
    "newlines": "1. Open gate {number}\n2. Call {person}",
    "quotes": 'print("{person}", {number})',
    "markup": "<b>{person}</b> & {number}",
    "long texts": "{words} with {number}",
    "backslashes": "C:\\docs\\{person}\\{number}",
    "non-ASCII characters": "Café Привет 你好 {number}",
}
ENABLE = "vLLM needs --enable-auto-tool-choice and --tool-call-parser, SGLang --tool-call-parser, and llama.cpp --jinja"
NO_CALL = "the model made no call"
CALL_TOKENS, SHORT_CALL = 128, 48


async def prepare(asker: Asker, setup: Setup) -> None:
    """Find a wording that gets a call, streamed or not. With none, the checks that need no call still run."""
    for setup.found["call_wording"] in WORDINGS:
        for index in range(2):
            item = Item(setup, "tools.setup", index)
            answer = (await asker.ask(item, {"call": _note(item, item.code) | {"stream": bool(index)}}))["call"]
            if answer.calls or (index and "call_in_text" in answer.symptoms):
                setup.found["calls"] = bool(answer.calls)
                return


def _call(item: Item, offered: dict[str, Any], arguments: dict[str, Any]) -> Body:
    wording = item.setup.found.get("call_wording", WORDINGS[0])
    prompt = wording.format(name=offered["function"]["name"], arguments=json.dumps(arguments, ensure_ascii=False))
    return item.request(prompt, CALL_TOKENS, tools=[offered])


def _note(item: Item, text: str) -> Body:
    return _call(item, NOTE, {"text": text})


def _needs_calls(item: Item) -> None:
    if not item.setup.found.get("calls"):
        raise Untestable(NO_CALL)


def _awkward(item: Item) -> str:
    return f'Café 你好\nprint("{item.code}")'


def _offered(item: Item) -> Case:
    """Ask for a tool by its purpose alone, so that only the list of tools can give its name."""
    wanted = tool(f"ring_bell_{item.code[:4]}", "Ring the bell.")
    decoys, prompt = DECOYS[: item.size - 1], f"Ring the bell for {item.person}, please."
    requests = {
        "control": item.request(prompt, SHORT_CALL, tools=[wanted]),
        "left out": item.request(prompt, SHORT_CALL, **({"tools": decoys} if decoys else {})),
        "given": item.request(prompt, SHORT_CALL, tools=[*decoys, wanted]),
    }
    facts, follow_up = {"wanted": wanted["function"]["name"]}, item.sampled(requests)
    if not decoys:
        del requests["control"]
        return Case(requests, sees_tools, facts, follow_up=follow_up)
    _needs_calls(item)
    return Case(requests, reaches, facts | {"subject": "the last of many tools"}, follow_up=follow_up)


def sees_tools(answers: Answers, wanted: str) -> Verdict:
    given, without = answers["given"], answers["left out"]
    if wanted in f"{given.text} {given.calls}":
        return PASS, ""
    if not given.text.strip() or not same_prompt(answers):
        return UNSURE, ""
    if given.prompt_tokens and given.prompt_tokens == without.prompt_tokens:
        return PROOF, "tools are accepted and never reach the model"
    return LOSS, "tools are accepted and have no effect on the reply"


def _one_call(item: Item) -> Case:
    return Case({"whole": _note(item, _awkward(item))}, is_parsed)


def holds_a_call(text: str) -> bool:
    """Return whether a text has a whole call of `save_note`, in the syntax of any common model."""
    written = parsed((re.search(r"(?s)\{.*\}", text) or [""])[0])
    if isinstance(written, dict) and ("name" in written or re.search(r"save_note(\[ARGS\]|<[|\uff5c]|\n```)", text)):
        return True
    return bool(re.search(r"(?s)save_note.*(</function>|</arg_value>|</invoke>)|\A\s*\[save_note\(.*\)\]", text))


def is_parsed(answers: Answers) -> Verdict:
    """A call that is malformed in the text is the model's doing. One that is well formed there is the parser's."""
    answer = answers["whole"]
    if "call_in_text" in answer.symptoms and not answer.calls and holds_a_call(answer.text):
        return LOSS, "well-formed calls are left in the text"
    if answer.finish == "tool_calls" and not answer.calls:
        return LOSS, 'replies finish with "tool_calls" and hold no call'
    if not answer.calls or answer.finish == "length":
        return SKIP, "the model made no call"
    if len(answer.calls) > 1 and len(set(answer.calls)) == 1:
        return LOSS, "one call comes back twice"
    if "unknown_tool" in answer.symptoms:
        return LOSS, "calls name a tool that was not offered"
    if not isinstance(parsed(answer.calls[0][1]), dict):
        return LOSS, "arguments are not a JSON object"
    if re.search(r"</?tool_call>|<\|\w+\|>", answer.text):
        return LOSS, "the markers of a call are left in the text"
    return (PASS, "") if answer.finish == "tool_calls" else (LOSS, f"calls finish with {answer.finish!r}")


def _streamed(item: Item) -> Case:
    _needs_calls(item)
    requests = whole_and_streamed(_note(item, _awkward(item)), item.index)
    return Case(requests, streams_alike, {"subject": "streamed calls"})


def _steady(item: Item) -> Case:
    _needs_calls(item)
    # As Python writes a text with a line break, since the rule looks in the printed form of the call.
    facts = {"wanted": f"你好\\nGate {item.code}", "fault": "the same greedy call is lost or damaged some of the time"}
    text = f"你好\nGate {item.code}"
    return Case(twice(_note(item, text), item.copy(text, 24)), as_steady, facts)


def _value(kind: str, item: Item) -> Case:
    _needs_calls(item)
    text = VALUES[kind].format(number=item.code[:3], person=item.person, words=item.filler(50).replace(".", " and"))
    return Case({"control": item.copy(text, CALL_TOKENS), "call": _note(item, text)}, keeps_the_value, {"text": text})


def keeps_the_value(answers: Answers, text: str) -> Verdict:
    """Models rephrase, and swap one kind of quote for another. So only mechanical damage counts."""
    if not answers["call"].calls or answers["call"].finish == "length":
        return SKIP, "the model made no call"
    arguments = parsed(answers["call"].calls[0][1])
    got = arguments.get("text") if isinstance(arguments, dict) else None
    if got == text:
        return PASS, ""
    if got == json.dumps(text, ensure_ascii=False)[1:-1]:  # as the prompt spells it
        return SKIP, "the model or the parser leaves JSON's escapes in the text"
    if re.sub(" +", "", text) not in re.sub(" +", "", answers["control"].text):
        return SKIP, "the model cannot copy such a text"
    if arguments is None or arguments == {}:
        return LOSS, "arguments are not a JSON object" if arguments is None else "arguments are empty"
    how = damage(text, got) if isinstance(got, str) else ""
    return (LOSS, f"arguments {how}") if how else (UNSURE, "")


def _nested(item: Item) -> Case:
    _needs_calls(item)
    arguments = {"to": {"city": item.rng.choice(CITIES), "floor": item.rng.randint(2, 40)}, "tags": [item.person, "b"]}
    arguments |= {"kilos": item.rng.randint(1, 9) + 0.25, "insured": False}
    requests = {"control": item.copy(json.dumps(arguments), CALL_TOKENS), "call": _call(item, PARCEL, arguments)}
    return Case(requests, keeps_the_structure, {"arguments": arguments})


def keeps_the_structure(answers: Answers, arguments: dict[str, Any]) -> Verdict:
    if not answers["call"].calls or answers["call"].finish == "length":
        return SKIP, "the model made no call"
    if (got := parsed(answers["call"].calls[0][1])) == arguments:
        return PASS, ""
    if json.dumps(arguments)[1:-1] not in answers["control"].text:
        return SKIP, "the model cannot write such a value as plain JSON either"
    if not isinstance(got, dict) or got.keys() - arguments.keys():  # the model made up a structure of its own
        return UNSURE, ""
    kinds = {dict: "nested objects", list: "arrays", float: "numbers", bool: "booleans"}
    name = next(name for name, value in arguments.items() if got.get(name) != value)
    if isinstance(got.get(name), str):  # Llama 3 does this itself
        return SKIP, f"the model or the parser turns {kinds[type(arguments[name])]} into strings"
    return LOSS, f"{kinds[type(arguments[name])]} in arguments are changed or lost"


def _two_cities(item: Item) -> tuple[list[str], Body]:
    _needs_calls(item)
    cities: list[str] = item.rng.sample(CITIES, 2)
    prompt = f"Get the weather in {cities[0]} and in {cities[1]}. Make both calls at once."
    return cities, item.request(prompt, 2 * CALL_TOKENS, tools=[WEATHER])


def _parallel(item: Item) -> Case:
    cities, both = _two_cities(item)
    one = item.request(f"Get the weather in {cities[0]}.", CALL_TOKENS, tools=[WEATHER])
    return Case({"one": one, "whole": both}, keeps_calls_apart, {"cities": cities})


def keeps_calls_apart(answers: Answers, cities: list[str]) -> Verdict:
    one, both = answers["one"], answers["whole"]
    named = [[city for city in cities if city in arguments] for _, arguments in both.calls]
    if sorted(named) == sorted([city] for city in cities):
        return PASS, ""
    if len(named) == 1 and len(named[0]) == 2 and parsed(both.calls[0][1]) is None:
        return LOSS, "parallel calls are merged into one"
    if len(named) == 2 and named[0] == named[1]:
        return LOSS, "parallel calls all get the same arguments"
    unseen = (both.completion_tokens or 0) > 1.6 * (one.completion_tokens or 10**9) and not both.text + both.thoughts
    if len(named) == 1 and one.calls and unseen:
        return LOSS, "the model writes two calls, and only one comes back"
    return SKIP, "the model makes no parallel calls"


def _parallel_streamed(item: Item) -> Case:
    requests = whole_and_streamed(_two_cities(item)[1], item.index)
    return Case(requests, streams_alike, {"subject": "streamed parallel calls"})


def _choice(item: Item) -> Case:
    _needs_calls(item)
    choice = ("none", "required", {"type": "function", "function": {"name": "save_note"}})[item.index % 3]
    prompt = "Get the weather in {}." if choice != "required" else "Say hello to my friend from {}."
    request = item.request(prompt.format(item.rng.choice(CITIES)), SHORT_CALL, tools=[NOTE, WEATHER])
    label = f"tool_choice={choice if isinstance(choice, str) else 'save_note'}"
    return Case({label: request | {"tool_choice": choice}}, obeys_tool_choice)


def obeys_tool_choice(answers: Answers) -> Verdict:
    (answer,) = answers.values()
    choice, names = answer.request["tool_choice"], [name for name, _ in answer.calls]
    if choice != "none" and answer.finish == "length":
        return SKIP, "the model's reply reached the cap"
    obeyed = set(names) == {"save_note"} if isinstance(choice, dict) else bool(names) == (choice == "required")
    return (PASS, "") if obeyed else (LOSS, "tool_choice is ignored")


_check = partial(Check, enable=ENABLE)
SAME = "The streamed calls are those of the whole reply."
AREA = Area(
    "tools",
    (
        _check("parsed", "single calls", "The call comes back in tool_calls, as JSON.", _one_call, 0.05, items="note"),
        _check("offered", "the list of tools", "The model calls the tool.", _offered, MOSTLY, size=1),
        _check("streamed", "streamed calls", SAME, _streamed, control="unstreamed", items="note"),
        _check(
            "steady", "single calls", "The same greedy request gets the same call.", _steady, control="as plain text"
        ),
        *(
            _check(kind.split()[0].lower(), f"{kind} in arguments", "The text is kept.", partial(_value, kind), MOSTLY)
            for kind in VALUES
        ),
        _check("nested", "nested arguments", "The arguments are those given.", _nested, MOSTLY),
        _check("parallel", "parallel calls", "There is one call for each city.", _parallel, 0.5, items="two"),
        _check("parallel_streamed", "parallel calls", SAME, _parallel_streamed, 0.2, control="unstreamed", items="two"),
        _check("choice", "tool_choice", "The reply obeys tool_choice.", _choice, 0.01),
        _check("many", "many tools", "The model calls the last tool.", _offered, MOSTLY, size=34, unit="tools"),
    ),
    prepare,
)
