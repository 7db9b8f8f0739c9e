"""How well two runs agree on the animals' breeding values."""

import re
from collections.abc import Iterable, Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgen.results.result import Result

_FEWEST_ANIMALS = 3  # for a correlation that says anything
_AGREEMENT_COLUMNS = ["correlation", "rank_correlation", "slope"]
_COLUMNS = [
    *("first", "second", "component", "animals"),
    *_AGREEMENT_COLUMNS,
    *("top", "shared_highest", "shared_lowest"),
    *(f"sd_{name}" for name in _AGREEMENT_COLUMNS),
]


class MatchedValues(NamedTuple):
    """Two runs' breeding values for one genetic component. Both tables hold the `mean` and `sd` of the same animals."""

    first_run: str
    second_run: str
    component: str
    first: pd.DataFrame
    second: pd.DataFrame


def matched_values(runs: dict[str, Result], min_progeny: int) -> Iterator[MatchedValues]:
    """For each two runs and each two components that match, the values of the animals that both runs have."""
    values = {name: _values_by_component(run, min_progeny) for name, run in runs.items()}
    for first_run, second_run in combinations(runs, 2):
        for component, other_component in product(values[first_run], values[second_run]):
            if not _components_match(component, other_component):
                continue
            first, second = values[first_run][component].align(
                values[second_run][other_component], join="inner", axis=0
            )
            if len(first) >= _FEWEST_ANIMALS:
                label = component if component == other_component else f"{component} / {other_component}"
                yield MatchedValues(first_run, second_run, label, first, second)


def _values_by_component(run: Result, min_progeny: int) -> dict[str, pd.DataFrame]:
    animals = run.tables["animals"]
    proven_ids = animals.loc[animals["progeny"] >= min_progeny, "id"]
    values = run.tables["breeding_values"]
    by_component = values[values["id"].isin(proven_ids)].groupby("component", sort=False)
    return {str(component): rows.set_index("id")[["mean", "sd"]] for component, rows in by_component}


def _components_match(name: str, other_name: str) -> bool:
    """Whether two genetic components are the same, or differ as `y.animal` does from a mixture's `y.2.animal`."""
    return name in (other_name, _without_mixture_number(other_name)) or other_name == _without_mixture_number(name)


def _without_mixture_number(name: str) -> str:
    return re.sub(r"\.\d+(?=\.)", "", name, count=1)


def rankings_table(pairs: Iterable[MatchedValues], top: int) -> pd.DataFrame:
    rows = []
    for first_run, second_run, component, first, second in pairs:
        top_count = min(top, len(first))
        rows.append(
            (
                *(first_run, second_run, component, len(first)),
                *_agreement(first["mean"], second["mean"]),
                top_count,
                _animals_shared(first["mean"].nlargest(top_count), second["mean"].nlargest(top_count)),
                _animals_shared(first["mean"].nsmallest(top_count), second["mean"].nsmallest(top_count)),
                *_agreement(first["sd"], second["sd"]),
            )
        )
    return pd.DataFrame(rows, columns=_COLUMNS)


def _animals_shared(first: pd.Series, second: pd.Series) -> int:
    return len(first.index.intersection(second.index))


def _agreement(x: pd.Series, y: pd.Series) -> tuple[float, float, float]:
    """The correlation, the rank correlation and the regression of y on x. All are NaN unless both vary."""
    if not (x.std() > 0 and y.std() > 0):
        return np.nan, np.nan, np.nan
    return x.corr(y), x.rank().corr(y.rank()), x.cov(y) / x.var()
