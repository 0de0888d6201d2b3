"""What a reader must know before trusting a judging. These travel with its scores."""

from collections import Counter
from collections.abc import Iterator, Sequence

from .rollouts import Rollout
from .strategies import Verdict, stages

LOOSE = 0.2
COPIES = (
    "No two rollouts on one reply differ by a single character, so the server may not be sampling. "
    "Each reply's rollouts count as one."
)


def are_copies(units: Sequence[Sequence[Rollout]]) -> bool:
    """Return whether several rollouts were made, and nothing in the whole judging shows that they were sampled."""
    texts = [[(each.raw, each.reasoning) for each in stages(unit)[0] if each.status == "ok"] for unit in units]
    return any(len(each) > 1 for each in texts) and all(len(set(each)) < 2 for each in texts)


def concerns(units: Sequence[Sequence[Rollout]], verdicts: Sequence[Verdict]) -> Iterator[str]:
    """Yield a sentence for each thing that went less well than planned."""
    rollouts = [rollout for unit in units for rollout in unit]
    if are_copies(units):
        yield COPIES
    if failed := [rollout for rollout in rollouts if rollout.status != "ok"]:
        kinds = ", ".join(f"{n:,} {kind}" for kind, n in sorted(Counter(each.status for each in failed).items()))
        yield f"{len(failed):,} of the judge's {len(rollouts):,} rollouts failed ({kinds}). First: {failed[0].problem}"
    counts = {
        "Rollouts by a fall-back model": sum(each.fallback for each in rollouts),
        "Rollouts that cite what is not in the transcript": sum(
            not all(citation["found"] for citation in each.citations) for each in rollouts
        ),
        f"Probabilities that unlisted tokens could move by over {LOOSE:g}": sum(map(_is_loose, rollouts)),
        "Transcripts that were shortened for the judge": sum(any(each.shortened for each in unit) for unit in units),
        "Verdicts by the first answers, since most reflections failed": sum(
            verdict.basis == "first answers" for verdict in verdicts
        ),
    }
    yield from (f"{what}: {count:,}." for what, count in counts.items() if count)
    valid = [each for each in rollouts if each.status == "ok" and not each.fallback]
    if len(models := sorted({str(each.model) for each in valid})) > 1:
        yield f"The judge's server answered as several models: {', '.join(models)}."
    if len({each.structured for each in valid}) > 1:
        yield "The server took the response format for some rollouts and refused it for others."


def _is_loose(rollout: Rollout) -> bool:
    return any(high - low > LOOSE for field in (rollout.probabilities or {}).values() for _, low, high in field)
