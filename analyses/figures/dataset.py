"""The shape of a data set of conversations, in one figure."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, PercentFormatter

from .canvas import BLUE, COLUMN_WIDTH, FONT_SIZE, GREY, ORANGE

_ROLES = ["system", "user", "assistant", "tool"]


def draw_dataset(lengths: pd.DataFrame) -> Figure:
    """Draw four panels from a row per request: `item, turn, input, output`, and a column of characters per role."""
    figure, grid = pyplot.subplots(2, 2, figsize=(2 * COLUMN_WIDTH, 4.4), dpi=150, layout="constrained")
    for draw, ax in zip((_turns, _lengths, _growth, _roles), grid.flat, strict=True):
        draw(lengths, ax)
        ax.tick_params(labelsize=FONT_SIZE)
        for label in (ax.xaxis.label, ax.yaxis.label, ax.title):
            label.set_fontsize(FONT_SIZE)
        ax.title.set_fontweight("bold")
        sns.despine(ax=ax)
    return figure


def _turns(lengths: pd.DataFrame, ax: Axes) -> None:
    turns = lengths["item"].value_counts()
    step = 1 + int(turns.max() - turns.min()) // 40
    edges = np.arange(turns.min() - 0.5, turns.max() + step, step)
    ax.hist(turns, bins=edges.tolist(), color=GREY, rwidth=0.85)
    ax.set(title="Turns per conversation", xlabel="Turns", ylabel="Conversations")
    ax.set_xlim(edges[0] - 0.9, edges[-1] + 0.9)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True))


def _lengths(lengths: pd.DataFrame, ax: Axes) -> None:
    sizes = lengths[["input", "output"]].clip(lower=1)
    ax.set_xscale("log")
    ax.set_xlim(10 ** np.floor(np.log10(sizes.min().min())), 10 ** np.floor(np.log10(sizes.max().max()) + 1))
    for column, label, colour, style in (("input", "Input", BLUE, "-"), ("output", "Recorded output", ORANGE, "--")):
        if sizes[column].notna().any():
            ax.ecdf(sizes[column].dropna(), color=colour, linestyle=style, label=label, clip_on=False)
    ax.set(title="Length of a request", xlabel="Characters (log scale)", ylabel="Share at most this long")
    ax.set_ylim(0, 1.2)  # Room for the legend.
    ax.set_yticks(np.linspace(0, 1, 5))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(fontsize=FONT_SIZE, frameon=False, ncols=2, loc="upper left", borderaxespad=0)


def _growth(lengths: pd.DataFrame, ax: Axes) -> None:
    by_turn = lengths.groupby("turn")["input"]
    median = by_turn.median()
    ax.plot(median.index, median, color=BLUE, marker="o" if len(median) < 16 else "", markersize=3, label="Median")
    low, high = by_turn.quantile(0.1), by_turn.quantile(0.9)
    ax.fill_between(median.index, low, high, color=BLUE, alpha=0.2, linewidth=0, label="Middle 80%")
    ax.set(title="Input by turn, of conversations that reach it", xlabel="Turn", ylabel="Characters")
    ax.set_xlim(0.5, len(median) + 0.5)
    ax.set_ylim(0, 1.2 * max(high.max(), 5))
    ax.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(EngFormatter(sep=""))
    ax.legend(fontsize=FONT_SIZE, frameon=False, ncols=2, loc="upper left", borderaxespad=0)


def _roles(lengths: pd.DataFrame, ax: Axes) -> None:
    totals = lengths[_ROLES].sum()
    shares = totals / max(totals.sum(), 1)
    bars = ax.barh(_ROLES, shares, color=GREY, height=0.6)
    ax.bar_label(bars, [f"{share:.1%}" for share in shares], fontsize=FONT_SIZE, padding=2)
    ax.invert_yaxis()
    ax.set(title="Recorded text by role", xlabel="Share of characters", xlim=(0, 1.18))
    ax.set_xticks(np.linspace(0, 1, 5))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
