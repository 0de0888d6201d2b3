"""Long prompts: none is cut without an error, and replies do not collapse at some length.

Recall that fades with length may be the model's, so it is only measured. A token count that stops growing, a cliff
between two lengths that are close, and garbage are the server's.
"""

from itertools import pairwise
from typing import Any

from ...conversations.long_context import SENTENCE_TOKENS, filler
from ..check import CONSTANT, MOSTLY, NAMES, NO_ROOM, UNSETTLED, Area, Asker, Body, Case, Check, Item, Setup, Untestable
from ..rules import LOSS, PASS, PROOF, SKIP, UNSURE, Answer, Answers, Verdict, is_right, no_garbage

DEPTHS = (0.0, 0.5, 1.0)
SHORTEST, LONGEST = 256, 2**17
UNSTATED = 2**15
"""The longest prompt for a server that states no context."""
QUICK_SECONDS, CLIFF_SHARE = 5.0, 0.25


async def prepare(asker: Asker, setup: Setup) -> None:
    """Measure recall at doubling lengths, up to the stated context and once beyond it, and look for a cliff."""
    recall: list[dict[str, Any]] = setup.found.setdefault("recall", [])
    lengths, seconds = _lengths(setup.stated_context), 0.0
    for index in range(3):
        seconds, firsts = 0.0, list[Answer]()
        for length in lengths:
            # A prompt beyond the context is refused, or cut to little more than the one before it.
            if not asker.can_spend(seconds * (1.3 if length > (setup.stated_context or LONGEST) else 2.5)):
                if length > setup.found.get("longest", 0):
                    setup.found["left_out"] = f"prompts of {length:,} tokens or more would take too long"
                break
            answers = await _measure(asker, Item(setup, "context.recall", index, length), recall)
            if answers[0].status != "ok":
                setup.found["refused"] = answers[0].error
                break
            seconds = answers[0].seconds
            setup.found["longest"] = max(length, setup.found.get("longest", 0))
            firsts.append(answers[0])
            counted = {str(place): each for place, each in enumerate([*firsts[:2], answers[0]])}
            if len(firsts) > 2 and counts_the_whole_prompt(counted)[0] == PROOF:
                return  # the cut explains any cliff
        if seconds > QUICK_SECONDS or "left_out" in setup.found:
            break
    await _find_cliff(asker, setup, recall, seconds)


def _lengths(stated: int | None) -> list[int]:
    top = min(int(0.88 * stated), LONGEST) if stated else UNSTATED
    doubled = [length for power in range(12) if (length := SHORTEST << power) < 0.8 * top]
    return [*doubled, top, *([int(1.4 * stated)] if stated and stated <= LONGEST else [])]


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


async def _measure(asker: Asker, item: Item, recall: list[dict[str, Any]]) -> list[Answer]:
    answers: list[Answer] = []
    for depth, (code, request) in zip(DEPTHS, _hidden(item), strict=True):
        answers += (await asker.ask(item, {f"{item.size} tokens, depth {depth}": request})).values()
        if answers[-1].status != "ok":
            break
        recall.append({"length": item.size, "depth": depth, "right": is_right(answers[-1], code)})
        if len(answers) > 1 and not asker.can_spend(answers[-1].seconds):
            break
    return answers


async def _find_cliff(asker: Asker, setup: Setup, recall: list[dict[str, Any]], seconds: float) -> None:
    """Find two close lengths between which one depth is lost for good. The check then tests them on fresh items."""
    asker.allow(CLIFF_SHARE)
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
    return is_right((await asker.ask(item, {"search": _one_code(item, [length], depth)[0]}))["search"], item.code)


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
    lengths = [length for length in _lengths(item.setup.stated_context) if length <= _longest(item)]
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
    return Case({"shorter": shorter, "longer": longer}, has_no_cliff, {"code": item.code, "fault": fault})


def has_no_cliff(answers: Answers, code: str, fault: str) -> Verdict:
    if is_right(answers["longer"], code):
        return PASS, ""
    return (LOSS, fault) if is_right(answers["shorter"], code) else (UNSURE, "")


def _long_prompt(item: Item) -> Case:
    length = max(item.size, SHORTEST) if item.size else min(_longest(item), _lengths(item.setup.stated_context)[-2])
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
        Check("garbage", "long prompts", "A long prompt gets ordinary text.", _long_prompt, 0.05, unit="prompt tokens"),
    ),
    prepare,
)
