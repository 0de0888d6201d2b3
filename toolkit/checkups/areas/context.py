"""Long prompts: none is cut without an error, and replies do not collapse at some length.

Recall that fades with length may be the model's, so it is only measured. A token count that stops growing, a cliff
between two lengths that are close, and garbage are the server's.
"""

from itertools import pairwise
from typing import Any

from ...conversations.long_context import SENTENCE_TOKENS, filler
from ..check import (
    CONSTANT,
    MOSTLY,
    NAMES,
    NO_ROOM,
    QUESTIONS,
    UNSETTLED,
    Area,
    Asker,
    Body,
    Case,
    Check,
    Item,
    Setup,
    Untestable,
)
from ..rules import LOSS, PASS, PROOF, SKIP, UNSURE, Answer, Answers, Verdict, is_right, no_garbage

DEPTHS, ROUNDS = (0.0, 0.5, 1.0), 3
SHORTEST, LONGEST = 256, 2**17
UNSTATED = 2**15
"""The longest prompt for a server that states no context."""
QUICK_SECONDS, CLIFF_SHARE, BEYOND = 5.0, 0.25, 1.4


async def prepare(asker: Asker, setup: Setup) -> None:
    """Measure recall at doubling lengths, then once beyond the context, and look for a cliff."""
    found = setup.found
    recall: list[dict[str, Any]] = found.setdefault("recall", [])
    seconds, firsts = 0.0, list[Answer]()
    for index in range(ROUNDS):
        seconds, firsts = 0.0, []
        for length in recall_lengths(setup.stated_context):
            if not asker.can_spend(2.5 * seconds):
                if length > found.get("longest", 0):
                    found["left_out"] = f"prompts of {length:,} tokens or more would take too long"
                break
            if (first := await _measure(asker, Item(setup, "context.recall", index, length), recall)) is None:
                break
            seconds, firsts = first.seconds, [*firsts, first]
            if _is_cut(firsts):
                return  # the cut explains any cliff
        if seconds > QUICK_SECONDS or "left_out" in found:
            break
    asker.allow(CLIFF_SHARE)
    # A prompt beyond the context is refused, or cut, and so takes no longer than one that fills it.
    if firsts and (context := _context(setup)) and asker.can_spend(seconds * (context / found["longest"]) ** 1.5):
        first = await _measure(asker, Item(setup, "context.recall", 0, int(BEYOND * context)), recall)
        if first is not None and _is_cut([*firsts, first]):
            return
    await _find_cliff(asker, setup, recall, seconds)


def recall_tokens(setup: Setup) -> int:
    """Return about the most tokens that `prepare` spends where it finds no cliff."""
    lengths = recall_lengths(setup.stated_context)
    return len(DEPTHS) * round(ROUNDS * sum(lengths) + BEYOND * lengths[-1])


def recall_lengths(stated: int | None) -> list[int]:
    top = min(int(0.88 * stated), LONGEST) if stated else UNSTATED
    return [*(length for power in range(12) if (length := SHORTEST << power) < 0.8 * top), top]


def _context(setup: Setup) -> int:
    """Return the stated context, or else the longest length if it lost its start, as a prompt that is cut does."""
    if "refused" in setup.found:
        return 0
    if setup.stated_context:
        return setup.stated_context if setup.stated_context <= LONGEST else 0
    starts = [row for row in setup.found["recall"] if row["depth"] == 0 and row["length"] == setup.found["longest"]]
    return 0 if any(row["right"] for row in starts) else setup.found["longest"]


def _is_cut(rising: list[Answer]) -> bool:
    """Return whether the last of these prompts of rising length was cut."""
    counted = {str(place): each for place, each in enumerate([*rising[:2], rising[-1]])}
    return len(rising) > 2 and counts_the_whole_prompt(counted)[0] == PROOF


