"""The power curve: the chance of detecting an effect, against the number of items."""

from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from .canvas import BLUE, GREY, ORANGE, PURPLE, axes
from .effects import INK, SMALL

STYLES = ((BLUE, "-"), (ORANGE, "--"), (INK, "-."), (PURPLE, ":"))


def draw_power(curve: pd.DataFrame, target: float, pilot_items: int | None, ax: Axes | None) -> Axes:
    ax = axes(ax)
    ax.axhline(target, color=GREY, linewidth=0.6)
    for (effect, points), (colour, dashes) in zip(curve.groupby("effect"), cycle(STYLES)):
        ax.plot(points["items"], points["power"], color=colour, linestyle=dashes, linewidth=1.3, label=f"{effect:g}")
    if pilot_items:
        ax.axvline(pilot_items, color=GREY, linewidth=0.6)
        ax.text(pilot_items, 1.02, "pilot", transform=ax.get_xaxis_transform(), ha="center", size=SMALL, color=INK)
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high / low < 3_000 else (1,)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_ylim(0, 1.02)
    ax.set_xlabel("Items")
    ax.set_ylabel("Chance of detection")
    ax.legend(title="True difference", title_fontsize=SMALL, fontsize=SMALL, frameon=False, loc="lower right")
    return ax
