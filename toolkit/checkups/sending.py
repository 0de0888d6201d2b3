"""Sending a check-up's requests. Each is a conversation in the store, so it resumes and opens in the explorer."""

import hashlib
import json
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import anyio

from ..chat.cases import case_of
from ..client.client import Client, Session
from ..client.condition import Condition, dialect_of
from ..client.fatal_errors import Refusals
from ..client.limits import Budget
from ..conversations.conversation import Conversation, Turn
from ..conversations.requests import as_sent, build_request
from ..core import EndpointError, Reply, RowKey
from ..core.calls import functions
from ..diagnostics.symptoms import find_symptoms
from ..engine.progress import Progress
from ..store.writer import Writer
from .check import CODE_DIGITS, Body, Item
from .rules import Answer, Answers

CODE = re.compile(rf"(?<!\d)[1-9]{{{CODE_DIGITS}}}(?!\d)")
REFUSED = ("rejected", "context_overflow")
UNANSWERED = ("connection", "timeout")
OPEN_REFUSAL = re.compile(
    r"(?i)not support|unsupported|requires --|roles must|missing data required|jinja exception|not a multimodal"
)
"""llama.cpp and Ollama refuse some requests with HTTP 500, in these words."""
UNANSWERED_IN_A_ROW = 6
NOTICE_SECONDS = 0.05
"""The time that a server gets to notice a cancelled stream."""


class ServerGone(EndpointError):
    """The server stopped answering in the middle of a check-up."""


