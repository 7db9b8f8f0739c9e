"""Each trait's family, and the labels of its parameters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from jaxgen.design.beliefs import Beliefs, read_beliefs
from jaxgen.design.covariances.components import predictors
from jaxgen.design.fixed.effects import FixedEffects
from jaxgen.design.fixed.submodel_terms import SubmodelTerms
from jaxgen.distributions.heavy_tails import TAILS
from jaxgen.families.boxcox import BoxCox
from jaxgen.families.family import Family
from jaxgen.families.mixture import MixtureComponents
from jaxgen.families.observation import Observation
from jaxgen.families.outcomes.gaussian import censored
from jaxgen.families.power import BoxCoxScale
from jaxgen.families.state import Shape
from jaxgen.model.location_priors import Widening
from jaxgen.parameters.stated import Stated
from jaxgen.records.records import Records
from jaxgen.spec.formula import SCALING
from jaxgen.spec.model import RESIDUAL, Model
from jaxgen.spec.trait import Trait

GAP_SD = 10.0  # of the half-normal prior on the gaps between thresholds
SHIFT_SD = 5.0  # of that on the gaps between a mixture's components, in SDs of the records


@dataclass(frozen=True)
class LabelledFamily:
    """`blank` is a shape of the right sizes. `scalings` holds the levels of each factor."""

    trait: Trait
    arrays: Family
    blank: Shape
    variance: SubmodelTerms
    membership: SubmodelTerms
    scalings: dict[str, np.ndarray]
    beliefs: Beliefs
    power: BoxCoxScale | None
    unit: float

    def parameters(self, shape: Shape) -> Iterator[tuple[str, np.ndarray]]:
        name = self.trait.name
        yield from ((f"threshold[{name}.{k}]", own) for k, own in enumerate(_each(shape.thresholds), 2))
        if self.arrays.tails is not None:
            yield f"nu[{name}]", self._nu(shape)
        if self.power is not None:
            yield f"boxcox[{name}]", self._power(shape)
        yield from ((f"shift[{name}.{k}]", own) for k, own in enumerate(self.shifts(shape)[1:], 2))
        yield from ((f"ratio[{name}.{k}]", np.exp(own)) for k, own in enumerate(_each(shape.log_ratios), 2))
        for label, weights in self.membership.contrasts.items():
            yield f"membership[{name}.{label}]", shape.membership @ weights
        for label, weights in self.variance.contrasts.items():
            yield f"ratio[{name}.{label}]", np.exp(shape.variance @ weights)
        for group, log_excess in zip(self.scalings, _each(shape.log_excess), strict=True):
            yield f"alpha[{name}.{group}]", 1 + np.exp(log_excess)
            yield f"cv[{name}.{group}]", np.maximum(np.expm1(log_excess), 0) ** -0.5

    def _nu(self, shape: Shape) -> np.ndarray:
        held = np.exp(shape.log_nu[..., 0])
        return held if self.trait.nu is None else np.full_like(held, self.trait.nu)

    def _power(self, shape: Shape) -> np.ndarray:
        assert self.power is not None
        return shape.power[..., 0] if self.power.is_estimated else np.full(shape.power.shape[:-1], self.power.value)

    def factor(self, shape: Shape) -> np.ndarray:
        """What carries effects on the mean to each draw's own Box-Cox scale."""
        return np.ones(shape.power.shape[:-1]) * (1 if self.power is None else self.power.factor(self._power(shape)))

    def shifts(self, shape: Shape) -> list[np.ndarray]:
        """Of each component from the first, in the user's units."""
        factor = self.unit * self.factor(shape)
        return [0 * factor, *(shift * factor for shift in _each(shape.shifts))]

    def ratios(self, shape: Shape) -> list[np.ndarray | float]:
        """Of each component's residual variance to the first's."""
        return [
            1.0,
            *(np.exp(_each(shape.log_ratios)) if shape.log_ratios.shape[-1] else [1.0] * (self.trait.mixed - 1)),
        ]

    def proportions(self, shape: Shape, variance: np.ndarray | float) -> list[np.ndarray]:
        """`variance` is that of the random effects on membership. The fixed ones count as if they were normal too."""
        spread = np.sqrt(1 + variance + (shape.membership**2).sum(axis=-1))
        return _each(np.diff(special.ndtr(shape.cuts / spread[..., None]), prepend=0, append=1))

    @property
    def error_width(self) -> Widening:
        return Widening(self.variance.classes[""], self.arrays.tails.widening if self.arrays.tails else 0)

    def widening(self, shape: Shape) -> np.ndarray | float | None:
        """The errors' variance over their squared scale, or None if it is infinite."""
        if (tails := self.arrays.tails) is None:
            return 1.0
        if self.trait.nu is not None and self.trait.nu <= tails.least:
            return None
        return self._nu(shape) / np.maximum(self._nu(shape) - tails.least, 1e-7)


