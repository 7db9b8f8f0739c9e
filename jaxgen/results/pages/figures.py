"""A grid of small plots, in one style. It needs no screen, and shows itself in a notebook."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxgen.errors import printable

MOST_PANELS = 12
INK, FAINT = "#1f6f8b", "#9aa5ab"
_COLUMNS, _WIDTH, _HEIGHT = 3, 3.3, 2.15  # inches


def plain(label: object) -> str:
    """Matplotlib would read a label between dollar signs as mathematics."""
    return printable(str(label)).replace("$", r"\$")


class Plot(Figure):
    def _repr_svg_(self) -> str:
        text = io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jaxgen"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts will draw it
            self.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
        return text.getvalue()


def grid(titles: Sequence[str], x: str = "", y: str = "") -> tuple[Plot, Iterator[Axes]]:
    """For the first `MOST_PANELS` titles. The margins are fixed, since fitting them takes longer than drawing."""
    titles = titles[:MOST_PANELS]
    columns = min(len(titles), _COLUMNS)
    rows, width = math.ceil(len(titles) / columns), _WIDTH * max(columns, 2)
    figure, panels = Plot((width, height := _HEIGHT * rows + 0.25)), []
    figure.subplots_adjust(0.75 / width, 0.5 / height, 1 - 0.15 / width, 1 - 0.4 / height, 0.28, 0.55)
    for at, title in enumerate(titles):
        panels.append(axes := figure.add_subplot(rows, columns, at + 1))
        axes.set_title(plain(textwrap.fill(title, 42, max_lines=2)), fontsize=9, y=1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(MaxNLocator(4))
    figure.supxlabel(x, fontsize=9)
    figure.supylabel(y, fontsize=9, x=0.005)
    return figure, iter(panels)
