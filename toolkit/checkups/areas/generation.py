"""Long outputs: copying a long text does not decay where copying its last lines alone works.

A weak model loses its place too, but at no fixed point, and in the words of the text. So a decay counts only if it
comes at the same point whatever the length of the lines, or brings words of its own.
"""

import re
from functools import partial

from ..check import NO_ROOM, Area, Asker, Case, Check, Item, Setup, Untestable
from ..rules import LOSS, PASS, SKIP, UNSURE, Answer, Answers, Verdict

LENGTHS = (400, 1200)
PIECE_LINES = 2


async def prepare(asker: Asker, setup: Setup) -> None:
    """Copy one text of each length that there is time for, and note where the copy breaks."""
    seconds = LENGTHS[0] * setup.token_seconds  # a guess, until one has been timed
    for length in LENGTHS:
        item = Item(setup, "generation.first", 0, length)
        if not asker.can_spend(4 * seconds) or not setup.has_room_for(int(2.4 * length)):
            return
        lines = _lines(item)
        answer = (await asker.ask(item, {"long": item.copy("\n".join(lines), _cap(item))}))["long"]
        setup.found[f"break_{length}"], seconds = words_copied(answer, lines), answer.seconds


def _lines(item: Item) -> list[str]:
    tokens = (10, 20)[item.index % 2]
    return [f"{number + 1}. {item.filler(tokens)}" for number in range(max(item.size // (tokens + 2), 4))]


def _cap(item: Item) -> int:
    return int(1.3 * item.size) + 24


def _long_copy(length: int, item: Item) -> Case:
    if f"break_{length}" not in item.setup.found:
        raise Untestable(NO_ROOM)
    lines = _lines(item)
    requests = {
        "piece": item.copy("\n".join(lines[-PIECE_LINES:]), 72),
        "long": item.copy("\n".join(lines), _cap(item)),
    }
    return Case(requests, does_not_decay, {"lines": lines, "suspect": item.setup.found[f"break_{length}"]})


def words_copied(answer: Answer, lines: list[str]) -> int:
    """Return the words before the first two lines in a row that the reply lacks."""
    missing = [line.partition(" ")[2] not in answer.text for line in lines]
    end = next((place for place in range(len(lines) - 1) if missing[place] and missing[place + 1]), len(lines))
    return len(" ".join(lines[:end]).split())


def does_not_decay(answers: Answers, lines: list[str], suspect: int) -> Verdict:
    long, total = answers["long"], len(" ".join(lines).split())
    copied = words_copied(long, lines)
    if copied == total:
        return PASS, ""
    if copied < 30 or lines[-1].partition(" ")[2] not in answers["piece"].text:
        return SKIP, "the model cannot copy a text"
    known = set(re.findall(r"\w+", " ".join(lines)))
    rest = re.findall(r"[^\W\d]+", " ".join(long.text.split()[copied:total]))
    strange = sum(word not in known for word in rest) > max(len(rest) / 10, 8)
    # Models often leave out the last few lines, which would look like one fixed point.
    if strange or (abs(copied - suspect) <= max(0.1 * suspect, 20) and suspect < 0.75 * total):
        how = "end early" if len(long.text.split()) < copied + 25 else "decay"
        return LOSS, f"long outputs {how} after about {round(suspect if suspect < total else copied, -1)} words"
    return UNSURE, ""


def _clean(item: Item) -> Case:
    if f"break_{LENGTHS[0]}" not in item.setup.found:
        raise Untestable(NO_ROOM)
    return Case({"long": item.copy("\n".join(_lines(item)), _cap(item))}, stays_clean)


def stays_clean(answers: Answers) -> Verdict:
    """A model that copies may repeat whole lines, but not one word, and it writes no broken characters."""
    answer = answers["long"]
    if len(answer.text.split()) < 60:
        return SKIP, "the model writes no long replies"
    if re.search(r"(?s)(\S.{0,15}?)\1{11}", answer.text[200:]):
        return LOSS, "long outputs fall into a loop"
    broken = answer.symptoms.keys() & {"garbled", "language_switch", "leaked_markup"}
    return (LOSS, "long outputs turn to garbage") if broken else (PASS, "")


def _check(length: int) -> Check:
    subject, expected = f"outputs of {length:,} tokens", "The whole text is copied, as its last lines are alone."
    return Check(
        f"copy_{length}", subject, expected, partial(_long_copy, length), 0.5, size=length, unit="output tokens"
    )


AREA = Area(
    "generation",
    (
        *map(_check, LENGTHS),
        Check(
            "garbage",
            f"outputs of {LENGTHS[0]} tokens",
            "A long reply stays ordinary text.",
            _clean,
            size=LENGTHS[0],
            unit="output tokens",
            items=f"copy_{LENGTHS[0]}",
            share=0.5,
        ),
    ),
    prepare,
)
