"""The client of a repro script. `repro.py` copies what a script needs, so it uses only the standard library."""

import json
import os
import random
import re
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from typing import Any

from .rules import GAIN, LOSS, PROOF, Answer, Answers, Verdict, parsed

Json = dict[str, Any]
Reader = Callable[[Answer, Iterable[Json]], None]
OTHER_TRAFFIC = 200
"""The requests that come between the first and the later requests of an item about eviction or uptime."""


def main(faults: list[Json], server: Json, rules: list[Callable[..., Verdict]], read: Reader) -> int:
    if len(sys.argv) not in (2, 3):
        print(f"Usage: python {sys.argv[0]} URL [MODEL]", file=sys.stderr)
        return 2
    try:
        shown = [shows(fault, rule, Server(server, read)) for fault, rule in zip(faults, rules)]  # noqa: B905
    except OSError as error:
        print(f"Cannot ask {sys.argv[1]}: {error}", file=sys.stderr)
        return 2
    return 1 if 1 in shown else max(shown)


def shows(fault: Json, rule: Callable[..., Verdict], server: "Server") -> int:
    """Send a fault's items in turn, until it has shown often enough or the attempts end. Return the exit status."""
    items = [uncached(fault["items"][n % len(fault["items"])]) for n in range(fault["attempts"])]
    early = [{} if fault["pause"] is None else server.ask(item, list(item["requests"])[:1]) for item in items]
    if fault["pause"] is not None:
        for _ in range(OTHER_TRAFFIC):
            server.ask(uncached(items[0]), list(items[0]["requests"])[:1])
            time.sleep(fault["pause"] / OTHER_TRAFFIC)
    losses, gains, errors, example = 0, 0, [], ""
    for item, first in zip(items, early):  # noqa: B905
        answers = first | server.ask(item, [label for label in item["requests"] if label not in first])
        if failed := [each.error for each in answers.values() if each.status == "failed"]:
            errors.append(failed[0])
            continue
        outcome, words = rule(answers, **item["facts"])
        losses, gains = losses + (outcome == LOSS), gains + (outcome == GAIN)
        if outcome in (LOSS, PROOF):
            example = f"FAULT: {words}\nExpected: {fault['expected']}"
            for label, each in list(answers.items())[:8]:
                example += f"\n  {label}: {each.text[-200:]!a} {each.calls or ''!a} [{each.finish}]"
        # Stopping early takes more losses, since every attempt is another chance for luck.
        if outcome == PROOF or exit_status(losses, gains, 2 * fault["needed"] - 1) == 1:
            print(example)
            return 1
    if len(errors) == len(items) and not re.search("context|too long|length", errors[0]):
        raise OSError(errors[0])
    status = exit_status(losses, gains, fault["needed"])
    unseen = f"Not seen in {len(items)} attempts: {fault['fault']!a}"
    unsure = f"Cannot tell: {losses} attempts showed {fault['fault']!a}, and {gains} the reverse. Run it again."
    print((unseen, example, unsure)[status])
    return status


def exit_status(losses: int, gains: int, needed: int) -> int:
    """Gains show that the server's replies vary by chance. The more there are, the further the losses must lead."""
    if losses - gains >= needed + 2 * gains**0.5:
        return 1
    return 2 if losses - gains >= needed else 0


def uncached(item: Json) -> Json:
    """Give an item's prompts new opening numbers, so that what was cold in the check-up is cold again."""
    shift = random.randrange(900_000)
    renumbered = re.sub(
        r"Report (\d{6})", lambda old: f"Report {(int(old[1]) + shift) % 900_000 + 100_000}", json.dumps(item)
    )
    return json.loads(renumbered)