class Sender:
    """Sends requests one at a time, unless they are to go together, and saves each reply as it arrives."""

    def __init__(
        self, client: Client, condition: Condition, writer: Writer, progress: Progress, budget: Budget, seconds: float
    ) -> None:
        self._client, self._condition, self._writer, self._progress = client, condition, writer, progress
        self._budget, self.time_limit, self._forecast = budget, seconds, progress.total
        self._stored = {case for name, case, _ in writer.finished() if name == condition.name}
        self._answers: dict[str, Answer] = {}
        self._began, self._step_ends, self._unanswered = time.monotonic(), seconds, 0
        self.codes: dict[str, Body] = {}
        """Each code that has been sent, with the latest request that held it."""
        self.statuses: Counter[str] = Counter()
        self.failures: dict[str, list[str]] = {}
        """By area, the error of each request that failed in spite of its retries."""
        self.tokens = self.retried = 0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def allow(self, share: float) -> None:
        """Give the next step a share of the time limit, which `can_spend` then goes by."""
        self._step_ends = min(self.elapsed + share * self.time_limit, self.time_limit)

    def can_spend(self, seconds: float) -> bool:
        return self.elapsed + seconds <= self._step_ends

    async def ask(
        self,
        item: Item,
        requests: Mapping[str, Body],
        together: Sequence[str] = (),
        cancel_after: Mapping[str, float] | None = None,
    ) -> Answers:
        """Return the answers by label. What was asked before under this item and label is not sent again."""
        sent = {label: self._built(item, body) for label, body in requests.items()}
        ids = {label: f"{item.name}/{label}/{_digest(body)}" for label, body in requests.items()}
        self.codes |= {code: body for body in sent.values() for code in codes_in(body)}
        dropped = cancel_after or {}
        kept = [label for label in requests if label not in dropped]
        new = [label for label in kept if ids[label] not in self._answers]
        if missing := [label for label in new if ids[label] not in self._stored]:
            with self._writer.transaction():
                self._writer.add_cases(
                    [case_of(_conversation(ids[each], item, each, requests[each])) for each in missing]
                )
                self._writer.plan((self._condition.name, ids[label], 0) for label in missing)

        async def answer(label: str) -> None:
            if label in dropped and missing:
                await self._drop(item, sent[label], dropped[label])
            elif label in new:
                self._answers[ids[label]] = _answer(sent[label], await self._reply(ids[label], item, sent[label]))

        for label in requests:
            if label not in together:
                await answer(label)
            elif label == together[0]:
                async with anyio.create_task_group() as group:
                    for each in together:
                        group.start_soon(answer, each)
        cancelled = {label: Answer(sent[label], status="cancelled") for label in dropped}
        return {label: cancelled.get(label) or self._answers[ids[label]] for label in requests}

    def _built(self, item: Item, body: Body) -> Body:
        settings = {name: value for name, value in body.items() if name not in ("messages", "tools")}
        if body.get("stream"):
            settings["stream_options"] = {"include_usage": True}
        messages = [as_sent(each, dialect_of(self._condition)) for each in body["messages"]]
        return build_request(self._condition, messages, item.name, 1, 0, settings, {"tools": body.get("tools")})

    async def _reply(self, case: str, item: Item, body: Body) -> Reply:
        key = RowKey(self._condition.name, case, 0, 1)
        if case in self._stored:
            reply = self._writer.reply(key)
        else:
            # A refused setting makes one check untested, and must not end the check-up.
            session = Session(self._client, budget=self._budget, refusals=Refusals(accepted=True))
            try:
                reply = await session.send(body, item.name)
            finally:
                session.affinity.assign(None)
            await self._writer.save_with_others(key, reply)
        if reply.status == "server_error" and OPEN_REFUSAL.search(reply.error or ""):
            reply = replace(reply, status="rejected")
        if reply.status in ("server_error", *UNANSWERED):
            self.failures.setdefault(item.name.partition(".")[0], []).append(reply.error or reply.status)
        done = self.statuses.total() + 1
        in_time = done * self.time_limit / max(self.elapsed, 0.001)  # the requests that fit, at the pace so far
        self._progress.total = max(int(min(self._forecast, in_time)), done)
        # A refusal is an answer here, and no failure to report.
        self._progress.count(self._condition.name, Reply() if reply.status in REFUSED else reply)
        self.statuses[reply.status] += 1
        self.retried += reply.status == "ok" and "server_error" in reply.failed_attempts
        self.tokens += (reply.prompt_tokens or 0) + (reply.completion_tokens or 0)
        self._unanswered = self._unanswered + 1 if reply.status in UNANSWERED else 0
        if self._unanswered >= UNANSWERED_IN_A_ROW:
            raise ServerGone(f"The server stopped answering: {reply.error}")
        return reply

    async def _drop(self, item: Item, body: Body, seconds: float) -> None:
        with anyio.move_on_after(seconds) as clock:
            session = Session(self._client, budget=self._budget, clock=clock, refusals=Refusals(accepted=True))
            try:
                await session.send(body, item.name)
            finally:
                session.affinity.assign(None)
        if clock.cancelled_caught:
            await anyio.sleep(NOTICE_SECONDS)


def codes_in(body: Body) -> list[str]:
    return CODE.findall(json.dumps(body["messages"], ensure_ascii=False))


def _digest(body: Body) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()[:8]


def _conversation(case: str, item: Item, label: str, body: Body) -> Conversation:
    settings = {name: value for name, value in body.items() if name not in ("messages", "tools")}
    check = item.name.partition("/")[0]
    metadata = {"area": check.partition(".")[0], "check": check, "request": label}
    turn = Turn(end=len(body["messages"]), row=1, overrides=settings)
    return Conversation(case, body["messages"], (turn,), body.get("tools", []), metadata, group=item.name)


def _answer(body: Body, reply: Reply) -> Answer:
    return Answer(
        request=body,
        status=reply.status,
        error=reply.error or "",
        text=reply.content,
        thoughts=reply.reasoning,
        calls=list(functions(reply.tool_calls)),
        finish=reply.finish_reason,
        prompt_tokens=reply.prompt_tokens,
        completion_tokens=reply.completion_tokens,
        cached_tokens=reply.cached_tokens,
        symptoms=find_symptoms(body, reply) if reply.status == "ok" else {},
        repairs=reply.repairs,
        failed_attempts=reply.failed_attempts,
        seconds=reply.latency or 0.0,
    )
