"""Reading a choice's probabilities from the log-probabilities of the verdict's own token."""

import math
from bisect import bisect_left, bisect_right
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
        # A grammar lets the judge write white space first, and the value could have begun in its place.
        opened = len(text[:position].removesuffix('"').rstrip())
        first = next((n for n in range(bisect_left(starts, opened), place) if not tokens[n]["token"].strip()), place)
        steps = [(tokens[n], text[starts[n] : position]) for n in range(first, place + 1)]
        found[field.name] = _chances(steps, field)
    return found


def _chances(steps: Sequence[tuple[Token, str]], field: Field) -> list[list[float]]:
    """Add up the ways in which the value could have begun, at each token up to the one that holds it.

    Each step has a token and the text from there to the value, such as white space and an opening quote.
    """
    masses, ambiguous, unseen, reached = [0.0] * len(field.choices), 0.0, 0.0, 1.0
    for number, (token, lead) in enumerate(steps, 1):
        # Constrained decoding can force a token that is not among the likeliest.
        listed = {each["token"]: math.exp(min(each["logprob"], 0)) for each in [token, *token["top_logprobs"]]}
        unseen += reached * max(1 - sum(listed.values()), 0)
        onward = listed.pop(token["token"]) if number < len(steps) else 0.0
        for text, chance in listed.items():
            if lead.lstrip().startswith(text.lstrip()):  # the value would have come later, and nobody saw which
                unseen += reached * chance
            elif text.lstrip().startswith(lead.lstrip()):
                begun = text.lstrip().removeprefix(lead.lstrip())
                meant = [place for place, choice in enumerate(field.choices) if _begins(begun, choice)]
                if len(meant) == 1:
                    masses[meant[0]] += reached * chance
                elif meant:
                    ambiguous += reached * chance
        reached *= max(onward, 1e-9)
    if not (total := sum(masses)) or ambiguous > MAX_AMBIGUOUS * total:
        raise NoVerdict(f"One token doesn't tell the choices of {field.name!r} apart. Begin each with its own letter.")
    unseen += ambiguous
    return [[mass / total, mass / (total + unseen), (mass + unseen) / (total + unseen)] for mass in masses]


def _begins(token: str, choice: Any) -> bool:
    token, word = token.casefold(), spelled(choice).casefold()
    return bool(token) and (word.startswith(token) or (token.startswith(word) and token[len(word)] in '",} \n'))
