"""Measure the check-up: the planted faults that it finds, and its false alarms.

    python benchmarks/checkup.py planted --memo granite.jsonl    # faults in front of real Granite
    python benchmarks/checkup.py planted vllm smolvlm            # faults of images in front of real SmolVLM
    python benchmarks/checkup.py weak --runs 200                 # a scripted model that errs at random
    python benchmarks/checkup.py real ollama granite             # one whole check-up of a real server
    python benchmarks/checkup.py bisect                          # the flag of llama.cpp that drops the system prompt

Run vLLM where there is only loopback: `bwrap --dev-bind / / --unshare-net python benchmarks/checkup.py real vllm`.

For the planted faults, a server between the proxy and Ollama keeps Granite's replies by request, so that a request
that many runs share is computed once. It also refuses what Ollama 0.24 silently gets wrong (a prompt beyond the
context, `tool_choice` and images), so that it is a sound server to plant faults in.
"""

import argparse
import asyncio
import hashlib
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from huggingface_hub import snapshot_download

from diptych import toolkit
from diptych.toolkit.checkups import calibration, running
from diptych.toolkit.checkups.evidence import Example, Tally
from diptych.toolkit.checkups.examination import Examination
from diptych.toolkit.core import Reply, text_of
from diptych.toolkit.testing import FaultProxy, ScriptedServer
from diptych.toolkit.testing.faults import Body, Traffic
from diptych.toolkit.testing.toy import Toy

MODELS = {
    "granite": "ibm-granite/granite-4.0-350m",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smolvlm": "HuggingFaceTB/SmolVLM-256M-Instruct",
}
CONTEXT = 2048
NOT_FOR_GRANITE = {"reasoning", "images", "uptime"}
INTERMITTENT = ("swap_in_crowd", "stream_loses_end", "ignore_stop", "calls_in_text", "leak_tokens", "drop_system")
"""These are also planted in 1 request of 5."""
HIDDEN = {"drop_system", "drop_history", "drop_tool_results", "drop_late_tools", "cut_prompt"}
"""These change the prompt, and are planted with the token counts of the whole one."""
NO_SYSTEM = (
    # Given a template that never reads the system prompt, llama.cpp moves it into the user's message.
    "{% for message in messages %}{% if message.role == 'system' %}{{ (message.content + '')[:0] }}{% else %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endif %}{% endfor %}<|im_start|>assistant\n"
)


@contextmanager
def sound_granite(memo: Path, threads: int, edition: str) -> Iterator[toolkit.Endpoint]:
    """Serve real Granite's replies, each computed once and kept in the file `memo`."""
    calibration.QUICK_SECONDS = 0.0  # a kept reply comes at once, but the items must suit Granite on a CPU
    lines = memo.read_text().splitlines() if memo.exists() else []
    known = {key: Reply(**fields) for key, fields in map(json.loads, lines) if fields["status"] != "connection"}

    computing: dict[str, asyncio.Task[None]] = {}

    async def compute(key: str, request: Body, traffic: Traffic) -> None:
        reply = await traffic.ask(request)
        if reply.status == "ok" and (reply.prompt_tokens or 0) >= CONTEXT:
            reply = Reply(status="context_overflow", error=f"The maximum context length is {CONTEXT} tokens.")
        known[key] = reply
        with memo.open("a") as file:
            file.write(json.dumps([key, asdict(reply)]) + "\n")

    async def recall(request: Body, traffic: Traffic) -> Reply:
        if "tool_choice" in request or '"image_url"' in json.dumps(request["messages"]):
            return Reply(status="rejected", error="This server takes no tool_choice and no images.")
        if sum(len(text_of(each).split()) for each in request["messages"]) > CONTEXT:
            return Reply(status="context_overflow", error=f"The maximum context length is {CONTEXT} tokens.")
        idle = {"model", "stream", "stream_options", *(["seed"] if request.get("temperature") == 0 else [])}
        kept = {name: value for name, value in request.items() if name not in idle}
        if (key := hashlib.sha256(json.dumps(kept, sort_keys=True).encode()).hexdigest()) not in known:
            computing[key] = computing.get(key) or asyncio.create_task(compute(key, request, traffic))
            await asyncio.shield(computing[key])
        else:
            await asyncio.sleep(0.05)  # so that a crowd still forms, and a stream can still be cancelled
        return known[key]

    local = toolkit.LocalModel(MODELS["granite"], context=CONTEXT, threads=threads)
    with local, FaultProxy(local.endpoint(edition), recall) as kept:
        yield kept.endpoint(facts={"context_length": CONTEXT})


