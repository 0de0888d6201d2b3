"""The logs of Inspect (inspect.aisi.org.uk): one JSON object, or as `.eval` a zip with a member for each sample."""

import io
import json
import math
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core import InputError, Message, Reply, inline
from ..files.text import MAX_BYTES
from ..files.values import Place, plain
from .logged import Document, Sample, TaskLog, digests, laid_out_as

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

MAX_UNPACKED = 2**33
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD)
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_FINISH_REASONS = {"max_tokens": "length", "model_length": "length", "unknown": None}
_READ = ("id", "epoch", "input", "choices", "target", "messages", "output", "scores", "metadata", "error")


def read_eval(path: Path) -> TaskLog:
    """Return an `.eval` log. One sample is unpacked at a time."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {each.filename: each for each in archive.infolist()}  # a sample that was run again comes twice
            sizes = [each.file_size for each in members.values()]
            if sum(sizes) > MAX_UNPACKED or max(sizes, default=0) > MAX_BYTES:
                raise InputError(
                    f"{path} unpacks to more than the limit of {MAX_UNPACKED:,} bytes, or {MAX_BYTES:,} in one sample. "
                    "Split the task into several logs."
                )
            heading = members.get("header.json") or members.get("_journal/start.json")
            if heading is None or any(each.compress_type not in _METHODS for each in members.values()):
                raise InputError(f"{path} is a zip archive, but no log of Inspect's. Unpack it, and pass the logs.")

            def read(name: str) -> Any:
                with archive.open(members[name]) as stream, laid_out_as("Inspect", f"{path}, {name}"):
                    # In small steps, so that a member which is far larger than it claims is cut short.
                    shutil.copyfileobj(stream, content := io.BytesIO(), 4096)
                    return json.loads(content.getvalue())

            reductions = read("reductions.json") if "reductions.json" in members else []
            samples = (read(name) for name in members if name.startswith("samples/") and name.endswith(".json"))
            return read_inspect(path, {"reductions": reductions, **read(heading.filename)}, samples)
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise InputError(f"{path} is a damaged or incomplete Inspect log ({error}). Copy it again.") from None


def read_inspect(path: Path, header: dict[str, Any], samples: Iterable[Any]) -> TaskLog:
    """Return a log, given its samples and all its other fields."""
    with laid_out_as("Inspect", str(path)):
        log = TaskLog(str(path), "Inspect", str(header["eval"]["task"]), header["eval"].get("model"))
        log.planned = len(header["eval"].get("dataset", {}).get("sample_ids") or ())
        cluster = None
        for score in (header.get("results") or {}).get("scores", []):
            metrics = score.get("metrics", {})
            cluster = cluster or metrics.get("stderr", {}).get("params", {}).get("cluster")
            if isinstance(mean := (metrics.get("accuracy") or metrics.get("mean") or {}).get("value"), int | float):
                name = score["name"] if score["name"] == score["scorer"] else f"{score['scorer']}/{score['name']}"
                log.means[_reduced(name, score.get("reducer"))] = mean
    for number, whole in enumerate(samples, 1):
        with laid_out_as("Inspect", place := Place(str(path), "sample", number)):
            _add(log, plain({key: whole.get(key) for key in _READ}, place), whole.get("attachments") or {}, cluster)
    with laid_out_as("Inspect", f"{path}, reductions"):
        for reduction in header.get("reductions") or []:
            if reduction.get("reducer") not in (None, "mean"):
                _add_reduction(log, reduction)
    numeric = {name for scores in log.scores() for name, value in scores.items() if value is not None}
    log.leave_out({name for scores in log.scores() for name in scores} - numeric, "not numbers or grades")
    return log


def _add(log: TaskLog, sample: dict[str, Any], attachments: dict[str, str], cluster: str | None) -> None:
    def message(logged: dict[str, Any]) -> Message:
        return _message(logged, attachments)

    asked = sample["input"]
    asked = [message(each) for each in ([{"role": "user", "content": asked}] if isinstance(asked, str) else asked)]
    logged = sample["messages"] or []
    own = [at for at, each in enumerate(logged) if each["role"] == "assistant" and each.get("source") != "input"]
    own = [at for at in own if logged[at].get("source") == "generate"] or own[-1:] or [len(logged)]
    history = [message(each) for each in logged[: own[-1]]]
    target, fields = sample["target"] or "", sample["metadata"] or {}
    if isinstance(target, list):  # several accepted answers make no one reference
        fields, target = fields | {"targets": target}, target[0] if len(target) == 1 else ""
    parts = digests({"input": asked, "choices": sample["choices"], "target": sample["target"]})
    group = inline(fields[cluster]) if cluster in fields else None
    new = Document(parts, history[: own[0]] or asked, target, fields, {}, group)
    samples, epoch = log.documents.setdefault(str(sample["id"]), new).samples, int(sample["epoch"]) - 1
    if epoch in samples or epoch < 0:
        raise ValueError(f"{sample['id']!r} has epoch {epoch + 1} twice, or out of range")
    scores = {name: value for key, each in (sample["scores"] or {}).items() for name, value in _values(key, each)}
    samples[epoch] = Sample(_reply(sample, attachments), scores, history if len(own) > 1 else None)


def _message(logged: dict[str, Any], attachments: dict[str, str]) -> Message:
    def resolved(text: str) -> str:
        return attachments.get(text.removeprefix("attachment://"), text) if text.startswith("attachment://") else text

    content = logged.get("content") or ""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    texts = [resolved(each.get("text", f"[{each['type']}]")) for each in parts if each["type"] != "reasoning"]
    calls = [
        {"id": each["id"], "type": "function"}
        | {"function": {"name": each["function"], "arguments": inline(each["arguments"])}}
        for each in logged.get("tool_calls") or []
    ]
    rest = {
        "reasoning_content": "\n".join(resolved(each["reasoning"]) for each in parts if each["type"] == "reasoning"),
        "tool_calls": calls,
        "tool_call_id": logged.get("tool_call_id"),
    }
    return {"role": logged["role"], "content": "\n".join(texts)} | {key: each for key, each in rest.items() if each}


def _reply(sample: dict[str, Any], attachments: dict[str, str]) -> Reply:
    output = sample["output"] or {}
    if error := sample["error"]:
        return Reply(status="failed", error=str(error.get("message"))[:500])
    if not output.get("choices") and not sample["scores"]:
        return Reply(status="missing", error="Inspect logged no output.")
    choice, usage = (output.get("choices") or [{"message": {"role": "assistant"}}])[0], output.get("usage") or {}
    message, reason = _message(choice["message"], attachments), choice.get("stop_reason")
    return Reply(
        content=message["content"],
        tool_calls=message.get("tool_calls", []),
        reasoning=message.get("reasoning_content", ""),
        finish_reason=_FINISH_REASONS.get(str(reason), str(reason)) if reason else None,
        completion_tokens=usage.get("output_tokens"),
        latency=output.get("time"),
    )


def _values(scorer: str, score: dict[str, Any]) -> Iterator[tuple[str, float | None]]:
    """Yield a score as Inspect's metrics read it. Where they would put 0 for what they can't read, this has None."""
    value = score["value"]
    named = {f"{scorer}/{key}": each for key, each in value.items()} if isinstance(value, dict) else {scorer: value}
    for name, each in named.items():
        number = _GRADES.get(each, _GRADES.get(each.lower(), each)) if isinstance(each, str) else each
        read = math.nan
        with suppress(TypeError, ValueError):
            read = float(number)
        yield name, read if math.isfinite(read) else None


def _reduced(metric: str, reducer: str | None) -> str:
    return metric if reducer in (None, "mean") else f"{metric},{reducer}"


def _add_reduction(log: TaskLog, reduction: dict[str, Any]) -> None:
    """A score over all of a sample's epochs, such as `pass_at_2`, stands beside the first that succeeded."""
    for score in reduction["samples"]:
        epochs = sorted(log.documents[str(score["sample_id"])].samples.items())
        for first in [sample for _, sample in epochs if sample.reply.status == "ok"][:1]:
            for name, value in _values(reduction["scorer"], score):
                first.scores[_reduced(name, reduction["reducer"])] = value
