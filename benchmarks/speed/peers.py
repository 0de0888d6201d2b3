"""Other clients, doing what `replay` does: conversations side by side, and the turns of each in order.

    python peers.py PEER URL CONCURRENCY CONVERSATIONS.json

It prints the CPU and wall seconds as JSON. It needs only the peer itself, so any interpreter can run it.
"""

import asyncio
import json
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import urlopen

Json = dict[str, Any]
Ask = Callable[..., Awaitable[str]]  # from the fields of a request to the text of its reply


@asynccontextmanager
async def bare(url: str) -> AsyncIterator[Ask]:
    import aiohttp

    async def ask(**body: Any) -> str:
        async with session.post(f"{url}/chat/completions", json=body) as response:
            return (await response.json())["choices"][0]["message"]["content"]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield ask


@asynccontextmanager
async def sdk(url: str, on_aiohttp: bool, stream: bool) -> AsyncIterator[Ask]:
    import openai

    async def ask(**body: Any) -> str:
        return (await client.chat.completions.create(**body)).choices[0].message.content

    async def ask_for_stream(**body: Any) -> str:
        chunks = await client.chat.completions.create(**body, stream=True, stream_options={"include_usage": True})
        return "".join([choice.delta.content or "" async for chunk in chunks for choice in chunk.choices])

    http = openai.DefaultAioHttpClient() if on_aiohttp else None
    async with openai.AsyncOpenAI(base_url=url, api_key="none", http_client=http) as client:
        yield ask_for_stream if stream else ask


def loop(client: Callable[[str], Any], url: str, concurrency: int, conversations: list[Json]) -> list[str]:
    queue, replies = iter(conversations), {}

    async def work(ask: Ask) -> None:
        for each in queue:
            fields = {"model": "m", "seed": 0, "tools": each["tools"]}
            replies[each["id"]] = [await ask(messages=each["messages"][:end], **fields) for end in each["ends"]]

    async def main() -> None:
        async with client(url) as ask:
            await asyncio.gather(*(work(ask) for _ in range(concurrency)))

    asyncio.run(main())
    return [text for each in conversations for text in replies[each["id"]]]


def inspect(url: str, concurrency: int, conversations: list[Json]) -> list[str]:
    """A sample for each conversation, with the log that Inspect keeps by default, and no display."""
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import get_model, messages_from_openai
    from inspect_ai.solver import solver
    from inspect_ai.tool import ToolInfo

    replies = {}

    @solver
    def replaying() -> Any:
        async def solve(state: Any, generate: Any) -> Any:
            each = conversations[state.sample_id - 1]
            messages = await messages_from_openai(each["messages"])
            model, tools = get_model(), [ToolInfo(**tool["function"]) for tool in each["tools"]]
            replies[each["id"]] = [(await model.generate(messages[:end], tools)).completion for end in each["ends"]]
            return state

        return solve

    task = Task([Sample(each["id"]) for each in conversations], solver=replaying())
    model = get_model("openai-api/local/m", base_url=url, api_key="none", memoize=False)
    with tempfile.TemporaryDirectory() as folder:
        (log,) = eval(task, model, log_dir=folder, display="none", max_connections=concurrency, seed=0)
    if log.status != "success":
        sys.exit(f"Inspect AI failed: {log.error}")
    return [text for each in conversations for text in replies[each["id"]]]


PEERS = {
    "aiohttp": partial(loop, bare),
    "sdk": partial(loop, partial(sdk, on_aiohttp=False, stream=False)),
    "sdk-aiohttp": partial(loop, partial(sdk, on_aiohttp=True, stream=False)),
    "stream": partial(loop, partial(sdk, on_aiohttp=False, stream=True)),
    "stream-aiohttp": partial(loop, partial(sdk, on_aiohttp=True, stream=True)),
    "inspect": inspect,
}


def tally(url: str) -> Json:
    """Return what the server was sent since the last call."""
    with urlopen(url.rsplit("/", 3)[0] + "/tally") as response:
        return json.load(response)


def check(replies: list[str], ends: list[int], url: str) -> Json:
    """Exit unless every turn was sent once, with its whole history, and got its own reply."""
    sent = tally(url)
    if (sent["requests"], sent["messages"]) != (len(ends), sum(ends)):
        sys.exit(f"{len(ends)} requests with {sum(ends)} messages were due, and the server got {sent}.")
    if [int(text.split()[0]) for text in replies] != ends:
        sys.exit("Some replies are missing, or belong to other turns.")
    return sent | {"words": sum(len(text.split()) - 1 for text in replies)}


if __name__ == "__main__":
    peer, url, concurrency = PEERS[sys.argv[1]], sys.argv[2], int(sys.argv[3])
    conversations = json.loads(Path(sys.argv[4]).read_bytes())
    peer(url, 1, [conversations[0] | {"ends": conversations[0]["ends"][:2]}])  # imports are not timed
    tally(url)
    cpu, wall = time.process_time(), time.perf_counter()
    replies = peer(url, concurrency, conversations)
    spent = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
    print(json.dumps(spent | check(replies, [end for each in conversations for end in each["ends"]], url)))