class UntilNamed(Examination):
    """Ends at the first fault, since the rest costs the model's time and changes no outcome."""

    async def step(self, tally: Tally) -> None:
        await super().step(tally)
        if tally.is_fault or any(len(seen) >= promise.needed for (_, promise), seen in self.broken.items()):
            for each in self.tallies:
                each.untestable = "a fault was named"


async def unshrunk(examination: Examination, tally: Tally, until: float) -> list[Example]:
    return tally.examples


def planted(options: argparse.Namespace) -> None:
    names = [name for name, area in FaultProxy.faults.items() if area not in NOT_FOR_GRANITE]
    plans = [(name, 1.0) for name in names if name != "ignore_tool_choice"] + [(name, 0.2) for name in INTERMITTENT]
    if options.model == "smolvlm":
        plans = [(name, 1.0) for name, area in FaultProxy.faults.items() if area == "images"]
    plans = [plan for plan in plans if not options.only or {plan[0], FaultProxy.faults[plan[0]]} & set(options.only)]
    if not options.whole:
        running.Examination, running.shrink = UntilNamed, unshrunk

    def with_seed(seed: int) -> list[bool]:
        """Give each seed a server of its own, since its runs share prefixes."""
        granite = partial(sound_granite, options.memo, options.threads, options.edition)
        with (
            vllm(options) if options.server == "vllm" else granite() as sound,
            ThreadPoolExecutor(options.jobs) as pool,
        ):
            return list(pool.map(lambda plan: plant(sound, *plan, seed, options), plans))

    with ThreadPoolExecutor() as seeds:
        found = [each for results in seeds.map(with_seed, options.seeds) for each in results]
    print(f"Named in the right area: {sum(found)} of {len(found)} runs.")


def plant(sound: toolkit.Endpoint, name: str, rate: float, seed: int, options: argparse.Namespace) -> bool:
    area, statuses = FaultProxy.faults[name], []
    proxy = FaultProxy(sound, name, rate=rate, hide=name in HIDDEN, seed=seed)
    with proxy, tempfile.TemporaryDirectory() as folder:
        settings = {
            "items": options.items if rate < 1 else 3,
            "time_limit": 3600,
            "progress": False,
            "store": Path(folder, "planted.db"),
        }
        found = toolkit.checkup(proxy.endpoint(concurrency=4), None if options.whole else area, seed, **settings)
        for script in (each for each in found.write_repro(folder) if each.stem == area and options.repro):
            for proxy.fault in (name, None):
                statuses.append(
                    subprocess.run([sys.executable, "-IS", script, proxy.url], capture_output=True).returncode
                )
    areas = list(dict.fromkeys(fault.area for fault in found.faults))
    row = {"fault": name, "rate": rate, "seed": seed, "found": area in areas, "areas": areas, "repro": statuses}
    print(json.dumps(row | {"faults": [fault.summary for fault in found.faults] or found.headline}), flush=True)
    return area in areas


def weak(options: argparse.Namespace) -> None:
    with ProcessPoolExecutor(options.jobs) as pool:
        alarms = sum(pool.map(partial(has_false_alarm, options.items), range(options.runs)))
    print(f"A fault in {alarms} of {options.runs} runs.")


def has_false_alarm(items: int, seed: int) -> bool:
    toy = Toy(errs=(0.05, 0.15, 0.3, 0.5)[seed % 4], sees=True, thinks=seed % 8 < 4, rng=random.Random(seed))
    with ScriptedServer(toy) as server, tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "weak.db")
        found = toolkit.checkup(server.endpoint(), seed=seed, store=store, items=items, progress=False)
    print(f"seed {seed}, errs {toy.errs}: {found.headline}", flush=True)
    return bool(found.faults)


