"""A cluster's nodes, and whether they run the same Diptych as the driver."""

import hashlib
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple

from ..coding.sandbox import WORKER
from ..errors import EndpointError, InputError
from .connection import gist

DEATHS = 10
"""How many deaths of its worker one piece of work outlives."""


class Node(NamedTuple):
    """A node that takes work."""

    id: str
    name: str
    cpus: float
    elsewhere: bool
    """Whether it is another machine than the driver's."""

    def placement(self) -> Any:
        """Return Ray's strategy for running here, or anywhere once this node has died."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        return NodeAffinitySchedulingStrategy(self.id, soft=True)


def working_nodes(ray: Any) -> list[Node]:
    """Return the living nodes that offer CPUs, having checked what is installed on each."""
    here = socket.gethostname(), ray.util.get_node_ip_address()
    nodes = []
    for each in ray.nodes():
        machine = each["NodeManagerHostname"], each["NodeManagerAddress"]
        if each["Alive"] and (cpus := each["Resources"].get("CPU", 0)) >= 1:
            nodes.append(Node(each["NodeID"], "{} ({})".format(*machine), cpus, machine != here))
    if not nodes:
        raise InputError("No node of the Ray cluster offers a CPU. Add one with `ray start --address=...`.")

    def installed() -> str | None:  # nested, so that Ray sends its code to a worker that could not import it
        try:
            from .nodes import edition
        except ImportError:
            return None
        return edition()

    ask = ray.remote(num_cpus=0, max_retries=DEATHS)(installed)
    with plain_errors(ray):
        found = ray.get([ask.options(scheduling_strategy=node.placement()).remote() for node in nodes])
    for node, theirs in zip(nodes, found, strict=True):
        refuse_mismatch(node.name, theirs, edition())
    return nodes


@cache
def edition() -> str:
    """Return Diptych's version, and a hash of the sandbox's script, under which grades are stored."""
    return f"{metadata.version('diptych')} (sandbox {hashlib.sha256(WORKER.read_bytes()).hexdigest()[:8]})"


def refuse_mismatch(node: str, theirs: str | None, drivers: str) -> None:
    """Refuse a worker whose results might not be the driver's."""
    if theirs != drivers:
        raise InputError(
            f"The Ray worker on {node} has {f'Diptych {theirs}' if theirs else 'no Diptych'}, and the driver has "
            f"{drivers}. Install the same on every node, in the Python that runs Ray."
        )


@contextmanager
def plain_errors(ray: Any) -> Iterator[None]:
    """Raise Ray's errors as ours."""
    try:
        yield
    except ray.exceptions.RayError as error:
        if isinstance(getattr(error, "cause", None), InputError):
            raise InputError(str(error.cause)) from None
        raise EndpointError(
            f"The Ray cluster could not do the work: {gist(error)}\nMend it, or leave cluster= out, and run again."
        ) from None
