"""Writing a repro script: a fault's requests, the rule that judged them, and a small client, in one file."""

import ast
import inspect
import json
import math
import pprint
import textwrap
from collections.abc import Mapping, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

from ..client.protocols import PROTOCOLS
from . import repro_client, rules
from .findings import Fault

KEY = "{key}"
PROOF_ATTEMPTS, MOST_ATTEMPTS = 20, 120
IMPORTS = """import json
import os
import random
import re
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any"""


def repro_script(faults: Sequence[Fault], found: Mapping[str, Any]) -> str:
    """Return the script for one area's faults. What came from the server is in it only as Python literals."""
    protocol = found["server"]["protocol"]
    route, reader = PROTOCOLS[protocol], f"read_{protocol}"
    server = {"path": route.address(""), "headers": route.headers(KEY), "key_variable": found["api_key_env"]}
    named = dict.fromkeys(tuple(fault.repro["rule"]) for fault in faults)
    if not all(module.startswith(f"{__package__}.") and name.isidentifier() for module, name in named):
        raise ValueError("A fault's rule is not one of the check-up's.")
    modules = [rules, *(import_module(module) for module, _ in named), repro_client]
    definitions = _definitions(modules, ["main", reader, *(name for _, name in named)])
    data = [_data(fault, protocol, found["asked"]["minutes"]) for fault in faults]
    about = f"""Reproduces what Diptych's check-up found in the area "{faults[0].area}". FAULTS lists it.

    Run it as `python {faults[0].area}.py URL [MODEL]`, where URL is like http://localhost:8000/v1. It needs only the
    standard library. It exits with 1 while a fault shows, with 0 once none does, and with 2 if it cannot ask or tell.
    """
    literal = pprint.PrettyPrinter(width=120, sort_dicts=False).pformat
    call = f"main(FAULTS, SERVER, [{', '.join(fault.repro['rule'][1] for fault in faults)}], {reader})"
    parts = [f'"""{textwrap.dedent("    " + about)}"""\n\n{IMPORTS}', *definitions]
    parts += [
        f"SERVER = {literal(server)}\n\nFAULTS = {literal(data)}",
        f'if __name__ == "__main__":\n    sys.exit({call})\n',
    ]
    return "\n\n\n".join(parts)


def attempts_for(share: float) -> tuple[int, int]:
    """Return a script's attempts, and the losses that show a fault which hit this share of the check-up's items.

    A script that misses its fault would call it mended, so the attempts allow for a share that was overestimated.
    """
    return min(math.ceil(12 / share - 6), MOST_ATTEMPTS), 3 if share >= 0.5 else 4


def _data(fault: Fault, protocol: str, minutes: float | None) -> dict[str, Any]:
    repro, items = fault.repro, json.loads(json.dumps(fault.repro["items"]))
    if protocol != "chat":
        for item in items:
            item["wire"] = {label: PROTOCOLS[protocol].request(body) for label, body in item["requests"].items()}
    attempts, needed = attempts_for(repro["share"])
    if repro["proof"]:  # one case says little of how often the fault shows
        attempts, needed = max(attempts, PROOF_ATTEMPTS), 1
    pause = (60 * (minutes or 0) if fault.area == "uptime" else 0) if repro["early"] else None
    about = {"fault": fault.summary, "expected": fault.expected}
    return about | {"attempts": attempts, "needed": needed, "pause": pause, "items": items}


def _definitions(modules: Sequence[ModuleType], wanted: Sequence[str]) -> list[str]:
    """Return the source of some top-level names, and of all that they use, in the order in which it is written."""
    nodes: dict[str, tuple[ast.stmt, str]] = {}
    for module in dict.fromkeys(modules):
        lines = inspect.getsource(module).splitlines()
        for node in ast.parse("\n".join(lines)).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                first = min(each.lineno for each in (node, *node.decorator_list))
                nodes[node.name] = node, "\n".join(lines[first - 1 : node.end_lineno])
            elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
                nodes[target.id] = node, "\n".join(lines[node.lineno - 1 : node.end_lineno])
    used, waiting = set[str](), list(wanted)
    while waiting:
        if (name := waiting.pop()) in nodes and name not in used:
            used.add(name)
            waiting += [each.id for each in ast.walk(nodes[name][0]) if isinstance(each, ast.Name)]
    constants = [source for name, (node, source) in nodes.items() if name in used and name.isupper()]
    return [
        "\n".join(constants),
        *(source for name, (_, source) in nodes.items() if name in used and not name.isupper()),
    ]
