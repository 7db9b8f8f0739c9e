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

_MOST_CELLS = 24_000  # of a table
_LONGEST_CELL = 200  # characters


class PageSection(NamedTuple):
    """A heading, and under it paragraphs of `text`, a `Plot` and a table, any of which may be absent.

    A `verdict` of "good" or "bad" colours the section green or red.
    """

    title: str
    text: Sequence[str] = ()
    figure: Any = None
    table: pd.DataFrame | None = None
    verdict: str = ""


def _cell_text(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return printable(str(value))[:_LONGEST_CELL]
    if np.isnan(value):
        return ""
    if 1e4 <= abs(float(value)) < 1e9:  # these read better in full than with an exponent
        return f"{value:.0f}"
    return f"{value:.4g}"


def _image_uri(figure: Any) -> str:
    svg = figure._repr_svg_().encode()
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"cell": _cell_text, "image": _image_uri, "is_number": pd.api.types.is_numeric_dtype}
    return environment


def render(title: str, sections: Iterable[PageSection]) -> str:
    """The HTML of a whole page."""
    return _templates().get_template("page.html").render(title=title, sections=list(sections), most_cells=_MOST_CELLS)


def fragment(sections: Iterable[PageSection]) -> str:
    """The HTML of the sections alone, for a notebook, whose styles they take."""
    return _templates().get_template("sections.html").render(sections=list(sections), most_cells=_MOST_CELLS)
