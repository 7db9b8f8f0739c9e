"""Binary and count traits on the scale of their records (de Villemereuil, Schielzeth, Nakagawa and Morrissey 2016).

A record's latent value is normal about its fixed part. Averaged over the records' fixed parts,

    h² = Ψ² σ²a / var(y)        Ψ = the mean slope of E(y) on the latent value

so Ψ² σ²a is the additive part of the genetic variance on the observed scale, and var(y) holds all causes, the fixed
ones too.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from jaxgen.design.families import LabelledFamily
from jaxgen.design.fixed.effects import FixedEffects
from jaxgen.design.random import LabelledTerm
from jaxgen.design.variance_shares import VarianceSplit, split_variance
from jaxgen.distributions import normal
from jaxgen.estimands.fixed.locations import LocationPlan, Reading
from jaxgen.estimands.fixed.points import record_points
from jaxgen.estimands.fixed.spread import FixedSpread
from jaxgen.estimands.parameters.named import NamedValues
from jaxgen.families.interface import Outcome, RecordMoments
from jaxgen.parameters.values import ParameterValues
from jaxgen.records.records import Records
from jaxgen.spec.trait import LOGVAR, MEAN

OBSERVED_HERITABILITY = "h2_observed"

_WEIGHT_NODES = 12  # of the Gauss-Hermite rule over the weights that make errors heavy-tailed
_TABULATED_NUS = 64


class _Scatter(NamedTuple):
    """A latent value's variance about its fixed part: that of the `random` terms, and a mixture of normal errors.

    `errors` holds the share and the variance of each normal.
    """

    random: np.ndarray | float
    errors: list[tuple[float, np.ndarray]]


@dataclass(frozen=True)
class ObservedScale:
    """Takes a trait's latent values to its records. `random` gives the variances of its random terms."""

    trait: int
    outcome: Outcome
    family: LabelledFamily
    random: VarianceSplit

    @classmethod
    def of(cls, trait: int, family: LabelledFamily, terms: list[LabelledTerm], records: Records) -> Self | None:
        """None if the family has no such scale, or if slopes or random effects give records variances of their own."""
        outcome = records.outcomes[trait]
        components = [component for term in terms for component in term.matrix.components if component.trait == trait]
        has_own_variances = family.scalings or any(each.slope or each.part == LOGVAR for each in components)
        if has_own_variances or outcome.record_moments(np.zeros(()), np.ones(())) is None:
            return None
        return cls(trait, outcome, family, split_variance(terms, trait, [MEAN], records, None))

    def expected(
        self, fixed_part: np.ndarray, covariances: list[np.ndarray], parameters: ParameterValues
    ) -> np.ndarray:
        """The mean over all random effects of records with this fixed part, and with the average residual variance."""
        multiplier = np.exp(parameters.variance @ self.family.variance.classes[""])
        return self.moments(fixed_part, self.scatter(covariances, parameters), multiplier).mean

    def scatter(self, covariances: list[np.ndarray], parameters: ParameterValues) -> _Scatter:
        residual = covariances[-1][..., self.trait, self.trait]
        errors = [(share, residual / weight) for share, weight in self._error_weights(parameters)]
        return _Scatter(self.random.of(covariances).get("total", 0.0), errors)

    def moments(self, fixed_part: np.ndarray, scatter: _Scatter, multiplier: np.ndarray) -> RecordMoments:
        """Those of records with this fixed part, whose residual variance has this `multiplier`."""
        by_normal = []
        for share, error_variance in scatter.errors:
            moments = self.outcome.record_moments(fixed_part, scatter.random + multiplier * error_variance)
            assert moments is not None
            by_normal.append((share, moments))
        return _mixed(by_normal)

    def _error_weights(self, parameters: ParameterValues) -> Iterator[tuple[float, np.ndarray | float]]:
        """A quadrature over the weight w that divides the residual variance of t and slash errors."""
        tails = self.family.arrays.tails
        if tails is None:
            yield 1.0, 1.0
            return
        log_nu = parameters.log_nu[..., 0]
        tabulated = np.linspace(log_nu.min(), log_nu.max(), _TABULATED_NUS)
        scores, shares = normal.quadrature(_WEIGHT_NODES)
        for score, share in zip(scores, shares, strict=True):
            log_weights = np.log(tails.weight_quantile(np.exp(tabulated), special.ndtr(score)))
            yield share, np.exp(np.interp(log_nu, tabulated, log_weights))


@dataclass(frozen=True)
class ObservedHeritability:
    """Averages over some points that stand for the records.

    Each has its share, its fixed part, its row of the variance model and the log of its weight. If the points are the
    means of strata, the fixed part is taken to be normal within each, with the variance at its `spread_places`.
    """

    scale: ObservedScale
    shares: np.ndarray
    fixed_parts: Reading
    variance_rows: np.ndarray
    log_weights: np.ndarray
    spread_places: np.ndarray | None

    @classmethod
    def of(
        cls, scale: ObservedScale, fixed: FixedEffects, records: Records, plan: LocationPlan, on_origins: np.ndarray
    ) -> Self:
        """`on_origins` gives the mean that unknown-parent groups add to the records, as weights on the origins."""
        trait = scale.trait
        basis = fixed.bases[trait]
        offsets = records.offsets.get(trait, np.zeros(len(records)))[basis.rows]
        log_weights = np.log(records.weight[trait, basis.rows])
        variance_columns = scale.family.variance.columns[:, basis.rows]
        rough = offsets + basis.fitted(basis.solve(np.log1p(records.response[trait, basis.rows]) - offsets))
        further = np.vstack([offsets, log_weights, variance_columns])
        points = record_points(basis, further, rough, records.count[basis.rows])

        design = basis.design(points.rows) @ sparse.eye_array(fixed.size, format="csr")[fixed.places[trait]]
        shares = points.point_shares
        fixed_parts = plan.reading(points.averages @ design, np.tile(on_origins, (len(shares), 1)), points.of(offsets))
        spread = FixedSpread(design, offsets[points.rows], points.averages, fixed.dense_columns(trait))
        spread_places = plan.places_of(spread) if points.are_strata else None
        return cls(scale, shares, fixed_parts, points.of(variance_columns), points.of(log_weights), spread_places)

    def __call__(
        self, locations: np.ndarray, covariances: list[np.ndarray], parameters: ParameterValues
    ) -> NamedValues:
        fixed_parts = self.fixed_parts(locations)
        scatter = self.scale.scatter(covariances, parameters)

        def by_point() -> Iterator[tuple[float, RecordMoments]]:
            for point in np.flatnonzero(self.shares):
                multiplier = np.exp(parameters.variance @ self.variance_rows[point] - self.log_weights[point])
                within = 0 if self.spread_places is None else locations[..., self.spread_places[point]]
                of_point = scatter._replace(random=scatter.random + within)
                yield self.shares[point], self.scale.moments(fixed_parts[..., point], of_point, multiplier)

        moments = _mixed(by_point())
        heritability = moments.slope**2 * self.scale.random.of(covariances)["direct"] / moments.variance
        name = f"{OBSERVED_HERITABILITY}[{self.scale.family.trait.name}]"
        return {name: np.nan_to_num(heritability)}  # where the moments overflow, its limit is 0


def _mixed(parts: Iterable[tuple[float, RecordMoments]]) -> RecordMoments:
    """The moments of a mixture, from its parts' shares and moments."""
    mean = square = slope = np.zeros(())
    for share, part in parts:
        mean = mean + share * part.mean
        square = square + share * (part.variance + part.mean**2)
        slope = slope + share * part.slope
    return RecordMoments(mean, square - mean**2, slope)
