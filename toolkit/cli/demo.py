"""Run the main job on a small real model, or on your own server.

With no --url, a private Ollama compares FP16 against FP16 again, against Q4_K_M and against a cache salt.
With --url and --model, your server is compared against itself, with and without the salt.
"""

import argparse
import hashlib
from contextlib import ExitStack
from pathlib import Path

MARGIN = 0.1
MAX_TOKENS = 16
OWN_SERVER_MAX_TOKENS = 1024  # room for a model that thinks before it answers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", help="your server's base URL, such as http://localhost:8000/v1")
    parser.add_argument("--model", help="its model's name; with no --url, a Hugging Face name or a folder")
    parser.add_argument("--api-key-env", metavar="NAME", help="the environment variable that holds its key")
    parser.add_argument("--max-tokens", type=int, help=f"default: {MAX_TOKENS}, or {OWN_SERVER_MAX_TOKENS} with --url")
    parser.add_argument("--conversations", type=int, metavar="N", help="use only the first N conversations")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("diptych-demo"), metavar="FOLDER", help="default: diptych-demo"
    )


def run(options: argparse.Namespace) -> int:
    from ... import analyses, toolkit
    from ..core.arguments import check_int

    if options.url and not options.model:
        raise toolkit.InputError("--url needs --model: the name that your server knows the model by.")
    conversations = toolkit.demo_conversations()
    if options.conversations is not None:
        conversations = conversations[: check_int("--conversations", options.conversations, least=2)]
    default_cap = OWN_SERVER_MAX_TOKENS if options.url else MAX_TOKENS
    cap = default_cap if options.max_tokens is None else options.max_tokens
    # Other options get a store of their own, since a store refuses changed settings.
    custom = (options.url, options.model, options.max_tokens, options.conversations)
    name = "demo" if custom == (None,) * 4 else f"demo-{hashlib.sha256(repr(custom).encode()).hexdigest()[:6]}"

    with ExitStack() as stack:
        if options.url:
            endpoint = toolkit.Endpoint(options.url, model=options.model, api_key_env=options.api_key_env)
            arms = [("plain", endpoint, None), ("salted", endpoint, "suffix")]
        else:
            local = stack.enter_context(toolkit.LocalModel(options.model) if options.model else toolkit.LocalModel())
            f16, q4 = local.endpoint("F16"), local.endpoint("Q4_K_M")
            arms = [("f16", f16, None), ("q4_k_m", q4, None), ("f16 salted", f16, "suffix")]
        conditions = [toolkit.Condition(arm, at, temperature=0, max_tokens=cap, salt=salt) for arm, at, salt in arms]
        replayed = toolkit.replay(conversations, conditions, store=options.output / f"{name}.db", noise_floor=True)

    print(f"\n{replayed}\n", flush=True)
    scores = replayed.score(toolkit.Contains())
    results = analyses.compare_many(scores, baseline=conditions[0].name, margin=MARGIN)
    print(results, *(result.summary for result in results), sep="\n\n")
    figure = analyses.save_figure(results.plot(), options.output / f"{name}.png")
    print(f"\nThe figure is {figure}, and every reply is in {options.output / f'{name}.db'}.")
    return 0
