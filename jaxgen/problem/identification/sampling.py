"""Samples of the records that keep enough of their classes together to show how the records covary."""

import numpy as np

from jaxgen.design.families import LabelledFamily
from jaxgen.design.fixed.effects import FixedEffects
from jaxgen.design.random import LabelledTerm
from jaxgen.linalg.ordering import count_codes
from jaxgen.model.grouping import Grouping
from jaxgen.records.records import Records

_CLASSMATES = 2  # drawn for each sampled record from each of its classes, on average
_FROM_EACH_CLASS = 3


def sample_rows(
    records: Records,
    fixed: FixedEffects,
    terms: list[LabelledTerm],
    families: list[LabelledFamily],
    size: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """About `size` rows, with a few others from each of their random levels and of their fixed classes.

    They are shared between the traits and the terms that only some records have. Each class of `variance` adds a few.
    """
    groupings = [term.arrays.grouping for term in terms]
    strata = [np.flatnonzero(observed) for observed in records.observed]
    strata += [np.flatnonzero(grouping.cell >= 0) for grouping in groupings if grouping.is_partial]
    from_each_stratum = max(size // len(strata), _FROM_EACH_CLASS)
    samples = [rng.choice(stratum, from_each_stratum) for stratum in strata]
    for family in families:
        samples += [rng.choice(members, _FROM_EACH_CLASS) for _, members in family.variance.class_rows(records)]

    rows = _with_classmates(np.concatenate(samples), groupings, rng)
    rows = _with_classmates(rows, [factor.grouping for factor in fixed.factors], rng)
    return np.unique(rows)


def _with_classmates(rows: np.ndarray, groupings: list[Grouping], rng: np.random.Generator) -> np.ndarray:
    classmates = [_classmates(rows, grouping.cell, grouping.size, rng) for grouping in groupings]
    return np.concatenate([rows, *classmates])


def _classmates(rows: np.ndarray, class_by_row: np.ndarray, class_count: int, rng: np.random.Generator) -> np.ndarray:
    """Random rows from the classes of these rows. A row without a class has −1, and brings none."""
    sampled_by_class = count_codes(class_by_row[rows], class_count)
    wanted_by_class = np.append(_CLASSMATES * sampled_by_class, 0)
    candidates = np.flatnonzero((wanted_by_class > 0)[class_by_row])
    classes = class_by_row[candidates]
    probabilities = wanted_by_class[classes] / np.bincount(classes, minlength=class_count)[classes]
    return candidates[rng.random(len(candidates)) < probabilities]
