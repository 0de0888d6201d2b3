"""Which scorers fit some references, and what each built-in metric means."""

from collections.abc import Iterable

from ..core import Reference, Reply
from .answers import FinalAnswer
from .calls import ToolCallMatch, calls
from .commands import CommandOverlap
from .intents import IntentMatch
from .scorer import Scorer
from .text import TokenF1

COSTS = {"output_tokens", "latency", "ttft", "tpot", "cache_hit_share"}
MEANINGS = {
    "final_answer": "the share of replies whose final number, choice or short text is the reference's",
    "answer_found": "the share of replies with any final answer, right or wrong",
    "exact_match": "the share of replies that match the reference exactly",
    "contains": "the share of replies that contain the reference's words",
    "token_f1": "the overlap of a reply's words with the reference's, from 0 to 1",
    "tool_call_match": "the share of replies that make the reference's tool calls, with the same arguments",
    "tool_name_match": "the share of replies that call the same tools as the reference",
    "command_overlap": "the overlap of the programs that a reply runs with those that the reference runs, from 0 to 1",
    "intent_match": "the share of replies that name an accepted intent code",
    "passed": "the share of programs that pass their problem's tests",
    "final_score": "the reward at the end of an episode",
    "output_tokens": "the tokens that the model wrote, reasoning included",
    "latency": "the seconds that a request took",
    "ttft": "the seconds to the first token",
    "tpot": "the seconds for each token after the first",
    "cache_hit_share": "the share of a prompt's tokens that the server read from its cache",
}
FEW = 0.2  # of the text references


def fitting_scorers(references: Iterable[Reference | None]) -> list[Scorer]:
    """Return a scorer for each kind of reference. No reply is read, so the choice cannot favour a result."""
    known = [each for each in references if each is not None]
    scorers: list[Scorer] = [IntentMatch()] if any(each.intent_codes for each in known) else []
    if names := {name for each in known for name, _ in calls(each)}:
        # Two sound shell commands are hardly ever the same text.
        scorers.append(CommandOverlap() if names == {"bash"} else ToolCallMatch())
    texts = [each for each in known if each.content.strip() and not each.tool_calls and not each.intent_codes]
    short = sum(FinalAnswer()(Reply(), each) is not None for each in texts)
    for scorer, count in ((FinalAnswer(), short), (TokenF1(), len(texts) - short)):
        if count >= max(FEW * len(texts), 2):
            scorers.append(scorer)
    return scorers