def _hidden(item: Item) -> list[tuple[str, Body]]:
    """Return a code and its request for each depth. They share one text, so a prefix cache reads it once."""
    people, codes = item.rng.sample(NAMES, len(DEPTHS)), [item.new_code() for _ in DEPTHS]
    sentences = filler(item.rng, item.size - 5 * SENTENCE_TOKENS)
    for depth, person, code in zip(DEPTHS, people, codes, strict=True):
        sentences.insert(round(depth * len(sentences)), f"The code of {person} is {code}.")
    questions = (item.setup.question.format(name=person) for person in people)
    return [
        (code, item.request(f"{' '.join(sentences)}\n\n{each}")) for code, each in zip(codes, questions, strict=True)
    ]


async def _measure(asker: Asker, item: Item, recall: list[dict[str, Any]]) -> Answer | None:
    """Add a row for each depth, and return the first answer, or None if the prompt was refused."""
    first, found = None, item.setup.found
    for depth, (code, request) in zip(DEPTHS, _hidden(item), strict=True):
        (answer,) = (await asker.ask(item, {f"{item.size} tokens, depth {depth}": request})).values()
        if answer.status != "ok":
            found["refused"] = answer.error
            break
        recall.append({"length": item.size, "depth": depth, "right": is_right(answer, code)})
        first, found["longest"] = first or answer, max(item.size, found.get("longest", 0))
        # The next depth usually hits the prefix cache, but not if the prompt's start was cut.
        if (depth or not recall[-1]["right"]) and not asker.can_spend(4 * answer.seconds):
            break
    return first


async def _find_cliff(asker: Asker, setup: Setup, recall: list[dict[str, Any]], seconds: float) -> None:
    """Find two close lengths between which one depth is lost for good. The check then tests them on fresh items."""
    edges = []
    for depth in DEPTHS:
        rows = [row for row in recall if row["depth"] == depth]
        if short := max((row["length"] for row in rows if row["right"]), default=0):
            # The next length up as well, since the cliff may lie just at the first one that failed.
            failed = sorted({row["length"] for row in rows if row["length"] > short})[:2]
            edges += [(before, after, depth) for before, after in pairwise([short, *failed])]
    for short, long, depth in sorted(edges, key=lambda edge: (edge[0], -edge[2])):
        if not asker.can_spend(3 * seconds * long / setup.found["longest"]):
            setup.found["unsettled_cliff"] = True
            return
        if await _recalls(asker, setup, long, depth):  # with one code in place of three, the model can
            continue
        while long > 1.25 * short:
            middle = round((short * long) ** 0.5)
            short, long = (middle, long) if await _recalls(asker, setup, middle, depth) else (short, middle)
        setup.found["cliff"] = [int(0.95 * short), int(1.05 * long), depth]
        return


async def _recalls(asker: Asker, setup: Setup, length: int, depth: float) -> bool:
    item = Item(setup, "context.search", 0)
    (request,) = _one_code(item, [length], depth)
    for each in (request, *_reworded(item, request)):
        if is_right((await asker.ask(item, {"search": each}))["search"], item.code):
            return True
    return False


def _reworded(item: Item, request: Body) -> list[Body]:
    """Ask in the other ways. Past some length a small model may balk at one wording, but a cut defeats them all."""
    text = request["messages"][0]["content"].removesuffix(item.question)
    return [item.request(text + each.format(name=item.person)) for each in QUESTIONS if each != item.setup.question]


