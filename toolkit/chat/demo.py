"""The demo's conversations and tool requests, generated from model-written patterns.

Each conversation opens with a few facts and a question that takes common knowledge, then asks twice about what was
said. No answer occurs in the message that asks for it, so repeating the question earns nothing.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from ..conversations.dataset import Conversations
from ..conversations.load import load_conversations

T = TypeVar("T")
Questions = list[tuple[str, str]]

PER_FAMILY = 18
SYSTEM = (
    "You are a careful assistant with a good memory. The user will tell you a few facts and then ask questions. "
    "Use those facts and common knowledge to answer. Keep each answer very short, do not repeat the question, "
    "and do not explain."
)


def _words(text: str) -> list[str]:
    return text.split()


def _pairs(text: str) -> list[list[str]]:
    return [pair.split(":") for pair in text.split()]


NAMES = _words("Anna Ben Clara David Emma Felix Grace Hugo Iris Jack Lena Marco Nina Omar Paula Sam Tara Victor")
COLOURS = _words("red blue green yellow black white purple pink brown")
DAYS = _words("Monday Tuesday Wednesday Thursday Friday Saturday Sunday")
MONTHS = _words("January February March April May June July August September October November December")
VEHICLES = _words("train bus plane car boat bike")
FOODS = _words("carrots apples rice cheese bread corn peas berries nuts")
PLACES = _words("kitchen garden garage attic cellar hall office shed bedroom")
THINGS = _words("key map wallet camera ladder torch hammer clock umbrella")
VENUES = _words("library station museum park cafe hotel school theatre harbour")
CAPITALS = _pairs(
    "France:Paris Italy:Rome Spain:Madrid Japan:Tokyo Germany:Berlin Egypt:Cairo Greece:Athens Norway:Oslo "
    "Portugal:Lisbon Ireland:Dublin Austria:Vienna Poland:Warsaw Kenya:Nairobi Peru:Lima Cuba:Havana "
    "Thailand:Bangkok Sweden:Stockholm Finland:Helsinki"
)
LANGUAGES = _pairs(
    "Paris:French Rome:Italian Madrid:Spanish Tokyo:Japanese Berlin:German Moscow:Russian Athens:Greek "
    "Lisbon:Portuguese Warsaw:Polish Seoul:Korean Cairo:Arabic Amsterdam:Dutch Istanbul:Turkish Oslo:Norwegian "
    "Stockholm:Swedish Helsinki:Finnish Budapest:Hungarian Hanoi:Vietnamese"
)
OPPOSITES = _pairs(
    "hot:cold wet:dry dark:light dirty:clean empty:full open:closed cold:hot dry:wet clean:dirty full:empty "
    "light:dark warm:cool wide:narrow noisy:quiet high:low old:new narrow:wide new:old"
)


TOOLS = {
    "get_weather": ("Get the weather in a city.", {"city": "string"}),
    "set_timer": ("Start a timer.", {"minutes": "integer"}),
    "call_contact": ("Phone a contact.", {"name": "string"}),
    "order_food": ("Order some food.", {"item": "string", "kilos": "integer"}),
}
PER_TOOL = 8


def demo_conversations(tools: bool = False) -> Conversations:
    """Return 72 three-turn conversations that share one system prompt. Score them with `Contains`.

    The metadata column `family` is `travel`, `people`, `household` or `plans`.

    Args:
        tools: Return 32 one-line requests for four tools instead. Score them with `ToolCallMatch`.
    """
    if tools:
        return load_conversations(_tool_requests(), tools=[_schema(name, *each) for name, each in TOOLS.items()])
    families = {"travel": _travel, "people": _people, "household": _household, "plans": _plans}
    records: list[dict[str, Any]] = []
    for number in range(PER_FAMILY):
        for family, write in families.items():
            messages = [{"role": "system", "content": SYSTEM}]
            for question, answer in write(number):
                messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
            records.append({"id": f"{family}-{number + 1:02}", "family": family, "messages": messages})
    return load_conversations(records)


def _schema(name: str, description: str, types: dict[str, str]) -> dict[str, Any]:
    properties = {field: {"type": kind} for field, kind in types.items()}
    parameters = {"type": "object", "required": list(types), "properties": properties}
    return {"name": name, "description": description, "parameters": parameters}


def _tool_requests() -> Iterator[dict[str, Any]]:
    for number in range(PER_TOOL):
        city, minutes, name, food, kilos = CAPITALS[number][1], 3 + 4 * number, NAMES[number], FOODS[number], 2 + number
        wordings = (
            ("What is the weather in {city}?", "Is it raining in {city} right now?"),
            ("Set a timer for {minutes} minutes.", "Start a countdown of {minutes} minutes, please."),
            ("Call {name}.", "I need to phone {name} now."),
            ("Order {kilos} kilos of {item}.", "Please get me {kilos} kilos of {item}."),
        )
        values = {"city": city, "minutes": minutes, "name": name, "item": food, "kilos": kilos}
        for (tool, (_, types)), wording in zip(TOOLS.items(), wordings, strict=True):
            call = {"name": tool, "arguments": {field: values[field] for field in types}}
            asked = {"role": "user", "content": wording[number % 2].format(**values)}
            messages = [asked, {"role": "assistant", "tool_calls": [call]}]
            yield {"id": f"{tool}-{number + 1}", "family": "tools", "messages": messages}


def _shuffled(choices: Sequence[T], *seed: object) -> list[T]:
    # Ordering by a hash gives the same data on every Python, which `random.shuffle` does not promise.
    return sorted(choices, key=lambda choice: hashlib.sha256(repr((seed, choice)).encode()).digest())


def _travel(number: int) -> Questions:
    country, capital = CAPITALS[number]
    name, month, vehicle = (_shuffled(each, "travel", number)[0] for each in (NAMES, MONTHS, VEHICLES))
    questions = [
        ("Who is coming with me?", name),
        ("In which month is my trip?", month),
        ("What are we travelling by?", vehicle),
    ]
    opening = f"In {month} I am going to {country} with my friend {name}. We are travelling by {vehicle}."
    return [(f"{opening} What is the capital of {country}?", capital), *_shuffled(questions, number)[:2]]


def _people(number: int) -> Questions:
    city, language = LANGUAGES[number]
    first, second, *_ = _shuffled(NAMES, "people", number)
    food, other_food, *_ = _shuffled(FOODS, "people", number)
    colour = _shuffled(COLOURS, "people", number)[0]
    questions = [
        (f"What food does {second} like?", other_food),
        (f"Who likes {food}?", first),
        (f"What colour is {second}'s coat?", colour),
    ]
    opening = f"{first} lives in {city} and likes {food}. {second} likes {other_food} and wears a {colour} coat."
    return [(f"{opening} What language is spoken in {city}?", language), *_shuffled(questions, number)[:2]]


def _household(number: int) -> Questions:
    state, opposite = OPPOSITES[number]
    first, second, *_ = _shuffled(THINGS, "household", number)
    here, there, *_ = _shuffled(PLACES, "household", number)
    colour = _shuffled(COLOURS, "household", number)[0]
    questions = [
        (f"Where is the {first}?", here),
        (f"Which thing is in the {there}?", second),
        (f"What colour is the {first}?", colour),
    ]
    opening = f"The {colour} {first} is in the {here}. The {second} is in the {there}, which is {state}."
    return [(f"{opening} What is the opposite of {state}?", opposite), *_shuffled(questions, number)[:2]]


def _plans(number: int) -> Questions:
    unit, cycle = ("day", DAYS) if number % 2 else ("month", MONTHS)
    when, following = cycle[number // 2 % len(cycle)], cycle[(number // 2 + 1) % len(cycle)]
    name = _shuffled(NAMES, "plans", number)[0]
    venue, new_venue, *_ = _shuffled(VENUES, "plans", number)
    opening = f"I am meeting my friend {name} at the {venue} {'on' if unit == 'day' else 'in'} {when}."
    return [
        (f"{opening} Which {unit} comes after {when}?", following),
        (f"We will go to the {new_venue} instead. What is the name of my friend?", name),
        ("Where is the meeting now?", new_venue),
    ]
