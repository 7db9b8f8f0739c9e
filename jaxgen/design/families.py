"""Each trait's family, and the labels of its parameters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxgen.design.basis import Basis, typical_sizes
from jaxgen.design.observations import LEFT, RIGHT
from jaxgen.design.records import Records
from jaxgen.design.variables import Classes
from jaxgen.model.family import Family, Intervals, Shape
from jaxgen.model.normal import FAR
from jaxgen.model.tails import TAILS
from jaxgen.spec.formula import Term
from jaxgen.spec.model import Trait

GAP_SD = 10.0  # of the half-normal prior on the gaps between thresholds
LOG_VARIANCE_SD = 2.5  # of the normal prior on each effect in `variance`


@dataclass(frozen=True)
class LabelledFamily:
    """`ratios` and `classes` give log multipliers of the residual variance, as weights on its coefficients.

    `classes` holds the average record of each class, under a name like `.sex=M`, and of all records, under ''.
    """

    trait: Trait
    family: Family
    ratios: dict[str, np.ndarray]
    classes: dict[str, np.ndarray]
    scalings: dict[str, np.ndarray]

    @property
    def blank(self) -> Shape:
        """A shape of the right sizes, with thresholds one apart and no variance effects."""
        family = self.family
        thresholds = 1.0 + np.arange(0 if family.intervals is None else len(family.intervals.lower_threshold))
        log_nu = np.log([self.trait.nu or 8.0] * (family.tails is not None))
        return Shape(thresholds, log_nu, np.zeros(len(family.variance_columns)), np.zeros(len(self.scalings)))

    def parameters(self, shape: Shape) -> Iterator[tuple[str, np.ndarray]]:
        name = self.trait.name
        yield from ((f"threshold[{name}.{k + 2}]", shape.thresholds[..., k]) for k in range(shape.thresholds.shape[-1]))
        if self.family.tails is not None:
            yield f"nu[{name}]", self._nu(shape)
        yield from ((f"ratio[{name}.{label}]", np.exp(shape.variance @ own)) for label, own in self.ratios.items())
        for at, group in enumerate(self.scalings):
            alpha = 1 + np.exp(shape.log_excess[..., at])
            yield f"alpha[{name}.{group}]", alpha
            yield f"cv[{name}.{group}]", np.maximum(alpha - 2, 0) ** -0.5

    def _nu(self, shape: Shape) -> np.ndarray:
        held = np.exp(shape.log_nu[..., 0])
        return held if self.trait.nu is None else np.full_like(held, self.trait.nu)

    def variance_multipliers(self, shape: Shape) -> dict[str, np.ndarray]:
        """By class, the residual's marginal variance over the diagonal of R. There are none if it is infinite."""
        tails, widening = self.family.tails, 1.0
        if tails is not None:
            if self.trait.nu is not None and self.trait.nu <= tails.least:
                return {}
            widening = self._nu(shape) / np.maximum(self._nu(shape) - tails.least, 1e-7)
        return {label: np.exp(shape.variance @ own) * widening for label, own in self.classes.items()}


def build_family(at: int, trait: Trait, records: Records, response: np.ndarray) -> LabelledFamily:
    """`response` is in the sampler's units."""
    rows, terms = records.observed[at], trait.variance_terms
    columns, ratios, classes = _variance_model(terms.fixed, records, rows)
    on_all_rows = np.zeros((len(columns), len(records)))
    on_all_rows[:, rows] = columns
    scalings = {term.group: records.groups(term).among(rows) for term in terms.random}
    cells = np.full((len(scalings), len(records)), -1)
    cells[:, rows] = np.reshape([levels.codes for levels in scalings.values()], (-1, rows.sum()))

    intervals = None
    if trait.is_ordinal:
        intervals = category_intervals(records.response[at].astype(int), len(records.categories[at]))
    elif records.sides[at].any():
        intervals = censoring_intervals(response, records.sides[at])
    family = Family(
        count=records.count * rows,
        intervals=intervals,
        tails=TAILS[trait.tails].tabulate() if trait.tails in TAILS else None,
        variance_columns=on_all_rows,
        scalings=tuple(cells),
        variance_precision=(typical_sizes(columns - columns.mean(axis=1, keepdims=True)) / LOG_VARIANCE_SD) ** 2,
        gap_precision=np.float64(GAP_SD**-2),
        is_ordinal=trait.is_ordinal,
        estimates_nu=trait.tails in TAILS and trait.nu is None,
        alone=bool(records.observed[:, rows].sum() == rows.sum()),
    )
    return LabelledFamily(trait, family, ratios, classes, {group: own.labels for group, own in scalings.items()})


def category_intervals(category: np.ndarray, categories: int) -> Intervals:
    free = np.arange(1, categories - 1)[:, None]
    lower, upper = -FAR * (category == 0), FAR * (category == categories - 1)
    return Intervals(lower, upper, 1.0 * (category - 1 == free), 1.0 * (category == free), None)


def censoring_intervals(response: np.ndarray, sides: np.ndarray) -> Intervals:
    lower, upper = np.where(sides == LEFT, -FAR, response), np.where(sides == LEFT, response, FAR)
    no_thresholds = np.zeros((0, len(sides)))
    return Intervals(lower, upper, no_thresholds, no_thresholds, (sides != LEFT) & (sides != RIGHT))


def _variance_model(
    terms: tuple[Term, ...], records: Records, rows: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Orthogonal columns, each moved so that it is 0 at the base levels and where the covariates are 0."""
    if len(terms) == 1:
        return np.zeros((0, rows.sum())), {}, {"": np.zeros(0)}
    basis = Basis(terms, records, rows, large=np.inf)
    intercept, *tables = basis.coefficients()
    columns = basis.columns[1:] - intercept.matrix.toarray()[0, 1:, None]
    ratios, classes = {}, {"": columns.mean(axis=1)}
    for table in tables:
        name = ":".join(variable.column for variable in records.factors(table.term))
        for label, weights in zip(table.labels, table.matrix.toarray()[:, 1:], strict=True):
            if weights.any():
                ratios[f"{name}={label}" if name else label] = weights
        if name and records.factors(table.term) == table.term:
            levels: Classes = records.classes(table.term, rows)
            classes |= {
                f".{name}={label}": columns[:, levels.codes == k].mean(axis=1) for k, label in enumerate(levels.labels)
            }
    return columns, ratios, classes