def vllm(options: argparse.Namespace) -> toolkit.Server:
    """Return the CPU build that `make test-vllm` installs. The model must be in the Hugging Face cache."""
    folder = snapshot_download(MODELS[options.model], allow_patterns="config.json", local_files_only=True)
    parser = "granite4" if options.model == "granite" else "hermes"
    flags = f"""--served-model-name {options.model} --host 127.0.0.1 --port {{port}} --dtype float32 --enforce-eager
        --block-size 32 --max-model-len {options.context} --max-num-seqs 16 --max-num-batched-tokens 512
        --kv-cache-memory-bytes 1G --enable-prefix-caching --enable-prompt-tokens-details
        --enable-auto-tool-choice --tool-call-parser {parser}"""
    flags += ' --mm-processor-kwargs {"do_image_splitting":false}' * (options.model == "smolvlm")
    variables = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": 1}
    variables |= {"VLLM_ENABLE_V1_MULTIPROCESSING": 0, "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    command = [Path(".venv-vllm/bin/vllm").absolute(), "serve", folder, *flags.split()]
    variables["OMP_NUM_THREADS"] = options.threads
    return toolkit.Server(command, model=options.model, env=variables, preset="vllm", concurrency=4)


def real(options: argparse.Namespace) -> None:
    with ExitStack() as stack:
        if options.server.startswith("http"):
            endpoint = toolkit.Endpoint(options.server, options.model)
        elif options.server == "vllm":
            endpoint = stack.enter_context(vllm(options))
        else:
            local = toolkit.LocalModel(
                MODELS[options.model], server=options.server, context=options.context, threads=options.threads
            )
            served = stack.enter_context(local).endpoint(options.edition)
            endpoint = toolkit.Endpoint(served.url, served.model)  # all that the command is told
        for seed in options.seeds:
            found = toolkit.checkup(endpoint, options.only, seed, time_limit=options.time_limit, progress=False)
            print(f"{found}\n{found.path}\n", flush=True)


def bisect(options: argparse.Namespace) -> None:
    weights = toolkit.LocalModel(MODELS["smollm2"])._editions.get(options.edition).path
    command = ["llama-server", "--model", weights, "--port", "{port}", "--jinja", "--offline", "--ctx-size", "2048"]
    command += ["--threads", str(options.threads)]
    with tempfile.TemporaryDirectory() as folder:
        (template := Path(folder, "ours.jinja")).write_text(NO_SYSTEM)
        changes = {
            "small batches": ["--ubatch-size", "64"],
            "8-bit K cache": ["--cache-type-k", "q8_0"],
            "no mmap": ["--no-mmap"],
            "two slots": ["--parallel", "2"],
            "no warm-up": ["--no-warmup"],
            "our template": ["--chat-template-file", str(template)],
            "metrics": ["--metrics"],
            "top-k": ["--top-k", "20"],
        }
        changed = toolkit.Server([*command, *(word for words in changes.values() for word in words)], model="smollm2")
        found = toolkit.checkup(changed, "template", items=3, time_limit=options.time_limit, progress=False)
        print(found, flush=True)
        print(toolkit.bisect(found, toolkit.Server(command, model="smollm2"), changes, progress=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=("planted", "weak", "real", "bisect"))
    parser.add_argument("server", nargs="?", default="ollama", help="ollama, llama.cpp, vllm, or any server's URL")
    parser.add_argument("model", nargs="?", default="granite", help="granite, smollm2, or the name at that URL")
    parser.add_argument("--memo", type=Path, default=Path("granite.jsonl"), help="where Granite's replies are kept")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--only", nargs="+", help="faults or areas")
    parser.add_argument("--whole", action="store_true", help="run every area for each fault, and not only its own")
    parser.add_argument("--repro", action="store_true", help="also run each repro, with the fault and without")
    parser.add_argument("--items", type=int, default=15, help="for intermittent faults and the weak model")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=2, help="runs at once; of planted faults, for each seed")
    parser.add_argument("--edition", default="Q8_0")
    parser.add_argument("--context", type=int, default=CONTEXT, help="of a real server")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--time-limit", type=float, default=570)
    chosen = parser.parse_args()
    {"planted": planted, "weak": weak, "real": real, "bisect": bisect}[chosen.measure](chosen)
