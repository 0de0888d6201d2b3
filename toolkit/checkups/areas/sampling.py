"""Sampling settings: each one that the server accepts has its effect."""

from typing import Any

from ..check import HOT, MOSTLY, Area, Body, Case, Check, Item, Untestable
from ..rules import LOSS, PASS, PROOF, SKIP, UNSURE, Answers, Verdict, contrast, said

GREEDY = "at temperature 0"
STOPS = ("e ", " a", "n ", " the", ", ")  # common, and most of them span two tokens


def _story(item: Item, tokens: int, **fields: Any) -> Body:
    """Return an item's request for a story. Thoughts are sampled too, so it leaves them no extra room."""
    prompt = Item(item.setup, "sampling.story", item.index).story()
    return item.request(prompt, max_tokens=tokens, **fields)


def _hot(item: Item, tokens: int, seed: int, **fields: Any) -> Body:
    if "temperature" not in item.setup.fields:
        raise Untestable("the server takes no temperature")
    # vLLM and SGLang take a default top_k from the model's files, where it may be 1.
    wide = {"top_p": 1.0} | ({"top_k": 1000} if item.setup.server.get("engine") in ("vllm", "sglang") else {})
    return _story(item, tokens, **{"temperature": HOT, **wide, "seed": 2 * item.index + seed, **fields})


def _cap(item: Item) -> Case:
    if item.setup.hosted and item.setup.always_thinks:
        raise Untestable("a hosted service may leave thoughts out of max_tokens")
    capped = _story(item, 2 + item.index % 5, stream=bool(item.index % 2))
    return Case({"greedy": _story(item, 16), "capped": capped}, obeys_the_cap, {"cap": capped["max_tokens"]})


def obeys_the_cap(answers: Answers, cap: int) -> Verdict:
    free, capped = (answers[label].thoughts + answers[label].text for label in ("greedy", "capped"))
    if len(free.split()) <= cap + 2:
        return SKIP, "the model's replies are too short"
    if len(capped.split()) > cap:
        return PROOF, "replies are longer than max_tokens"
    if answers["capped"].finish != "length" and free.startswith(capped):
        return LOSS, f"replies that reach max_tokens finish with {answers['capped'].finish!r}"
    return PASS, ""


def _stop(item: Item) -> Case:
    if "stop" in item.setup.lacks:
        raise Untestable("the protocol has no stop strings")
    if item.setup.always_thinks:
        raise Untestable("a stop string would end the model's thoughts")
    stop = STOPS[item.index % len(STOPS)]
    given = (stop, [stop], ["zqxj", "jxqz", stop])[item.index % 3]
    stopped = _story(item, 16, stop=given, stream=bool(item.index % 2))
    return Case({"greedy": _story(item, 16), "stopped": stopped}, obeys_stop, {"stop": stop})


def obeys_stop(answers: Answers, stop: str) -> Verdict:
    free, stopped = answers["greedy"].text, answers["stopped"].text
    if stop in stopped:
        return LOSS, "the stop string is left in the reply" if stopped.endswith(stop) else "stop has no effect"
    if stop not in free:
        return SKIP, "the model never wrote a stop string"
    before = free.partition(stop)[0].strip()
    if stopped.strip() != before:
        return (LOSS, "text before the stop string is lost") if before.startswith(stopped.strip()) else (UNSURE, "")
    finish = answers["stopped"].finish
    return (PASS, "") if finish == "stop" else (LOSS, f"replies that reach a stop string finish with {finish!r}")


def _temperature(item: Item) -> Case:
    return Case({"greedy": _story(item, 16), "hot": _hot(item, 16, 0)}, varies)


def varies(answers: Answers) -> Verdict:
    greedy, hot = answers["greedy"], answers["hot"]
    if len(f"{greedy.thoughts} {greedy.text}".split()) < 8:
        return SKIP, "the model's replies are too short"
    return (LOSS, "a high temperature gives the greedy reply") if said(greedy) == said(hot) else (PASS, "")


def _two_seeds(item: Item) -> Case:
    return Case({"hot": _hot(item, 16, 0), "another seed": _hot(item, 16, 1)}, seeds_differ)


def seeds_differ(answers: Answers) -> Verdict:
    first, second = answers["hot"], answers["another seed"]
    if len(f"{first.thoughts} {first.text}".split()) < 5:
        return SKIP, "the model's replies are too short"
    return (LOSS, "different seeds give the same sampled reply") if said(first) == said(second) else (PASS, "")


def _greedy(item: Item) -> Case:
    requests = {f"seed {seed}": _hot(item, 8, seed, temperature=0) for seed in (0, 1)}
    return Case(requests, agree, {"fault": "temperature 0 samples at random"})


def _top_p(item: Item) -> Case:
    narrow = {f"narrow, seed {seed}": _hot(item, 8, seed, temperature=1.0, top_p=0.01) for seed in (0, 1)}
    return Case({**_greedy(item).requests, **narrow}, obeys_top_p)


def obeys_top_p(answers: Answers) -> Verdict:
    """A tiny top_p leaves only the likeliest token, so two seeds should agree as often as they do at temperature 0."""
    replies = [said(each) for each in answers.values()]
    return contrast(replies[0] == replies[1], replies[2] == replies[3], "top_p has no effect")


def agree(answers: Answers, fault: str) -> Verdict:
    first, second = answers.values()
    return (PASS, "") if said(first) == said(second) else (LOSS, fault)


def _seed(item: Item) -> Case:
    if "seed" in item.setup.lacks:
        raise Untestable("the protocol has no seed")
    if item.setup.hosted:
        raise Untestable("a hosted service does not promise that a seed repeats")
    server = item.setup.server
    if server.get("engine") == "sglang" and server.get("enable_deterministic_inference") != "True":
        raise Untestable("SGLang needs --enable-deterministic-inference")
    greedy, seeded = _story(item, 8), _hot(item, 8, 0, temperature=1.0)
    return Case({"greedy": greedy, "seeded": seeded, "greedy again": greedy, "seeded again": seeded}, obeys_the_seed)


def obeys_the_seed(answers: Answers) -> Verdict:
    """Batching changes the arithmetic, so a seeded reply need only repeat about as often as a greedy one."""
    if "seed" not in answers["seeded"].request:
        return SKIP, "the server takes no seed"
    greedy, seeded = (said(answers[label]) == said(answers[f"{label} again"]) for label in ("greedy", "seeded"))
    return contrast(greedy, seeded, "the same seed gives different replies")


AREA = Area(
    "sampling",
    (
        Check("cap", "max_tokens", 'The reply ends at max_tokens, and finishes with "length".', _cap, items="story"),
        Check("stop", "stop", "The reply ends before the stop string.", _stop, items="story"),
        Check("hot", "temperature", "A high temperature changes the reply.", _temperature, 0.3, items="story"),
        Check("greedy", "temperature", "At temperature 0, the seed does not matter.", _greedy, MOSTLY, items="story"),
        Check("seed", "seed", "The same seed gives the same reply.", _seed, 0.08, control=GREEDY, items="story"),
        Check("seeds", "temperature", "Another seed gives another reply.", _two_seeds, MOSTLY, items="story"),
        Check(
            "top_p", "top_p", "With top_p=0.01, the seed does not matter.", _top_p, 0.2, control=GREEDY, items="story"
        ),
    ),
)