def _one_code(item: Item, lengths: list[int], depth: float) -> list[Body]:
    """Return a request for each length. Codes at the very end share their filler, which a prefix cache reads once."""
    sentences = filler(Item(item.setup, "context.filler", item.index if depth < 1 else 0).rng, max(lengths))
    requests = []
    for length in lengths:
        own = sentences[: length // SENTENCE_TOKENS - 4]
        place = min(round(depth * len(sentences)), len(own))
        requests.append(item.look_up(*own[:place], item.fact, *own[place:]))
    return requests


def _longest(item: Item) -> int:
    if "longest" not in item.setup.found:
        raise Untestable(item.setup.found.get("refused") or "no time was left")
    return item.setup.found["longest"]


def _counted(item: Item) -> Case:
    """Ask again what `prepare` asked, so that nothing is sent."""
    longest = _longest(item)
    lengths = [*(length for length in recall_lengths(item.setup.stated_context) if length < longest), longest]
    if len(lengths) < 3:
        raise Untestable(item.setup.found.get("left_out") or "the server takes no long prompts")
    items = [
        Item(item.setup, "context.recall", item.index, size)
        for size in (*lengths[:2], max(item.size or lengths[-1], 600))
    ]
    requests = {f"{each.size} tokens, depth 0.0": _hidden(each)[0][1] for each in items}
    return Case(requests, counts_the_whole_prompt, size=items[-1].size)


def counts_the_whole_prompt(answers: Answers) -> Verdict:
    """Two shorter prompts give the tokens that a word takes, and so the tokens that the long one must have."""
    counts = [each.prompt_tokens or 0 for each in answers.values()]
    words = [len(each.request["messages"][-1]["content"].split()) for each in answers.values()]
    if not all(counts):
        return SKIP, "the server gives no token counts"
    # Replicas with different templates could make the slope look steeper than it can be.
    per_word = max(min((counts[1] - counts[0]) / (words[1] - words[0]), counts[1] / words[1]), 1.0)
    if counts[2] < 0.88 * (whole := counts[0] + per_word * (words[2] - words[0])):
        return PROOF, f"a prompt of about {round(whole, -2):,.0f} tokens is cut to {counts[2]:,} without an error"
    return PASS, ""


def _cliff(item: Item) -> Case:
    if "cliff" not in item.setup.found:
        raise Untestable(UNSETTLED if "unsettled_cliff" in item.setup.found else "")
    short, long, depth = item.setup.found["cliff"]
    where = {0.0: "the start of", 0.5: "the middle of", 1.0: "even the end of"}[depth]
    fault = f"{where} a prompt is lost between {round(short, -1):,} and {round(long, -1):,} tokens, without an error"
    shorter, longer = _one_code(item, [short, long], depth)
    reworded = {f"longer, wording {number}": each for number, each in enumerate(_reworded(item, longer), 2)}
    facts = {"code": item.code, "fault": fault}
    return Case({"shorter": shorter, "longer": longer}, has_no_cliff, facts, follow_up=reworded)


def has_no_cliff(answers: Answers, code: str, fault: str) -> Verdict:
    if any(is_right(answer, code) for label, answer in answers.items() if label != "shorter"):
        return PASS, ""
    return (LOSS, fault) if is_right(answers["shorter"], code) else (UNSURE, "")


def _long_prompt(item: Item) -> Case:
    fits = recall_lengths(item.setup.stated_context or UNSTATED // 2)[-1]
    length = max(item.size, SHORTEST) if item.size else min(_longest(item), fits)
    subject = f"replies to prompts of {round(length, -2):,} tokens"
    if length > 2 * SHORTEST and "left_out" in item.setup.found and not item.size:
        raise Untestable(NO_ROOM)
    return Case({"long": _one_code(item, [length], 1.0)[0]}, no_garbage, {"subject": subject}, size=length)


WHOLE = "The whole prompt is read, or it is refused."
AREA = Area(
    "context",
    (
        Check("cut", "cuts at these lengths", WHOLE, _counted, MOSTLY, unit="prompt tokens", items="recall", most=1),
        Check("cliff", "recall", "The longer prompt gets its code, as the shorter one does.", _cliff, CONSTANT),
        Check(
            "garbage",
            "long prompts",
            "A long prompt gets ordinary text.",
            _long_prompt,
            0.05,
            unit="prompt tokens",
            share=0.2,
        ),
    ),
    prepare,
)
