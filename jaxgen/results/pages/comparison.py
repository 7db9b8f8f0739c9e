"""The page of a comparison."""

from collections.abc import Iterator
from typing import Any

from jaxgen.errors import InputError
from jaxgen.results.pages.page import PageSection

_MOST_POINTS = 600


def sections(comparison: Any, by_chain: bool, top: int, min_progeny: int) -> Iterator[PageSection]:
    if doubts := list(comparison.doubts()):
        yield PageSection("Take care", doubts, mood="bad")
    try:
        if len(comparison.fits) > 1:
            yield PageSection("Which predicts best", [comparison.LEGEND], table=comparison.criteria().reset_index())
            yield from [PageSection("By chain", table=comparison.by_chain().reset_index())] * by_chain
    except InputError as refusal:
        yield PageSection("No criteria", [str(refusal)], mood="bad")
    if len(rankings := comparison.rankings(top, min_progeny)):
        text = "How the breeding values agree. In each plot, the first run's are across and the second's are up."
        yield PageSection("Rankings", [text], _scatter(comparison, min_progeny), rankings)


def _scatter(comparison: Any, min_progeny: int) -> Any:
    from jaxgen.results.pages.figures import INK, grid  # here, since Matplotlib takes half a second

    pairs = list(comparison.pairs(min_progeny))
    figure, panels = grid([f"{component}: {first} and {second}" for first, second, component, *_ in pairs])
    for axes, (*_, x, y) in zip(panels, pairs, strict=False):
        step = 1 + len(x) // _MOST_POINTS
        axes.plot(x["mean"][::step], y["mean"][::step], ".", markersize=2, color=INK)
    return figure
