"""Streaming: a stream adds up to the whole reply. This needs no right answer, so it works with any model."""

from ..check import Area, Case, Check, Item, whole_and_streamed
from ..rules import streams_alike

WORDS = ("Привет", "你好", "Ελλάδα", "こんにちは", "naïve", "안녕")
SIGNS = ("🙂", "🚀", "€", "✓")
EXPECTED = "The stream has the text, the finish reason and the usage of the whole reply."


def _cut_off(item: Item) -> Case:
    request = item.request(item.story(), 10 + item.index % 7)
    return Case(whole_and_streamed(request, item.index), streams_alike, {"subject": "streamed replies"})


def _awkward_text(item: Item) -> Case:
    word, sign = item.rng.choice(WORDS), item.rng.choice(SIGNS)
    text = f'Café {word} {sign}\n\n  data: "{item.person}" <{item.code[:3]}>'
    return Case(whole_and_streamed(item.copy(text, 40), item.index), streams_alike, {"subject": "streamed replies"})


def _long(item: Item) -> Case:
    request = item.request(f"{item.story()} Make it long.", item.size)
    return Case(whole_and_streamed(request, item.index), streams_alike, {"subject": "long streamed replies"})


AREA = Area(
    "streaming",
    (
        Check("characters", "multi-byte characters and white space", EXPECTED, _awkward_text, control="unstreamed"),
        Check("cut_off", "replies that reach the cap", EXPECTED, _cut_off, control="unstreamed"),
        Check("long", "long replies", EXPECTED, _long, 0.2, control="unstreamed", size=96, unit="output tokens"),
    ),
)
