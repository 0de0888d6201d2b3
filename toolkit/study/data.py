"""Loading the data that a study file names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core import check_int
from ..engine.workload import Workload
from ..files.settings import Setting
from ..workloads import WORKLOADS
from .arguments import arguments, located, name_of, parameters, path_of, typed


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
    given: dict[str, Any]
    given = arguments(setting, load, setting.key, readers) if setting.is_mapping else {"path": source(setting)}
    own = {name: given.pop(name) for name in list(given) if name not in parameters(load)}
    with located(setting):
        data = load(**given)[: own.get("limit")]
        for name in filter(own.__contains__, workload.selections):
            data = getattr(data, name)(own[name])
    return data


def _count(setting: Setting) -> int:
    count = typed(setting, int)
    with located(setting):
        return check_int(setting.key, count, least=1)
