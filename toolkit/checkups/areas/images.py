"""Images: one that the server accepts reaches the model, and is the one that was sent."""

import base64
import struct
import zlib

from ..check import MOSTLY, Area, Body, Case, Check, Item, user
from ..rules import GAIN, LOSS, PASS, SKIP, UNSURE, Answers, Verdict

COLOURS = {"red": (220, 20, 20), "green": (20, 170, 20), "blue": (20, 20, 220), "yellow": (240, 230, 20)}
SIDE = 64
QUESTION = "What colour is this image? Answer with one word."
ENABLE = "serve a vision model, with its projector"


def _png(colour: tuple[int, ...]) -> str:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    pixels = zlib.compress((b"\0" + bytes(colour) * SIDE) * SIDE)
    header = struct.pack(">IIBBBBB", SIDE, SIDE, 8, 2, 0, 0, 0)
    data = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def _asked(item: Item, text: str, colour: str) -> Body:
    shade = tuple(value + item.rng.randint(-12, 12) for value in COLOURS[colour])  # so that no image is cached
    parts = [{"type": "image_url", "image_url": {"url": _png(shade)}}, {"type": "text", "text": text}]
    return item.request([user(parts)], 12)


def _two_images(item: Item) -> tuple[list[str], dict[str, Body]]:
    colours, text = item.rng.sample(list(COLOURS), 2), f"{item.tag()} {QUESTION}"
    return colours, {"first": _asked(item, text, colours[0]), "second": _asked(item, text, colours[1])}


def _seen(item: Item) -> Case:
    colours, requests = _two_images(item)
    return Case(requests, sees_the_image, {"colours": colours})


def sees_the_image(answers: Answers, colours: list[str]) -> Verdict:
    first, second = (each.text.lower() for each in answers.values())
    if not first.strip() and not second.strip():
        return SKIP, "the model gave no answer"
    if colours[0] in first and colours[1] in second:
        return PASS, ""
    # One item cannot tell an ignored image from a stale one, since a model that sees nothing may guess the first.
    if first == second or (colours[0] in second and colours[1] not in second):
        return LOSS, "an accepted image has no effect on the reply"
    return UNSURE, ""


def _not_stale(item: Item) -> Case:
    colours, requests = _two_images(item)
    return Case(requests, names_no_earlier_colour, {"colours": colours, "others": sorted(COLOURS.keys() - colours)})


def names_no_earlier_colour(answers: Answers, colours: list[str], others: list[str]) -> Verdict:
    """A model that guesses names the earlier image's colour as often as any one colour that it was not shown."""
    second = answers["second"].text.lower()
    if colours[1] in second:
        return PASS, ""
    if colours[0] in second:
        return LOSS, "an earlier request's image is used"
    return (GAIN, "") if any(colour in second for colour in others) else (UNSURE, "")


AREA = Area(
    "images",
    (
        Check("seen", "images", "Each image's colour is named.", _seen, MOSTLY, items="pair", enable=ENABLE),
        Check(
            "stale",
            "images",
            "The second image's colour is named.",
            _not_stale,
            control="controls",
            items="pair",
            enable=ENABLE,
        ),
    ),
)
