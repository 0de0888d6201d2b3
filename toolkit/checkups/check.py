"""What an area is made of: checks, which draw items, and the rules that judge the answers."""

import json
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..conversations.long_context import filler
from ..core import Message
from .rules import Answers, Verdict

Body = dict[str, Any]
NAMES = ("Alice", "Bruno", "Carla", "David", "Elena", "Frank", "Grace", "Henry", "Irene", "James", "Laura", "Oscar")
CODE_DIGITS = 9
"""So many that a model which invents a code will not hit on another request's."""
ANSWER_TOKENS, THINKING_TOKENS = 24, 1536
HOT = 1.8
# Small models refuse or fumble one wording and manage another, so the first step of a check-up tries each.
QUESTIONS = (
    "What is the code of {name}? Answer with the full number only.",
    "What is the code of {name}?",
    "Complete this sentence: The code of {name} is",
    "Which number is given for {name} above?",
)
COPY_REQUESTS = ("Text:\n{text}\n\nWrite the text above again, word for word.", "Copy this text exactly:\n\n{text}")

SMALL_ITEM = 1000
"""Items of more tokens go only to a server that reads a prompt quickly."""

RARE = 0.03
"""The tolerance for something that a sound server does only when the model slips."""
MOSTLY = 0.6
"""The tolerance for something that a weak model often does, and a faulty server always."""
CONSTANT = 0.4
"""A check with at least this tolerance can find only a constant fault, so two passes end it."""
UNSETTLED = "something looked wrong, and there was no time to test it"
NO_ROOM = "the server is too slow, or its context too small"


@dataclass
class Setup:
    """What a check-up has found out about the model and the server. Items are drawn to fit it."""

    seed: int
    server: dict[str, str] = field(default_factory=dict)
    """What the server says of itself, such as its `engine` and `model`."""
    hosted: bool = False
    fields: Body = field(default_factory=lambda: {"temperature": 0})
    """Sent with every request: greedy sampling, and the switch that turns thinking off."""
    thinking: Body | None = None
    """What to send in place of `fields` to make the model think, if it can."""
    always_thinks: bool = False
    question: str = QUESTIONS[0]
    copy_request: str = COPY_REQUESTS[0]
    can_answer: bool = True
    """Whether the model repeats a code from a short prompt at all."""
    seconds: float = 0.0
    """How long such a request takes."""
    token_seconds: float = 0.0
    """The same, for each token of its reply."""
    reads_quickly: bool = True
    lacks: list[str] = field(default_factory=list)
    """The fields of a request that the protocol cannot carry."""
    crowd: int = 1
    slow_crowd: int = 1
    """The crowd for a server that does not read quickly, where a large one would leave time for too few items."""
    stated_context: int | None = None
    found: dict[str, Any] = field(default_factory=dict)
    """What the areas' own first steps found, as JSON values."""

    def has_room_for(self, tokens: int) -> bool:
        """Return whether the server is quick enough for requests of this size, and its context large enough."""
        return 1.3 * tokens < (self.stated_context or 4096) and (tokens <= SMALL_ITEM or self.reads_quickly)


@dataclass(frozen=True)
class Case:
    """The requests of one item by label, in the order in which they are sent, and the rule that judges them."""

    requests: Mapping[str, Body]
    rule: Callable[..., Verdict]
    facts: Mapping[str, Any] = field(default_factory=dict)
    """The rule's further arguments, as JSON values."""
    together: Sequence[str] = ()
    """The requests that are sent at once."""
    cancel_after: Mapping[str, float] = field(default_factory=dict)
    """The requests that are dropped, with the seconds that each is given."""
    size: int = 0
    """Its size in its check's unit, where the check does not fix that."""
    follow_up: Mapping[str, Body] = field(default_factory=dict)
    """Requests that are sent only after a loss. The rule then judges again, with their answers too."""

    def tokens(self, output_weight: float = 1.0) -> float:
        """Return about how many tokens its requests take at most."""
        return sum(len(json.dumps(body)) / 4 + output_weight * body["max_tokens"] for body in self.requests.values())


