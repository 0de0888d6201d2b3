"""The first token at which two replies part, with the chance that each arm gave to each way on."""

import html
import json
import math
from collections.abc import Sequence

from ...analyses.change.prefix import alternatives, difference
from ...analyses.change.replies import Output, Token
from ..endpoints.reply import Reply
from .stored import calls_text
from .text import line, preformatted, printable, tag

LEAD = 24  # characters shown before the token


def first_difference(arms: Sequence[str], first: Reply, second: Reply, where: str = "") -> str:
    """Return a small table, or nothing if the replies are the same or either lacks log-probabilities."""
    if not first.logprobs or not second.logprobs:
        return ""
    parting = difference(_output(first), _output(second))
    if parting.identical or (shared := parting.shared) is None:
        return ""
    tokens = [each[shared] if shared < len(each) else None for each in (first.logprobs, second.logprobs)]
    lead = "".join(token["token"] for token in first.logprobs[max(shared - LEAD, 0) : shared])
    after = f", after {_quoted('…' * (len(lead) > LEAD) + lead[-LEAD:])}" if lead else ""
    rows = [f"<td>{tag(f'First differing token, no. {shared + 1:,}{where}{after}', 'dim')}</td>"]
    rows[0] += "".join(f"<td>{tag(line(arm, 24), 'dim')}</td>" for arm in arms)
    for token, reply, element in zip(tokens, (first, second), ("del", "ins"), strict=True):
        ended = "cut off" if reply.finish_reason == "length" else "end of reply"
        chances = "".join(f"<td>{_chance(token, position)}</td>" for position in tokens)
        rows.append(f"<td>{_quoted(token['token'], element) if token else ended}</td>{chances}")
    return tag("".join(f"<tr>{row}</tr>" for row in rows), "tokens", "table")


def _output(reply: Reply) -> Output:
    """The alternatives are left out, or a divergence would be worked out at every shared token."""
    parts = (reply.reasoning, reply.content, calls_text(reply.tool_calls))
    return Output(parts, [{"token": each["token"]} for each in reply.logprobs or ()], reply.finish_reason == "length")


def _chance(token: Token | None, position: Token | None) -> str:
    """Return the probability of a token at one arm's position. One that it does not list has only an upper limit."""
    if token is None or position is None:
        return "–"
    if token is position:
        return "–" if token.get("logprob") is None else _percent(math.exp(min(token["logprob"], 0)))
    listed = alternatives(position)
    if listed is None or token["token"] in listed.ambiguous:
        return "–"
    known = listed.known.get(token["token"])
    return f"≤ {_percent(listed.ceiling)}" if known is None else _percent(known)


def _percent(chance: float) -> str:
    return f"{chance:.1%}" if chance >= 0.001 else f"{100 * chance:.1g}%"


def _quoted(text: str, element: str = "span") -> str:
    quoted = html.escape(printable(json.dumps(text[:80], ensure_ascii=False)))
    return preformatted(f"<{element}>{quoted}</{element}>")
