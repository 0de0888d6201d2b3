"""Reading a choice's probabilities from the log-probabilities of the verdict's own token."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from ..rubrics.parsing import NoVerdict, own_verdict
from ..rubrics.rubric import Rubric
from ..rubrics.scanning import value_position
from ..rubrics.schemas import Field, spelled

MAX_AMBIGUOUS = 0.01
Token = Mapping[str, Any]


def read_probabilities(tokens: Sequence[Token], rubric: Rubric, transcript: str) -> dict[str, list[list[float]]]:
    """Return `[probability, low, high]` for each choice of each scored field, or raise `NoVerdict`.

    The ends allow for the tokens that the server did not list.
    """
    text = "".join(token["token"] for token in tokens)
    span = own_verdict(text, rubric._fields, transcript)
    starts = [0, *accumulate(len(token["token"]) for token in tokens)]
    found = {}
    for field in dict.fromkeys(metric.field for metric in rubric._metrics):
        if (position := value_position(text, span, field.name)) is None:
            raise NoVerdict(f"No token holds the value of {field.name!r}.")
        place = bisect_right(starts, position) - 1
        found[field.name] = _chances(tokens[place], text[starts[place] : position], field)
    return found


def _chances(token: Token, lead: str, field: Field) -> list[list[float]]:
    """`lead` is what the token holds before the value, such as its opening quote."""
    # Constrained decoding can force a token that is not among the likeliest.
    listed = {each["token"]: math.exp(min(each["logprob"], 0)) for each in [token, *token["top_logprobs"]]}
    masses, ambiguous = [0.0] * len(field.choices), 0.0
    for text, chance in listed.items():
        if text.lstrip().startswith(lead.lstrip()):
            begun = text.lstrip().removeprefix(lead.lstrip())
            meant = [place for place, choice in enumerate(field.choices) if _begins(begun, choice)]
            if len(meant) == 1:
                masses[meant[0]] += chance
            elif meant:
                ambiguous += chance
    if not (total := sum(masses)) or ambiguous > MAX_AMBIGUOUS * total:
        raise NoVerdict(f"One token doesn't tell the choices of {field.name!r} apart. Begin each with its own letter.")
    unseen = max(1 - sum(listed.values()), 0) + ambiguous
    return [[mass / total, mass / (total + unseen), (mass + unseen) / (total + unseen)] for mass in masses]


def _begins(token: str, choice: Any) -> bool:
    token, word = token.casefold(), spelled(choice).casefold()
    return bool(token) and (word.startswith(token) or (token.startswith(word) and token[len(word)] in '",} \n'))
