"""A study's scorers and judges, with the metrics that each will give."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from ... import judges, toolkit
from ...analyses.arguments import Bounds
from ...judges.rubrics.loading import SHIPPED
from ..coding.grading import executions_of
from ..coding.scorer import UnitTests, limits_of
from ..endpoints.endpoint import api_key
from ..episodes.metrics import FINAL_SCORE
from ..files.settings import Setting, suggestion
from ..runs.played import _Measured
from ..runs.scoring import metric_names, wants_reference
from ..scorers.scorer import RunScorer
from .arguments import located, made, name_of, path_of
from .endpoints import Endpoints
from .plugins import Plugins, accepts, name_and_options

BUILT_IN = (
    *("Contains", "ExactMatch", "TokenF1", "CommandOverlap", "IntentMatch", "ToolCallMatch", "UnitTests"),
    *("Latency", "OutputLength", "CacheHitShare"),
)
ALL_METRICS = "metrics"  # all that `PlayRun.metrics` measures


@dataclass(frozen=True)
class Scoring:
    """A scorer, the name that the file gives it, and each of its metrics with any range that its rubric implies."""

    scorer: Any
    name: str
    metrics: dict[str, Bounds | None]
    setting: Setting


def read_scorers(
    study: dict[str, Setting], kind: str, data: Sequence[Any], endpoints: Endpoints, plugins: Plugins
) -> list[Scoring]:
    """Return the workload's own scorer, those listed, and then the judges. No two give the same metric."""
    known: dict[str, Any] = {name: getattr(toolkit, name) for name in BUILT_IN}
    known |= {ALL_METRICS: _Measured(everything=True)} if kind == "scenarios" else {}
    listed = [_scorer(each, plugins.get(each, "scorer", known)) for each in _entries(study, "scorers")]
    own = {"problems": UnitTests, "scenarios": lambda: _Measured(everything=False)}.get(kind)
    if own and not any(isinstance(each.scorer, UnitTests | _Measured) for each in listed):
        listed.insert(0, _scorer(study[kind], own(), "UnitTests" if kind == "problems" else FINAL_SCORE))
    listed += [_judged(each, _judge(each, endpoints)) for each in _entries(study, "judges")]
    taken: set[str] = set()
    for each in listed:
        if twice := taken & each.metrics.keys():
            raise each.setting.error(f"Two scorers give the metric {min(twice)!r}. Drop one, or give it another name.")
        taken |= each.metrics.keys()
        _refuse_unfit(each, kind, data)
    return listed


def _entries(study: dict[str, Setting], key: str) -> list[Setting]:
    return study[key].entries() if key in study else []


def _scorer(setting: Setting, scorer: Any, name: str = "") -> Scoring:
    if isinstance(scorer, judges.Judge):
        return _judged(setting, scorer)
    if isinstance(scorer, RunScorer):
        metric = getattr(scorer, "metric", FINAL_SCORE)
    elif accepts(scorer, 1) or accepts(scorer, 2):
        (metric,) = metric_names([scorer])
    else:
        raise setting.error("A scorer must be a function of (reply, reference), or of the reply alone.")
    return Scoring(scorer, name or name_and_options(setting)[0], {metric: None}, setting)


def _judged(setting: Setting, judge: judges.Judge) -> Scoring:
    with located(setting):
        for endpoint in (judge.endpoint, *judge.fallbacks):
            api_key(endpoint)
    if judge.rubric._sides:
        raise setting.error("This rubric compares two replies, so it gives no score. Use judge.prefer in a notebook.")
    if not (metrics := {f"{judge.name}.{each.name}": each.bounds for each in judge.rubric._metrics}):
        raise setting.error("This rubric has no boolean, choice or number to score. Add one.")
    return Scoring(judge, str(judge.name), metrics, setting)


def _judge(setting: Setting, endpoints: Endpoints) -> judges.Judge:
    readers = {
        "rubric": _rubric,
        "endpoint": endpoints.get,
        "fallbacks": lambda listed: list(map(endpoints.get, listed.entries())),
    }
    return made(setting, judges.Judge, "A judge", readers)


def _rubric(setting: Setting) -> judges.Rubric:
    if setting.is_mapping:
        return made(setting, judges.Rubric, "A rubric")
    name, path = name_of(setting), path_of(setting)
    if name not in SHIPPED and not path.suffix and not path.exists():
        raise setting.error(f"There is no shipped rubric or file {name!r}. {suggestion(name, SHIPPED)}")
    with located(setting):
        return judges.load_rubric(name if name in SHIPPED else path)


def _refuse_unfit(scoring: Scoring, kind: str, data: Sequence[Any]) -> None:
    """Refuse now what could only fail, or score nothing, once the replies are paid for."""
    scorer, setting = scoring.scorer, scoring.setting
    if isinstance(scorer, UnitTests):
        if kind != "problems":
            raise setting.error(f"UnitTests scores code problems, not {kind}. Drop it.")
        if scorer.cluster is None:
            with located(setting), closing(executions_of(["pass"], limits_of(scorer))) as trial:
                next(trial)
    if isinstance(scorer, RunScorer):
        wanted = isinstance(scorer, judges.Judge) and scorer.rubric.reference == "required"
    else:
        wanted = wants_reference(scorer) and not accepts(scorer, 1)
    if wanted and not any(_has_reference(each) for each in data):
        raise setting.error(f"{scoring.name} needs reference answers, and these {kind} have none. Choose another.")


def _has_reference(case: Any) -> bool:
    if isinstance(case, toolkit.Conversation):
        return any(case.reference(turn) is not None for turn in case.turns)
    return isinstance(case, toolkit.Problem) and bool(case.solution)
