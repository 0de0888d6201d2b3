"""`checkup`: find out whether one server is broken."""

import hashlib
import json
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..client.client import Client
from ..client.condition import Condition, endpoint_of, fingerprint
from ..client.dialects import PRESETS, dialect
from ..client.endpoint import Endpoint, api_key
from ..client.launches import keeping, start_servers
from ..client.limits import Budget, BudgetSpent
from ..client.transport import is_loopback
from ..core import InputError, StoreError, check_choice, check_int, check_number, wait_for
from ..diagnostics.server_info import describe
from ..engine.progress import Progress, announce
from ..store.database import is_begun
from ..store.reader import read_contents
from ..store.traffic import tokens_spent
from ..store.writer import Writer, launch, store_path
from .areas import AREAS
from .areas.context import recall_lengths, recall_tokens
from .check import Area, Item, Setup, Untestable
from .evidence import FEWEST_ITEMS, Example
from .examination import ITEMS, TRAFFIC_PAUSE, Examination
from .findings import area_row, check_rows, context_note, faults_of
from .result import RECORD, Checkup
from .sending import Sender, ServerGone
from .shrinking import shrink

CONDITION = "checkup"
CROWD, SLOW_CROWD = 16, 4
SETUP_REQUESTS, SHORT_REQUEST_TOKENS = 20, 250
STALE_SECONDS = 12 * 3600
FINISHED = "Nothing was sent: the store holds this check-up. To check the server as it is now, use a new store."


def checkup(
    endpoint: Endpoint,
    areas: Sequence[str] | str | None = None,
    seed: int = 0,
    minutes: float | None = None,
    store: str | os.PathLike[str] | None = None,
    *,
    items: int | None = None,
    time_limit: float = 570.0,
    token_budget: int | None = None,
    confirm: bool = False,
    progress: bool = True,
) -> Checkup:
    """Find out whether a server is broken. It needs no data, no baseline and no judge.

    It finds what the model can do, and then varies one thing at a time on generated items. What the model cannot do,
    or the server refuses openly, is `untested`. A sound server gets a fault in at most 1 check-up in 20.

    Requests go one at a time, except to test load. Other traffic on the server does no harm, but hides the faults that
    need it to be idle. A wrong answer that comes at random, reads well and has no trigger cannot be told from a weak
    model: to find that, `diff` the server against a sound one.

    Args:
        endpoint: An `Endpoint` or a `Server`. Its `concurrency`, if set, is the size of the crowd that tests load.
        areas: By default all: "template", "streaming", "sampling", "tools", "structured", "reasoning", "context",
            "generation", "cache", "load" and "images".
        seed: Each seed draws other items.
        minutes: Adds the area "uptime": keep the server busy for so long, and then ask again what it could do at first.
        store: The SQLite file, by default a new one in the cache folder. Within 12 hours, a second call resumes.
        items: Items for each check. The default is 15, or 30 on a quick server. 59 find a fault in 1 request of 20.
        time_limit: Seconds after which no new item is begun, not counting `minutes`. Slow steps are left out first.
        token_budget: The most prompt and output tokens to spend, those of earlier calls on this store included.
        confirm: Allow it on a hosted service, where it costs money and sends requests in bursts.
    """
    if not isinstance(endpoint, Endpoint):
        raise InputError(f"checkup needs an Endpoint(url, model=...) or a Server, not {endpoint!r:.80}.")
    chosen = _chosen(areas, minutes)
    asked = {
        "areas": [area.name for area in chosen],
        "seed": check_int("seed", seed, 0),
        "minutes": minutes and check_number("minutes", minutes, least=0),
        "items": None if items is None else check_int("items", items, FEWEST_ITEMS),
        "time_limit": check_number("time_limit", time_limit, least=1),
        "token_budget": None if token_budget is None else check_int("token_budget", token_budget, 1),
    }
    lacks = sorted(dialect(endpoint.preset, endpoint.protocol).lacks)
    setup = Setup(seed, hosted=_is_hosted(endpoint), lacks=lacks, crowd=min(endpoint.concurrency or CROWD, 2 * CROWD))
    setup.slow_crowd = setup.crowd if endpoint.concurrency else SLOW_CROWD
    api_key(endpoint)
    path = store_path(store)
    with keeping(path, progress):
        wait_for(partial(start_servers, [endpoint]))
        server = next(iter(wait_for(partial(describe, [endpoint]))[0].values()))
        # A local model gets another port each time, and is known by its weights.
        place = endpoint.facts.get("sha256") or " ".join(endpoint.urls)
        described = {"model": endpoint.model, "protocol": endpoint.protocol, **server}
        if (earlier := _earlier(path, asked, described | {"address": place})) is not None:
            if progress:
                announce(FINISHED)
            return earlier
        stated = str(endpoint.facts.get("context_length") or server.get("context_length"))
        setup.server, setup.stated_context = dict(described), int(stated) if stated.isdigit() else None
        requests, tokens = _forecast(chosen, setup, items or ITEMS[1], minutes or 0)
        cost = f"up to about {min(tokens, token_budget or tokens):,} tokens, and more to confirm a fault"
        if setup.hosted and not confirm:
            raise InputError(
                f"{urlsplit(endpoint.urls[0]).hostname} looks like a hosted service. A check-up sends it {cost}, with "
                f"up to {setup.crowd} requests at once. To go on, pass confirm=True, and perhaps token_budget=."
            )
        if progress:
            announce(f"Checking {endpoint.model}: {cost}, for at most {time_limit / 60 + (minutes or 0):.0f} minutes.")
        condition = Condition(CONDITION, endpoint)
        with recording(path, condition, {"asked": asked, "server": described | {"address": place}}) as writer:
            examine = partial(_examine, setup=setup, areas=chosen, asked=asked, nonce=_nonce(path))
            found = send_with(examine, condition, writer, Progress({CONDITION: requests}, progress), setup, asked)
            described |= {"diptych": version("diptych"), "date": time.strftime("%Y-%m-%d")}
            found |= {"server": described, "asked": asked, "api_key_env": endpoint.api_key_env}
            writer.note(RECORD, "found", found)
    return Checkup(json.loads(json.dumps(found)), path)


