"""One self-contained page. Everything that came from a user is escaped, and plots are images, which run no code."""

import base64
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from jaxgen.errors import printable

MOST_CELLS = 24_000  # of a table
_LONGEST_CELL = 200


class PageSection(NamedTuple):
    title: str
    text: Sequence[str] = ()
    figure: Any = None
    table: pd.DataFrame | None = None
    mood: str = ""  # of a verdict: good or bad


def _cell(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return printable(str(value))[:_LONGEST_CELL]
    return "" if np.isnan(value) else f"{value:.0f}" if 1e4 <= abs(float(value)) < 1e9 else f"{value:.4g}"


def _image(figure: Any) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(figure._repr_svg_().encode()).decode()


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"cell": _cell, "image": _image, "is_number": pd.api.types.is_numeric_dtype}
    return environment


def render(title: str, sections: Iterable[PageSection]) -> str:
    return _templates().get_template("page.html").render(title=title, sections=list(sections), most_cells=MOST_CELLS)


def fragment(sections: Iterable[PageSection]) -> str:
    """For a notebook, whose own styles it takes."""
    return _templates().get_template("sections.html").render(sections=list(sections), most_cells=MOST_CELLS)
