"""Scores in ordered categories, which thresholds cut from a liability."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Array, Float
from scipy import special

from jaxgen.distributions.normal import FAR
from jaxgen.errors import InputError, listing
from jaxgen.families.interface import LatentOutcome
from jaxgen.families.observation import Intervals
from jaxgen.io.tables.table import Column
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data
from jaxgen.parameters.density import NormalEntries, RisingGaps
from jaxgen.parameters.interface import Jitter, ParameterSet, Restraint, RisingSet
from jaxgen.parameters.values import ParameterValues
from jaxgen.spec.trait import MAX_CATEGORIES, Trait

GAP_SD = 10.0  # of the half-normal prior on the gaps between thresholds


@dataclass(frozen=True)
class Ordinal(LatentOutcome):
    """A record's value is its place among the `labels`, which run from lowest to highest."""

    labels: list[str]

    kind = "category"
    variance_information = 0.2

    @property
    def categories(self) -> list[str]:
        return self.labels

    @classmethod
    def read(cls, trait: Trait, column: Column) -> tuple[Self, np.ndarray]:
        if categories := trait.categories:
            listed = Column.from_values("", column.origin, np.array(categories, object))
            place = {key: at for at, key in enumerate(_keys(listed)[listed.codes])}
        else:
            categories, place = _inferred(trait, column := column.sorted())
        of_label = np.array([place.get(key, -1) for key in _keys(column)], int)
        column.refuse(of_label < 0, f"is not one of the categories {listing(categories, 20)}. Correct it, or list it.")
        if empty := [label for at, label in enumerate(categories) if at not in of_label]:
            raise InputError(
                f"{column.origin.name}: no usable record of {trait.name} is in category '{empty[0]}', so nothing can "
                "place its threshold. Remove it from 'categories', which joins it to its neighbours."
            )
        return cls(trait, categories), np.append(of_label, 0)[column.codes]

    @property
    def notes(self) -> list[str]:
        """On the gaps in a scale of whole numbers that otherwise counts in ones."""
        scores = [int(label) for label in self.categories if label.isdecimal() and len(label) < 4]
        if self.trait.categories or len(scores) < len(self.categories) or 1 not in np.diff(scores):
            return []
        skipped = sorted(set(range(scores[0], scores[-1])) - set(scores))
        return [f"{self.trait.name} has no record with score {listing(skipped)}, so that is not a category"] * bool(
            skipped
        )

    def describe(self, values: np.ndarray, counts: np.ndarray) -> str:
        pairs = zip(self.categories, np.bincount(values.astype(int), counts), strict=True)
        return " < ".join(f"{label} ({number:,.0f})" for label, number in pairs)

    def centre(self, values: np.ndarray, counts: np.ndarray) -> float:
        """The liability that gives the first category its share of the records."""
        return -special.ndtri(np.average(values == 0, weights=counts))

    def parameter_sets(self, values: np.ndarray, counts: np.ndarray) -> list[ParameterSet]:
        return [Thresholds(self.trait.name, np.bincount(values.astype(int), counts))]

    def observation(self, values: np.ndarray) -> CategoryIntervals:
        last = len(self.categories) - 1
        free = np.arange(1, last)[:, None]
        return CategoryIntervals(
            -FAR * (values == 0), FAR * (values == last), 1.0 * (values - 1 == free), 1.0 * (values == free)
        )

    @classmethod
    def stand_ins(cls, trait: Trait, rows: int, parameters: Collection[str], rng: np.random.Generator) -> np.ndarray:
        thresholds = {name for name in parameters if re.fullmatch(rf"threshold\[{re.escape(trait.name)}\.\d+\]", name)}
        return np.resize(trait.categories or 1 + np.arange(2 + len(thresholds)), rows)

    def recorded(self, latent: np.ndarray, truth: Mapping[str, float], rng: np.random.Generator) -> np.ndarray:
        thresholds = [0, *(truth[f"threshold[{self.trait.name}.{k}]"] for k in range(2, len(self.categories)))]
        return np.array(self.categories, object)[np.searchsorted(thresholds, latent)]


class Thresholds(RisingSet):
    """The thresholds from the second on. The first is 0."""

    key = "thresholds"
    transform = RisingGaps(follows_error_width=True)

    def __init__(self, trait: str, records_by_category: np.ndarray) -> None:
        super().__init__("threshold", trait, len(records_by_category) - 2, GAP_SD)
        self._trait = trait
        self._records_by_category = records_by_category

    def joint_prior(self, restraints: list[Restraint]) -> NormalEntries:
        """A stated threshold's gap has its prior on the residual's scale. The others have a `LocationPrior`."""
        is_stated = np.arange(len(self.initial)) < len(restraints)
        return NormalEntries(self.key, self.gap_sd**-2 * is_stated, on_gaps=True)

    def describe(self) -> Iterator[str]:
        if len(self.initial):
            scale = f"{self.gap_sd:g} times the liability's total SD"
            yield f"{self._trait}: the gaps between thresholds are half-normal, with scale {scale}"

    def start(self, jitter: Jitter) -> np.ndarray:
        """A little wider than those that give the categories their shares without any effects."""
        records = self._records_by_category
        cuts = special.ndtri(np.cumsum(records)[:-1] / records.sum())
        return (cuts[1:] - cuts[0]) * (1.08 + 0.12 * jitter(1))


class CategoryIntervals(Intervals):
    """Each bound is a constant, plus whichever free threshold is marked for it."""

    lower_threshold: Float[Data, "threshold row"]
    upper_threshold: Float[Data, "threshold row"]

    def at(self, parameters: ParameterValues, displacement: Array | int) -> Self:
        lower = self.lower + blocks.combination(parameters.thresholds, self.lower_threshold)
        upper = self.upper + blocks.combination(parameters.thresholds, self.upper_threshold)
        return replace(self, lower=lower, upper=upper)

    def possible(self, parameters: ParameterValues, guess: np.ndarray) -> np.ndarray:
        lower = self.lower + parameters.thresholds @ self.lower_threshold
        upper = self.upper + parameters.thresholds @ self.upper_threshold
        return np.clip(guess, lower, upper)


def _keys(column: Column) -> np.ndarray:
    """1 and 1.0 are one category, as are Easy and easy."""
    pairs = zip(column.labels, column.label_values, strict=True)
    return np.array([label.casefold() if np.isnan(value) else value for label, value in pairs], object)


def _inferred(trait: Trait, column: Column) -> tuple[list[str], dict[object, int]]:
    first: dict[object, str] = {}
    for key, label in zip(_keys(column), column.labels, strict=True):
        first.setdefault(key, label)
    categories = list(first.values())
    is_text = np.isnan(column.label_values)
    where = f"{column.origin.name}: {trait.name}"
    if is_text.any() and not is_text.all():
        column.numbers(cure=", or list all labels in order under 'categories'")
    if len(categories) == 1:
        raise InputError(f"{where} is always '{categories[0]}', and an ordinal trait needs two categories. Check it.")
    if len(categories) > MAX_CATEGORIES:
        raise InputError(f"{where} has {len(categories):,} values; the limit is {MAX_CATEGORIES}. Fit it as Gaussian.")
    if is_text.all() and len(categories) > 2:
        labels = ", ".join(f'"{label}"' for label in categories)
        raise InputError(f"{where} has text labels. List them from lowest to highest, as in categories = [{labels}].")
    return categories, {key: at for at, key in enumerate(first)}
