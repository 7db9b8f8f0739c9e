"""The effects at times and places that a run had no level for, from the nearest levels that it had."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from jaxgen.io.tables.table import Column, Table
from jaxgen.relationships.autoregression.grid import ordered_columns, positions
from jaxgen.spec.formula import RandomTermSpec


def from_neighbours(
    term: RandomTermSpec, levels: pd.DataFrame, rows: Table, rhos: Mapping[str, float], variance: float
) -> pd.DataFrame:
    """Each row's `mean` and `sd`, from those of the run's `levels`. They are NaN in a new series.

    Given a grid, a point depends only on the levels either side of it along each column. Their errors are taken as
    perfectly correlated, which can only overstate the SD.
    """
    names = ordered_columns(term)
    parts = levels.index.to_series().str.split(":", n=len(term.columns) - 1, expand=True)
    known = pd.DataFrame({"series": parts[len(names)].to_numpy(object) if term.by else ""}, range(len(levels)))
    new = pd.DataFrame({"series": rows[term.by].texts() if term.by else ""}, range(len(rows)))
    for index, name in enumerate(names):
        known[index] = _by_row(Column.from_values(name, rows.origin, parts[index]))
        new[index] = _by_row(rows[name])
    known = known.astype({"series": object})
    new = new.astype({"series": object}).dropna()
    by_place = levels.set_axis(pd.MultiIndex.from_frame(known))

    sides = [_either_side(known, new, index, rhos[name]) for index, name in enumerate(names)]
    mean, error, explained = np.zeros((3, len(new)))
    for corner in product(*sides):
        places, weights, correlations = zip(*corner, strict=True)
        of_corner = by_place.reindex(pd.MultiIndex.from_arrays([new["series"], *places]))
        weight = np.prod(weights, axis=0)
        mean += np.where(weight == 0, 0, weight * of_corner["mean"])
        error += np.where(weight == 0, 0, abs(weight) * of_corner["sd"])
        explained += weight * np.prod(correlations, axis=0)
    sd = np.sqrt(error**2 + variance * np.maximum(1 - explained, 0))
    effects = pd.DataFrame({"mean": mean, "sd": sd}, new.index)[new["series"].isin(known["series"])]
    return effects.reindex(range(len(rows)))


def _by_row(column: Column) -> np.ndarray:
    return np.append(positions(column), np.nan)[column.codes]


def _either_side(known: pd.DataFrame, new: pd.DataFrame, axis: int, rho: float) -> list[tuple[np.ndarray, ...]]:
    """For the level at or before each new point, and the one after: its position, its weight and its correlation."""
    points = known[["series", axis]].drop_duplicates().sort_values(axis).assign(place=lambda table: table[axis])
    in_order = new[["series", axis]].sort_values(axis)
    places = []
    for direction in "backward", "forward":
        is_backward = direction == "backward"
        nearest = pd.merge_asof(
            in_order, points, on=axis, by="series", direction=direction, allow_exact_matches=is_backward
        )
        places.append(nearest["place"].set_axis(in_order.index).sort_index().to_numpy())
    # A negative ρ has no power at a fractional distance, and such a level is not used.
    with np.errstate(invalid="ignore"):
        before, after = (np.nan_to_num(rho ** abs(new[axis].to_numpy() - place)) for place in places)
    determinant = 1 - (before * after) ** 2
    return [
        (places[0], before * (1 - after**2) / determinant, before),
        (places[1], after * (1 - before**2) / determinant, after),
    ]