@contextmanager
def recording(path: Path, condition: Condition, about: dict[str, Any]) -> Iterator[Writer]:
    """Begin a launch of one condition in a store of replayed conversations."""
    with launch(path, "replay") as writer:
        with writer.transaction():
            writer.forget_unsent()
            writer.add_condition(condition.name, fingerprint(condition))
            writer.begin({"conditions": [condition.to_dict()], "samples": 1, "order": "sequential", RECORD: about})
        yield writer


def send_with(
    work: Callable[[Sender], Awaitable[Any]],
    condition: Condition,
    writer: Writer,
    progress: Progress,
    setup: Setup,
    limits: dict[str, Any],
) -> Any:
    """Do some work with a sender, within the `time_limit` and `token_budget` of `limits`."""
    endpoint = endpoint_of(condition)
    # A server that fails is a finding here, so it is not waited for as in a long run.
    brisk = {
        "retries": min(endpoint.retries, 2),
        "outage_wait": min(endpoint.outage_wait, 10),
        "timeout": min(endpoint.timeout, 300),
        "concurrency": setup.crowd,
    }
    allowed = limits["token_budget"] and limits["token_budget"] - tokens_spent(writer)

    async def send() -> Any:
        budget = Budget() if allowed is None else Budget(allowed)
        async with Client(replace(endpoint, **brisk)) as client:
            sender = Sender(client, condition, writer, progress, budget, limits["time_limit"])
            try:
                return await work(sender)
            finally:
                progress.total = sender.statuses.total()
                writer.note("tokens", "spent", budget.spent)

    with progress:
        return wait_for(send, progress.draw)


