"""The first step of a check-up: find what this model can do, so that its weakness is never taken for a fault."""

from statistics import median

from ..client.endpoint import Endpoint
from ..client.transport import Transport
from ..core import EndpointError, InputError, listing
from .check import COPY_REQUESTS, QUESTIONS, THINKING_TOKENS, Asker, Body, Item, Setup
from .rules import Answer, is_right, parsed

LOW_EFFORT = {"reasoning_effort": "low"}
SWITCHES = (
    ({"chat_template_kwargs": {"enable_thinking": False}}, {"chat_template_kwargs": {"enable_thinking": True}}),
    ({"chat_template_kwargs": {"thinking": False}}, {"chat_template_kwargs": {"thinking": True}}),
    ({"reasoning_effort": "none"}, LOW_EFFORT),
)
"""Ways to turn thinking off and on."""
TRIES, FEW_TOKENS = 5, 24
READING_TOKENS, QUICK_SECONDS = 300, 1.0
"""A server that reads so many tokens in so many seconds is given the long items too."""


async def only_model(endpoint: Endpoint) -> str:
    """Return the name of the one model that a server lists."""
    url, transport = endpoint.urls[0], Transport(endpoint)
    try:
        page = parsed(await transport.get(url, f"{url}/models") or "")
    finally:
        await transport.close()
    listed = page.get("data") if isinstance(page, dict) else None
    names = (
        [each["id"] for each in listed if isinstance(each, dict) and "id" in each] if isinstance(listed, list) else []
    )
    if not names:
        raise EndpointError(
            f"{url}/models lists no model. Check the URL, the key and that the server runs, or pass model=."
        )
    if len(names) > 1:
        raise InputError(f"The server has several models: {listing(names)}. Pass one as model=.")
    return names[0]


async def calibrate(asker: Asker, setup: Setup) -> None:
    """Fill in the setup. Raises EndpointError if the server answers no plain request."""
    plain, thinks = await _plain(asker, setup, {})
    if plain.status == "rejected":  # reasoning models refuse a temperature
        setup.fields = {}
    for attempt in range(1, 5):
        if plain.status != "ok":
            plain, thinks = await _plain(asker, setup, {}, attempt)
    if plain.status != "ok":
        raise EndpointError(f"Even a plain request failed: {plain.error}\nCheck the model's name and the server's log.")
    await _find_switch(asker, setup, thinks)
    if thinks and not plain.thoughts.strip():
        setup.thinking = None  # its thoughts are hidden, so there are none to test
    await _choose_question(asker, setup)
    for setup.copy_request in COPY_REQUESTS:
        item = Item(setup, "setup.copy", 0)
        text = item.filler(20)
        if text in (await asker.ask(item, {"copy": item.copy(text, 40)}))["copy"].text:
            break
    item = Item(setup, "setup.reading", 0)
    request = item.look_up(item.tag(), item.filler(READING_TOKENS), max_tokens=FEW_TOKENS // 3)
    setup.reads_quickly = (await asker.ask(item, {"timed": request}))["timed"].seconds < QUICK_SECONDS
    setup.crowd = setup.crowd if setup.reads_quickly else setup.slow_crowd


async def _plain(asker: Asker, setup: Setup, fields: Body, index: int = 0, longer: bool = True) -> tuple[Answer, bool]:
    """Ask a short question, and return whether the model thinks first.

    A few tokens usually show that. But hidden thoughts show only as a reply that needs more room to begin, and those
    that no parser takes out only at their end. So with `longer`, a reply that is cut off is asked for again.
    """
    item = Item(setup, "setup.plain", index)

    async def ask(cap: int) -> Answer:
        return (await asker.ask(item, {"plain": item.look_up(item.fact, max_tokens=cap, **fields)}))["plain"]

    short = await ask(FEW_TOKENS if setup.fields else THINKING_TOKENS)
    if short.finish != "length" or short.thoughts.strip() or not longer:
        return short, bool(short.thoughts.strip())
    whole = await ask(THINKING_TOKENS // 2)
    return whole, bool(whole.thoughts.strip() or (whole.text.strip() and not short.text.strip()))


async def _find_switch(asker: Asker, setup: Setup, thinks: bool) -> None:
    """Turn thinking off if that can be done, or else down, since it is slow. Note how to turn it on."""
    for off, on in (switch for switch in SWITCHES if not switch[0].keys() & setup.lacks):
        answer, thinks_now = await _plain(asker, setup, off if thinks else on, longer=thinks)
        if answer.status == "ok" and thinks_now != thinks:
            setup.thinking = setup.fields | ({} if thinks else on)
            setup.fields = setup.fields | (off if thinks else {})
            setup.found["switch"] = off
            return
        if answer.status == "ok":
            setup.found.setdefault("ignored_switches", []).append(off)
    # A service that refuses a temperature thinks without showing it.
    setup.always_thinks = thinks or not setup.fields
    if setup.always_thinks and (await _plain(asker, setup, LOW_EFFORT, longer=False))[0].status == "ok":
        setup.fields = setup.fields | LOW_EFFORT
    setup.thinking = dict(setup.fields) if thinks else None


async def _choose_question(asker: Asker, setup: Setup) -> None:
    scores, answers = {}, list[Answer]()
    for setup.question in QUESTIONS:
        scores[setup.question] = 0
        for index in range(TRIES):
            item = Item(setup, "setup.question", index)
            answers += (await asker.ask(item, {"plain": item.look_up(item.filler(10 * index), item.fact)})).values()
            scores[setup.question] += is_right(answers[-1], item.code)
        if scores[setup.question] == TRIES:
            break
    setup.question, setup.can_answer = max(scores, key=lambda question: scores[question]), any(scores.values())
    setup.seconds = median(each.seconds for each in answers)
    setup.token_seconds = median(each.seconds / max(each.completion_tokens or 0, FEW_TOKENS) for each in answers)
