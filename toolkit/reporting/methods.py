"""The section that says how the results were made."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..runs import display
from ..store.database import opened
from ..store.judging import read_judgings
from ..store.reader import Snapshot
from ..viewing.text import block
from .analysis import Analysis
from .page import element, table
from .question import Question
from .sharing import public, settings_text

_FACTS = ("server", "edition", "bits_per_weight", "context_length")


def methods(path: Path, snapshot: Snapshot, question: Question, analysis: Analysis) -> str:
    """Return the paragraph for a paper, the settings, and the code. Addresses and the machine's name are left out."""
    parts = [element("p", analysis.verdicts.methods)] if analysis.verdicts else []
    parts += [element("h3", "Conditions"), _conditions(snapshot, question.labels), *_judges(path)]
    parts += [element("h3", "Record"), _launches(snapshot), element("p", f"The data's hash is {snapshot.data_hash}.")]
    if analysis.verdicts:
        parts += [element("h3", "To reproduce the verdicts"), block(_code(path, question))]
    return "\n".join(parts)


def _conditions(snapshot: Snapshot, labels: Mapping[str, str]) -> str:
    rows = []
    for name, model, *counts in display.status_counts(snapshot).to_numpy().tolist():
        arm = snapshot.arms[name]
        facts = {key: value for key, value in arm.endpoint.get("facts", {}).items() if key in _FACTS}
        settings = {key: value for key, value in arm.settings.items() if key not in ("model", "policy")}
        rows.append((labels[name], public(model), settings_text(settings | facts), *(f"{n:,}" for n in counts)))
    return table(("Condition", "Model or policy", "Settings", "OK", "Failed", "Not sent", "Cut off"), rows)


def _judges(path: Path) -> Iterator[str]:
    with opened(path) as connection:
        judgings = read_judgings(connection)
    for name, record in judgings.items():
        if not record["pair"]:  # a preference is no stored score
            first, strategy = record["models"][0], record["strategy"]
            strategy = {"strategy": strategy.pop("name"), **strategy}
            settings = {"model": first["endpoint"]["model"], "temperature": first.get("temperature"), **strategy}
            unused = () if "reflection" in strategy.values() else ("subsets", "subset_size", "reflections")
            yield element("h3", f"Judge: {name}")
            yield element("p", settings_text({key: value for key, value in settings.items() if key not in unused}))
            yield block(record["rubric"]["text"])


def _launches(snapshot: Snapshot) -> str:
    rows = [
        (
            time.strftime("%Y-%m-%d %H:%M", time.gmtime(launch["started"])),
            launch["outcome"] or "not ended",
            ", ".join(f"{key}={launch[key]}" for key in ("samples", "order", "margin") if launch.get(key)),
            ", ".join(f"{name} {version}" for name, version in launch["versions"].items()),
        )
        for launch in snapshot.launches
    ]
    return table(("Launched (UTC)", "Outcome", "Plan", "Versions"), rows)


def _code(path: Path, question: Question) -> str:
    options = {"metrics": question.metrics, "margin": question.margins, "bounds": question.bounds}
    given = "".join(f", {name}={value!r}" for name, value in options.items() if value)
    return (
        f"from diptych import analyses, toolkit\n\nscores = toolkit.open_run({path.name!r}).scores()\n"
        f"analyses.compare_many(scores, {question.baseline!r}, {question.candidates!r}{given})"
    )
