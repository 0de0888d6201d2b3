"""What lm-evaluation-harness (github.com/EleutherAI/lm-evaluation-harness) writes with `--log_samples`.

A run is `results_<time>.json` and a `samples_<task>_<time>.jsonl` for each task, with a line per document and filter.
"""

import json
import math
import re
from collections import Counter
from contextlib import suppress
from os.path import commonprefix
from pathlib import Path
from typing import Any

from ..conversations.messages import read_content
from ..core import Message, Reply, inline
from ..files.records import read_records
from ..files.values import Place
from .logged import Document, Sample, TaskLog, digests, laid_out_as

SAMPLES = re.compile(r"samples_(?P<task>.+?)(?:_(?P<time>\d{4}-\d\d-\d\dT[\d.-]*\d))?\.jsonl?(?:\.gz)?")
RESULTS = re.compile(r"results_(?P<time>\d{4}-\d\d-\d\dT[\d.-]*\d)\.json")
_NOT_METRICS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter"}


def read_lm_eval(path: Path) -> TaskLog:
    """Return a file of samples, with what the results file beside it says of their task."""
    named = SAMPLES.fullmatch(path.name)
    beside = path.with_name(f"results_{named and named['time']}.json")
    results = next((record for _, record in read_records(beside)), {}) if beside.is_file() else {}
    log = TaskLog(str(path), "lm-eval", named["task"] if named else "task", results.get("model_name"))
    with laid_out_as("lm-eval", str(beside)):
        config = results.get("configs", {}).get(log.task, {})
        filters = [each["name"] for each in config.get("filter_list") or []] or ["none"]
        own = results.get("results", {}).get(log.task, {})
        log.means = {name.removesuffix(",none"): value for name, value in own.items() if isinstance(value, float)}
        log.planned = int(results.get("n-samples", {}).get(log.task, {}).get("effective", 0))
        stated = dict(results.get("higher_is_better", {}).get(log.task, {}))
    seen, left_out = Counter[str](), set[str]()
    for line, record in read_records(path):
        with laid_out_as("lm-eval", place := Place(str(path), "line", line)):
            name = str(record["doc_id"])
            if name not in log.documents:
                log.documents[name] = _document(record, place)
            # Early releases name no filter, and write them in the order of the task's list.
            applied = record.get("filter") or filters[seen[name] % len(filters)]
            seen[name] += 1
            scores = log.documents[name].samples[0].scores
            for metric in record.get("metrics") or [key for key in record if not _is_field(key)]:
                full = metric if applied == "none" else f"{metric},{applied}"
                if full in scores:
                    raise place.error(f"document {name} already has a score for {full!r}. Keep one run in a file.")
                value = record[metric]
                scores[full] = float(value) if isinstance(value, int | float) and math.isfinite(value) else None
                # A document's value for "perplexity" is a log-likelihood.
                if metric == "perplexity" or not isinstance(value, int | float | None):
                    left_out.add(full)
                if isinstance(stated.get(metric), bool):
                    log.higher_is_better[full] = stated[metric]
    log.leave_out(left_out, "not a mean over documents")
    return log


def _is_field(key: str) -> bool:
    return key in _NOT_METRICS or key.endswith("_hash")


def _document(record: dict[str, Any], place: Place) -> Document:
    requests, target = record["arguments"], inline(record["target"])
    if isinstance(requests, dict):
        requests = [list(each.values()) for each in requests.values()]
    contexts = [each[0] if isinstance(each[0], str) else each[0][0] for each in requests]
    if isinstance(requests[0][-1], dict) or len(requests[0]) > 2:  # generation, with its settings and any images
        prompt, texts = contexts[0], record["resps"][0]
    else:
        prompt = commonprefix(contexts)  # noqa: RUF071 - these are texts, not paths
        options = ["".join([contexts[at], *own[1:]])[len(prompt) :].strip() for at, own in enumerate(requests)]
        likelihoods = [float(each[0] if isinstance(each, list) else each) for each in record["filtered_resps"]]
        if len(options) == 1:
            texts = [f"log-likelihood {likelihoods[0]:g}"]
        else:
            texts = [options[likelihoods.index(max(likelihoods))]]
            if target.isdecimal() and int(target) < len(options):
                # Among options that are numbers, it could be the answer or its index.
                target = "" if target in options and options[int(target)] != target else options[int(target)]
    samples = {number: Sample(_reply(text), {}) for number, text in enumerate(texts or [None])}
    return Document(digests(record["doc"]), _messages(prompt, place), target, record["doc"], samples)


def _reply(text: Any) -> Reply:
    return Reply(status="missing", error="lm-eval logged no reply.") if text is None else Reply(inline(text))


def _messages(prompt: str, place: Place) -> list[Message]:
    """A chat API's prompt is logged as its messages in JSON."""
    if prompt.startswith('[{"'):
        with suppress(ValueError, LookupError, TypeError):
            return [{"role": m["role"], "content": read_content(m["content"], place) or ""} for m in json.loads(prompt)]
    return [{"role": "user", "content": prompt}]
