"""Loading the data that a study file names."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..conversations.load import load_tools
from ..core import check_int
from ..engine.workload import Workload
from ..files.settings import Setting
from ..workloads import WORKLOADS
from .arguments import Readers, arguments, located, name_of, parameters, path_of, typed
from .plugins import Plugins


def workloads_by_key() -> dict[str, type[Workload]]:
    """Return each workload under its key in a study file, which is the name of its call's first argument."""
    return dict(sorted((next(iter(parameters(each.call))), each) for each in WORKLOADS.values()))


def read_data(setting: Setting, workload: type[Workload]) -> Sequence[Any]:
    """Load `demo`, a path, or a mapping of `path` and the loader's options."""

    def source(each: Setting) -> str | Path:
        path, name = path_of(each), name_of(each)
        return name if name.lower() in workload.benchmarks and not path.is_file() else path

    named = setting.fields().get("path", setting) if setting.is_mapping else setting
    load = workload.demo if named.text == "demo" else workload.load
    readers = {"path": source} | dict.fromkeys(["limit", *workload.selections], _count)
    readers |= {"references": path_of} if "references" in parameters(load) else {}
    readers |= {"tools": read_tools} if "tools" in parameters(load) else {}
    readers |= {"last_turn": lambda each: typed(each, bool)} if "last_turn" in workload.selections else {}
    given: dict[str, Any]
    given = arguments(setting, load, setting.key, readers) if setting.is_mapping else {"path": source(setting)}
    own = {name: given.pop(name) for name in list(given) if name not in parameters(load)}
    with located(setting):
        data = load(**given)[: own.get("limit")]
        for name in filter(own.get, workload.selections):
            data = getattr(data, name)() if own[name] is True else getattr(data, name)(own[name])
    return data


def prompt_readers(plugins: Plugins) -> Readers:
    """Return how to read the settings by which a condition changes the prompt."""
    transform = partial(plugins.function, noun="transform", built_in={}, takes="messages")
    return {"examples": read_examples, "tools": read_tools, "transform": transform}


def read_examples(setting: Setting) -> Sequence[Any]:
    """Return a condition's examples: a list, or conversations named as the study's own are."""
    if not isinstance(setting.value, list):
        return read_data(setting, WORKLOADS["replay"])

    def example(each: Setting) -> Any:
        """A question or an answer is text as it was typed, be it 007 or no."""
        if isinstance(each.value, list):
            return list(map(name_of, each.entries()))
        if not each.is_mapping:
            return each.value
        return {key: part.value if part.text is None else part.text for key, part in each.fields().items()}

    return list(map(example, setting.entries()))


def read_tools(setting: Setting) -> list[Any]:
    """Return tools that are listed, or in a JSON file."""
    with located(setting):
        return setting.value if isinstance(setting.value, list) else load_tools(path_of(setting))


def _count(setting: Setting) -> int:
    count = typed(setting, int)
    with located(setting):
        return check_int(setting.key, count, least=1)