class Server:
    def __init__(self, settings: Json, read: Reader) -> None:
        self.url, self.read = sys.argv[1].rstrip("/") + settings["path"], read
        key = os.environ.get(settings["key_variable"] or "", "")
        headers = {name: text for name, text in settings["headers"].items() if key or "{key}" not in text}
        self.headers = {name: text.replace("{key}", key) for name, text in headers.items()}
        self.headers["Content-Type"] = "application/json"

    def ask(self, item: Json, labels: list[str]) -> Answers:
        answers: Answers = {}
        for label in (label for label in labels if label not in answers):
            group = item["together"] if label in item["together"] else [label]
            with ThreadPoolExecutor(len(group)) as pool:
                answers.update(zip(group, pool.map(lambda each: self.send(item, each), group)))  # noqa: B905
        return answers

    def send(self, item: Json, label: str) -> Answer:
        answer, limit = Answer(item["requests"][label]), item["cancel_after"].get(label)
        body = item.get("wire", item["requests"])[label] | ({"model": sys.argv[2]} if sys.argv[2:] else {})
        request = urllib.request.Request(self.url, json.dumps(body).encode(), self.headers)
        try:
            with urllib.request.urlopen(request, timeout=limit or 600) as response:
                text = (response.read(1) if limit else response.read()).decode(errors="replace")
        except urllib.error.HTTPError as error:
            return Answer(answer.request, "failed", f"HTTP {error.code}: {error.read(300).decode(errors='replace')}")
        except (OSError, HTTPException) as error:
            if isinstance(error, urllib.error.URLError) and not limit:
                raise
            text = ""
        if limit:
            time.sleep(0.05)  # for the server to notice
            return Answer(answer.request, "cancelled")
        lines = [line[5:] for line in text.split("\n") if line.startswith("data:")] if body.get("stream") else [text]
        events = [parsed(line) for line in lines if line.strip() not in ("", "[DONE]")]
        self.read(answer, filter(None, events))
        if None in events or (body.get("stream") and not answer.finish):
            answer.status = "bad_response" if None in events else "cut_stream"
        if "</think>" in answer.text:
            answer.repairs.append("thoughts_in_content")
            answer.thoughts, _, answer.text = answer.text.partition("</think>")
        answer.symptoms = symptoms_of(answer)
        return answer


def read_chat(answer: Answer, events: Iterable[Json]) -> None:
    calls: dict[Any, list[str]] = {}
    for event in events:
        usage = event.get("usage") or {}
        answer.prompt_tokens = usage.get("prompt_tokens", answer.prompt_tokens)
        answer.completion_tokens = usage.get("completion_tokens", answer.completion_tokens)
        for choice in event.get("choices") or []:
            part = choice.get("message") or choice.get("delta") or {}
            answer.text += part.get("content") or ""
            answer.thoughts += part.get("reasoning_content") or part.get("reasoning") or ""
            answer.finish = choice.get("finish_reason") or answer.finish
            for place, piece in enumerate(part.get("tool_calls") or []):
                call, function = (
                    calls.setdefault(piece.get("index", 0) if "delta" in choice else place, ["", ""]),
                    piece["function"],
                )
                if function.get("name") and parsed(call[1]):
                    answer.repairs.append("call_index")
                call[:] = call[0] or function.get("name") or "", call[1] + (function.get("arguments") or "")
    answer.calls = [(name, arguments) for name, arguments in calls.values()]


def read_messages(answer: Answer, events: Iterable[Json]) -> None:
    usage: Json = {}
    for event in events:
        message, delta = event.get("message") or event, event.get("delta") or {}
        usage |= {name: count for name, count in (message.get("usage") or {}).items() if count is not None}
        for block in [*(message.get("content") or []), event.get("content_block") or delta]:
            answer.text += block.get("text") or ""
            answer.thoughts += block.get("thinking") or ""
            if block.get("type") == "tool_use":
                answer.calls.append((block["name"], json.dumps(block["input"]) if block.get("input") else ""))
            elif block.get("partial_json") and answer.calls:
                answer.calls[-1] = answer.calls[-1][0], answer.calls[-1][1] + block["partial_json"]
        if reason := message.get("stop_reason") or delta.get("stop_reason"):
            answer.finish = {"max_tokens": "length", "tool_use": "tool_calls"}.get(reason, "stop")
    answer.prompt_tokens = sum(count for name, count in usage.items() if name.endswith("input_tokens")) or None
    answer.completion_tokens = usage.get("output_tokens")


