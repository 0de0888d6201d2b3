"""What all figures share: size, colours, plain-text labels and saving."""

from pathlib import Path

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font

from ..comparing.markup import one_line
from ..errors import InputError

COLUMN_WIDTH = 3.4  # inches: one column of a two-column paper
PAGE_WIDTH = 7
FONT_SIZE = 8
BLUE, ORANGE, GREEN, RED, PURPLE, BROWN, PINK, GREY, YELLOW, SKY = sns.color_palette("colorblind").as_hex()


def axes(ax: Axes | None, width: float = COLUMN_WIDTH, height: float = 2.4) -> Axes:
    """Return the caller's axes untouched, or new ones styled for print."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    _, ax = pyplot.subplots(figsize=(width, height), dpi=150, layout="constrained")
    return for_print(ax)


def for_print(ax: Axes) -> Axes:
    ax.tick_params(labelsize=FONT_SIZE)
    for label in (ax.xaxis.label, ax.yaxis.label, ax.title):
        label.set_fontsize(FONT_SIZE)
    sns.despine(ax=ax)
    return ax


def drawable(text: object) -> str:
    """Return text on one line. What the fonts lack, such as an emoji, becomes its code point: boxes all look alike."""
    fonts = [get_font(findfont(FontProperties(family=[family]))) for family in mpl.rcParams["font.family"]]
    line = one_line(text)
    lacking = (code for code in map(ord, set(line)) if not any(font.get_char_index(code) for font in fonts))
    return line.translate({code: f"[U+{code:04X}]" for code in lacking})


def plain(text: object, limit: int = 40) -> str:
    """Return a user's text as one short line that matplotlib will not read as mathematics."""
    line = drawable(text)
    return (line if len(line) <= limit else line[: limit - 1] + "…").replace("$", r"\$")


def save(drawn: Axes | Figure, path: str | Path) -> Path:
    """Write a figure as PDF, SVG or PNG, by the path's ending, so that it needs no font installed."""
    path = Path(path)
    if path.suffix.lower() not in (".pdf", ".svg", ".png"):
        raise InputError(f"Cannot save a figure as {path.name!r}. End the name in .pdf, .svg or .png.")
    figure = drawn.get_figure(root=True)
    assert figure is not None
    path.parent.mkdir(parents=True, exist_ok=True)
    # Publishers reject matplotlib's default Type 3 fonts; 42 embeds TrueType.
    with mpl.rc_context({"pdf.fonttype": 42, "svg.fonttype": "path"}):
        figure.savefig(path, dpi=300)
    return path


save_figure = save  # its public name
