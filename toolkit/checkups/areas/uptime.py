"""Uptime: what passed when the check-up began still passes after `minutes` of traffic."""

from ..check import Area, Body, Case, Check, Item
from ..rules import as_good


def traffic(item: Item) -> Body:
    """Return one of the requests that keep the server busy meanwhile."""
    if item.index % 4 == 3:
        return item.request(item.story(), 64, stream=True)
    return item.look_up(item.fact, item.filler((0, 50, 400)[item.index % 4]))


def _early_and_late(item: Item) -> Case:
    requests = {label: item.look_up(item.tag(), item.fact) for label in ("at the start", "at the end")}
    fault = "requests that were answered at the start fail at the end"
    return Case(
        requests, as_good, {"control": "at the start", "varied": "at the end", "wanted": item.code, "fault": fault}
    )


EXPECTED = "A request gets its code, as it did when the check-up began."
LATER = Check(
    "later", "replies over time", EXPECTED, _early_and_late, 0.02, control="at the start", most=80, early=True
)
AREA = Area("uptime", (LATER,))