async def _examine(
    sender: Sender, setup: Setup, areas: Sequence[Area], asked: dict[str, Any], nonce: str
) -> dict[str, Any]:
    examination, shrunk, stopped = Examination(sender, setup, areas, nonce), dict[str, list[Example]](), ""
    try:
        await examination.run(asked["items"], asked["minutes"] or 0)
        until = max(sender.time_limit, sender.elapsed + 0.05 * sender.time_limit)
        for tally in examination.tallies:
            if tally.is_fault and tally.check.unit:
                shrunk[tally.name] = await shrink(examination, tally, until)
    except* BudgetSpent:
        stopped = "It stopped at its token budget."
    except* ServerGone as gone:
        stopped = str(gone.exceptions[0])
    checks, faults = check_rows(examination), faults_of(examination, shrunk)
    notes = {"context": context_note(setup.found), "load": f"A crowd was {setup.crowd} requests"}
    return {
        "areas": [area_row(area.name, checks, faults, notes.get(area.name, "")) for area in areas],
        "faults": list(map(asdict, faults)),
        "checks": checks,
        "stopped": stopped,
        "setup": asdict(setup),
        "spent": {"requests": sender.statuses.total(), "tokens": sender.tokens, "seconds": round(sender.elapsed, 1)},
        "retried": sender.retried,
    }


def _chosen(areas: Sequence[str] | str | None, minutes: float | None) -> list[Area]:
    names = [areas] if isinstance(areas, str) else list(AREAS.keys() - {"uptime"} if areas is None else areas)
    for name in names:
        check_choice("areas", name, AREAS)
    if "uptime" in names and not minutes:
        raise InputError("The area 'uptime' needs minutes=, such as minutes=60.")
    if not names and not minutes:
        raise InputError(f"areas= is empty. Leave it out, or name some of {', '.join(AREAS)}.")
    return [area for name, area in AREAS.items() if name in names or (name == "uptime" and minutes)]


def _forecast(areas: Sequence[Area], setup: Setup, items: int, minutes: float) -> tuple[int, int]:
    """Return about how many requests and tokens a sound server with a capable model takes."""
    longest = recall_lengths(setup.stated_context)[-1]
    capable = replace(setup, found={"calls": True, "break_400": 0, "break_1200": 0, "longest": longest})
    requests = SETUP_REQUESTS + 60 * minutes / TRAFFIC_PAUSE
    tokens = requests * SHORT_REQUEST_TOKENS + recall_tokens(setup) * any(area.name == "context" for area in areas)
    for check in (check for area in areas for check in area.checks):
        count = min(max(items * check.share if check.finds_rare_faults else 0, FEWEST_ITEMS), check.most)
        with suppress(Untestable):
            case = check.draw(Item(capable, "forecast", 0, check.size))
            requests += count * len(case.requests)
            tokens += count * case.tokens()
    return round(requests), int(float(f"{tokens:.2g}"))


def _is_hosted(endpoint: Endpoint) -> bool:
    """A known service, or any other machine that is reached over HTTPS with a key."""
    hosts = tuple(each.host for each in PRESETS.values() if each.host)
    known = dialect(endpoint.preset).hosted or any(
        (urlsplit(url).hostname or "").endswith(hosts) for url in endpoint.urls
    )
    remote = any(url.startswith("https:") and not is_loopback(url) for url in endpoint.urls)
    return known or (remote and bool(endpoint.api_key_env or endpoint.headers))


def _earlier(path: Path, asked: dict[str, Any], server: dict[str, str]) -> Checkup | None:
    """Return the store's finished check-up with these arguments. Refuse replies of another server or day."""
    launches = read_contents(path).launches if is_begun(path) else []
    if not all(RECORD in each for each in launches):
        raise StoreError(f"{path} holds other work than a check-up. Use a new store.")
    if any(time.time() - each["started"] > STALE_SECONDS for each in launches):
        raise StoreError(f"{path} holds an old check-up, which says nothing of the server now. Use a new store.")
    records = [each[RECORD] for each in launches]
    for record in records:
        if changed := [name for name in server if record.get("server", server).get(name, server[name]) != server[name]]:
            raise StoreError(f"{path} holds a check-up of a server with another {', '.join(changed)}. Use a new store.")
    finished = [each["found"] for each in records if each.get("asked") == asked and "found" in each]
    return Checkup(finished[-1], path) if finished and not finished[-1]["stopped"] else None


def _nonce(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:6]