def _each(values: np.ndarray) -> list[np.ndarray]:
    return list(np.moveaxis(values, -1, 0))


def build_family(at: int, model: Model, records: Records, fixed: FixedEffects, stated: Stated) -> LabelledFamily:
    trait, rows, unit, power = model.trait[at], records.observed[at], records.units[at], records.powers.get(at)
    variance = SubmodelTerms(trait.variance_terms.fixed, records, rows, from_base=True)
    membership = SubmodelTerms(trait.membership_terms.fixed, records, rows, from_base=False)
    scalings = {t.group: records.groups(t).among(rows) for t in trait.variance_terms.random if t.role == SCALING}
    cells = np.full((len(scalings), len(records)), -1)
    cells[:, rows] = np.reshape([levels.codes for levels in scalings.values()], (-1, rows.sum()))

    blank = Shape(
        thresholds=1.0 + np.arange(len(records.categories[at]) - 2 if trait.is_ordinal else 0),
        log_nu=np.log([trait.nu or 8.0] * (trait.tails in TAILS)),
        variance=np.zeros(len(variance.columns)),
        log_excess=np.zeros(len(scalings)),
        power=np.array([power.value] if power and power.is_estimated else []),
        shifts=np.arange(1.0, trait.mixed),
        log_ratios=np.zeros((trait.mixed - 1) * (RESIDUAL in trait.by_component)),
        cuts=special.ndtri(np.arange(1, trait.mixed) / trait.mixed),
        membership=np.zeros(len(membership.columns)),
    )
    beliefs = read_beliefs(trait, blank, variance, (unit, unit / records.stretch(at)), stated)
    stated_thresholds = sum(restraint.field == "thresholds" for restraint in beliefs.restraints)
    family = Family(
        count=records.count * rows,
        observation=_observation(at, records, fixed.response[at]),
        tails=TAILS[trait.tails].tabulate() if trait.tails in TAILS else None,
        boxcox=_boxcox(power, records.response[at], unit) if power and power.is_estimated else None,
        mixture=_mixture(trait, membership) if trait.mixed > 1 else None,
        variance_columns=variance.columns,
        scalings=tuple(cells),
        variance_precision=variance.precision * (not beliefs.has_own_ratios),
        gap_precision=GAP_SD**-2 * (np.arange(len(blank.thresholds)) < stated_thresholds),
        pooled=tuple(fixed.pooled_classes(at)),
        beliefs=beliefs.priors,
        other_predictors=tuple(
            (part, predictor) for (own, part), predictor in predictors(model).items() if own == at and part
        ),
        is_ordinal=trait.is_ordinal,
        estimates_nu=trait.tails in TAILS and trait.nu is None,
        alone=bool(records.observed[:, rows].sum() == rows.sum()),
    )
    levels = {group: own.labels for group, own in scalings.items()}
    return LabelledFamily(trait, family, blank, variance, membership, levels, beliefs, power, unit)


def _boxcox(power: BoxCoxScale, records: np.ndarray, unit: float) -> BoxCox:
    size = power.geometric_mean**power.value
    return BoxCox(power.logs(records), power.held(records) / size, np.float64(power.value), np.float64(size / unit))


def _mixture(trait: Trait, membership: SubmodelTerms) -> MixtureComponents:
    """With terms of membership, the cuts have a `MembershipPrior`."""
    precision = {"shifts": np.float64(SHIFT_SD**-2), "cuts": np.float64(not trait.has_membership)}
    return MixtureComponents(membership.columns, precision)


def _observation(at: int, records: Records, response: np.ndarray) -> Observation | None:
    if at in records.hidden:
        return records.hidden[at].observation(records.response[at])
    return censored(response, records.censoring[at]) if records.censoring[at].any() else None