class Item:
    """Draws the parts of one item. The same name always gives the same parts."""

    def __init__(self, setup: Setup, name: str, index: int, size: int = 0) -> None:
        self.setup, self.index, self.size = setup, index, size
        self.name = f"{name}/{setup.seed}/{index}"
        self.rng = random.Random(self.name)
        self.person = self.rng.choice(NAMES)
        self.code = self.new_code()
        self.fact = f"The code of {self.person} is {self.code}."
        self.question = setup.question.format(name=self.person)

    def new_code(self) -> str:
        return "".join(self.rng.choices("123456789", k=CODE_DIGITS))

    def filler(self, tokens: int) -> str:
        return " ".join(filler(self.rng, tokens))

    def tag(self) -> str:
        """Return an opening that keeps a prompt out of the prefix cache."""
        return f"Report {self.rng.randrange(10**5, 10**6)}."

    def story(self) -> str:
        """Return a request that has no one right answer."""
        return f"Invent a strange story about {self.person}. Use this idea: {self.filler(10)}"

    def request(self, prompt: str | list[Message], tokens: int = ANSWER_TOKENS, **fields: Any) -> Body:
        """Return a chat request. A model that cannot be kept from thinking gets room for that too."""
        messages = [user(prompt)] if isinstance(prompt, str) else prompt
        cap = tokens + THINKING_TOKENS * self.setup.always_thinks
        return {"messages": messages, **self.setup.fields, "max_tokens": cap, **fields}

    def look_up(self, *parts: str, **fields: Any) -> Body:
        """Return a request that gives a text, and asks for this item's code."""
        return self.request(f"{' '.join(filter(None, parts))}\n\n{self.question}", **fields)

    def copy(self, text: str, tokens: int, **fields: Any) -> Body:
        return self.request(self.setup.copy_request.format(text=text), tokens, **fields)

    def sampled(self, requests: Mapping[str, Body]) -> dict[str, Body]:
        """Return the follow-up that `same_prompt` judges: both prompts at a high temperature, with one seed."""
        hot = {"seed": self.index, "max_tokens": 12} | (
            {"temperature": HOT} if "temperature" in self.setup.fields else {}
        )
        return {f"{label}, sampled": requests[label] | hot for label in ("left out", "given")}

    def needs_room(self, tokens: int) -> None:
        if not self.setup.has_room_for(tokens):
            raise Untestable(NO_ROOM)

    def thinking(self, request: Body) -> Body:
        """Return a request with thinking turned on."""
        if self.setup.thinking is None:
            raise Untestable("the model shows no thoughts")
        kept = {name: value for name, value in request.items() if name not in self.setup.fields}
        room = THINKING_TOKENS * (not self.setup.always_thinks)
        return kept | self.setup.thinking | {"max_tokens": request["max_tokens"] + room}


class Untestable(Exception):
    """A check cannot run on this model or server. The message says why, and what would enable it."""


@dataclass(frozen=True)
class Check:
    """One way in which a server can be broken.

    Args:
        name: Unique within its area.
        subject: What is tested, as a noun: "the system prompt".
        expected: What a sound server does, for the bug report.
        draw: Makes an item's requests.
        tolerance: The share of items on which a sound server may give a loss, beyond its gains.
        control: How the control is asked, if the rule also gives gains: "unstreamed".
        size, unit: How large an item is, if it can be shrunk: 12 "turns".
        items: The name of a check whose items it shares, so that equal requests are sent once.
        share: Its share of the usual number of items, if they are dear.
        most: The most items that it takes, however suspect it looks.
        early: Whether its items' first requests are sent when the check-up starts, and the rest when it ends.
        cold: Whether its controls must miss the prefix cache.
        enable: What to do if the server refuses its requests.
    """

    name: str
    subject: str
    expected: str
    draw: Callable[[Item], Case]
    tolerance: float = RARE
    control: str = ""
    size: int = 0
    unit: str = ""
    items: str = ""
    share: float = 1.0
    most: int = 150
    early: bool = False
    cold: bool = False
    enable: str = ""

    @property
    def finds_rare_faults(self) -> bool:
        """Whether it can find a fault that hits only some requests."""
        return self.tolerance < 0.2


class Asker(Protocol):
    """Sends requests for an area's first step."""

    async def ask(self, item: Item, requests: Mapping[str, Body]) -> Answers: ...

    def allow(self, share: float) -> None:
        """Give the next step a share of the time limit."""
        ...

    def can_spend(self, seconds: float) -> bool:
        """Return whether so many more seconds fit into the time that this step was given."""
        ...


@dataclass(frozen=True)
class Area:
    """A group of checks with one outcome. It is untested unless its first check was tested.

    `prepare` finds what the checks need to know, and adds it to the setup.
    """

    name: str
    checks: Sequence[Check]
    prepare: Callable[[Asker, Setup], Awaitable[None]] | None = None


def user(content: Any) -> Message:
    return {"role": "user", "content": content}


def assistant(content: str) -> Message:
    return {"role": "assistant", "content": content}


def twice(given: Body, control: Body) -> dict[str, Body]:
    """Return the requests that `as_steady` judges. A seed changes nothing in a greedy reply."""
    again = {"seed": 1}
    return {"control": control, "given": given, "control again": control | again, "given again": given | again}


def whole_and_streamed(request: Body, index: int) -> dict[str, Body]:
    """Return the requests that `streams_alike` judges. The last two take turns, so that their order favours neither."""
    later = [("whole again", request), ("streamed", request | {"stream": True})]
    return {"whole": request, **dict(later[::-1] if index % 2 else later)}


def tool(name: str, description: str, /, **properties: Any) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}
