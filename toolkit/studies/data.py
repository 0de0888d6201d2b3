"""The three kinds of work, and loading a study's data for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import clarification
from ..arguments import whole
from ..coding.benchmarks import BENCHMARKS
from ..coding.problems import demo_problems, load_problems
from ..conversations.load import load_conversations
from ..demo.data import demo_conversations
from ..episodes.scenarios import load_scenarios
from ..files.settings import Setting
from ..runs.run import Run
from ..workloads.playing import play
from ..workloads.replaying import replay
from ..workloads.solving import solve
from .arguments import arguments, located, name_of, parameters, path_of, typed


@dataclass(frozen=True)
class Workload:
    call: Callable[..., Run]
    load: Callable[..., Sequence[Any]]
    demo: Callable[..., Sequence[Any]]


# By the name of each call's first argument, which is also the key in a study file.
WORKLOADS = {
    "conversations": Workload(replay, load_conversations, demo_conversations),
    "problems": Workload(solve, load_problems, demo_problems),
    "scenarios": Workload(play, load_scenarios, clarification.scenarios),
}


def read_data(setting: Setting) -> Sequence[Any]:
    """Load `demo`, a path, or a mapping of `path` and the loader's options."""
    workload, talk = WORKLOADS[setting.key], setting.key == "conversations"
    source = setting.fields().get("path", setting) if setting.is_mapping else setting
    demo = source.text == "demo"
    load = workload.demo if demo else workload.load
    readers = {"path": _source, "limit": _count} | ({"first_turns": _count} if talk else {})
    readers |= {"references": path_of} if "references" in parameters(load) else {}
    given: dict[str, Any]
    given = arguments(setting, load, setting.key, readers) if setting.is_mapping else {"path": _source(setting)}
    own = {name: given.pop(name) for name in list(given) if name not in parameters(load)}
    with located(setting):
        data: Any = load(**given)[: own.get("limit")]
        return data.first_turns(own["first_turns"]) if "first_turns" in own else data


def _source(setting: Setting) -> str | Path:
    path, name = path_of(setting), name_of(setting)
    return name if name.lower() in BENCHMARKS and not path.is_file() else path


def _count(setting: Setting) -> int:
    count = typed(setting, int)
    with located(setting):
        return whole(setting.key, count, least=1)