def read_responses(answer: Answer, events: Iterable[Json]) -> None:
    for response in (event.get("response", event) for event in events):
        if response.get("status") not in ("completed", "incomplete") or "output" not in response:
            continue
        for item in response["output"]:
            text = "".join(part.get("text", "") for part in item.get("content") or item.get("summary") or [])
            answer.text += text if item["type"] == "message" else ""
            answer.thoughts += text if item["type"] == "reasoning" else ""
            answer.calls += [(item["name"], item["arguments"])] if item["type"] == "function_call" else []
        usage = response.get("usage") or {}
        answer.prompt_tokens, answer.completion_tokens = usage.get("input_tokens"), usage.get("output_tokens")
        cut = response["status"] == "incomplete" or (answer.completion_tokens or 0) >= answer.request["max_tokens"]
        answer.finish = "length" if cut else "tool_calls" if answer.calls else "stop"


def symptoms_of(answer: Answer) -> dict[str, str]:
    """A short stand-in for Diptych's detectors of symptoms."""
    text, prompt = answer.text, json.dumps(answer.request["messages"], ensure_ascii=False)
    tools = {each["function"]["name"]: each["function"]["parameters"] for each in answer.request.get("tools", [])}
    salad = r"(?i)\bthe (the|of|and|to|in|is|a|was|for|that|with|it|on)\b"
    common = r"(?i)\b(the|of|and|to|in|is|a|was)\b"
    found = {
        "leaked_markup": re.search(
            r"<[|\uff5c]\S{1,40}[|\uff5c]>|\[/?INST\]|</?s>|<\w+_of_turn>|<(bos|eos|pad|unk)>|ASSISTANT:|### \w+:", text
        ),
        "garbled": re.search(
            r"[\ufffd\x00-\x06]|Ã[\x80-\xbf]|â€|Ġ|▁|<0x..>",
            text.rstrip("\ufffd") if answer.finish == "length" else text,
        )
        or len(re.findall(salad, text)) >= 3
        or any(len(line.split()) >= 25 and len(re.findall(common, line)) < 2 for line in text.splitlines()),
        "language_switch": prompt.isascii() and re.search(r"[\u0400-\u06ff\u3040-\ud7a3]{2}", text),
        "loop": re.search(r"(?s)(\S.{0,40}?)\1{5}", text[-400:]) and len(text) >= 40,
        "empty": not text.strip() and not answer.calls,
        "call_in_text": not answer.calls and any(name in text for name in tools),
        "unknown_tool": any(name not in tools for name, _ in answer.calls),
        "bad_arguments": any(not fits(parsed(arguments), tools.get(name, {})) for name, arguments in answer.calls),
    }
    symptoms = {name: "yes" for name, seen in found.items() if seen}
    if wanted := answer.request.get("response_format"):
        if parsed(text) is None:
            symptoms["bad_json"] = "Not JSON"
        elif not fits(parsed(text), wanted.get("json_schema", {}).get("schema", {})):
            symptoms["bad_json"] = "Breaks the schema"
    return symptoms


def fits(value: Any, schema: Json) -> bool:
    """Check a value against the part of JSON Schema that the requests use."""
    kinds = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}
    if type(value) is not kinds.get(schema.get("type", ""), type(value)) or value not in schema.get("enum", [value]):
        return False
    if isinstance(value, list):
        sized = schema.get("minItems", 0) <= len(value) <= schema.get("maxItems", len(value))
        return sized and all(fits(each, schema.get("items", {})) for each in value)
    if isinstance(value, dict) and (fields := schema.get("properties")):
        return value.keys() == fields.keys() and all(fits(value[name], fields[name]) for name in fields)
    return True
