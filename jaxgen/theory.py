"""The quantitative genetics of mixture traits (Gianola, Heringstad and Ødegård 2006), and of Box-Cox scales.

A phenotype is y = a + e. A mixture's arrays have its components on their last axis. Any axes before that, such as a
fit's chains and draws, carry through to the results, and broadcast against arguments like `y`.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jaxgen.errors import InputError


class _HasDraws(Protocol):
    """What this module needs of a `Fit`, whose module imports this one."""

    def summary(self) -> Any: ...

    def draws(self, name: str) -> np.ndarray: ...


class Mixture:
    """Normal components in some proportions. `Mixture(1, 0, v)` is a plain normal of variance v."""

    def __init__(self, proportions: ArrayLike, means: ArrayLike, variances: ArrayLike) -> None:
        arrays = [np.atleast_1d(np.asarray(values, float)) for values in (proportions, means, variances)]
        self.proportions, self.means, self.variances = np.broadcast_arrays(*arrays)
        if (self.proportions < 0).any() or not np.allclose(self.proportions.sum(axis=-1), 1):
            raise InputError("A mixture's proportions must be shares that add up to 1, along their last axis.")
        if (self.variances < 0).any():
            raise InputError("A mixture's variances cannot be negative.")

    def average(self, by_component: ArrayLike) -> np.ndarray:
        """The average of a value for each component, weighted by their proportions."""
        return (self.proportions * by_component).sum(axis=-1)

    @property
    def mean(self) -> np.ndarray:
        return self.average(self.means)

    @property
    def variance(self) -> np.ndarray:
        """The average variance, plus the variance between the means."""
        return self.average(self.variances + (self.means - self.mean[..., None]) ** 2)

    def log_joint(self, x: ArrayLike) -> np.ndarray:
        """log p(x, k) for each component k: the log of its proportion times its density at x."""
        with np.errstate(divide="ignore"):
            log_peaks = np.log(self.proportions) - 0.5 * np.log(2 * np.pi * self.variances)
        return log_peaks - 0.5 * (np.asarray(x)[..., None] - self.means) ** 2 / self.variances

    def density(self, x: ArrayLike) -> np.ndarray:
        return np.exp(special.logsumexp(self.log_joint(x), axis=-1))


@dataclass(frozen=True)
class MixtureTrait:
    """Genetic values and residuals over the same components. Make one with `independent` or `from_fit`.

    `transmitted` is twice the covariance of parent and offspring.
    """

    genetic: Mixture
    residual: Mixture
    transmitted: np.ndarray

    @classmethod
    def independent(cls, genetic: Mixture, residual: Mixture) -> MixtureTrait:
        """The paper's model, in which the genetic and the residual component of a record are independent.

        The trait has a component for each pair of them.
        """

        def for_each_pair(genetic_factor: ArrayLike, residual_factor: ArrayLike) -> np.ndarray:
            """The product of the two factors for each pair of components, along one axis."""
            by_genetic = genetic_factor + 0 * genetic.means  # broadcast over the components
            by_residual = residual_factor + 0 * residual.means
            products = by_genetic[..., :, None] * by_residual[..., None, :]
            return products.reshape(*products.shape[:-2], -1)

        proportions = for_each_pair(genetic.proportions, residual.proportions)
        return cls(
            genetic=Mixture(proportions, for_each_pair(genetic.means, 1), for_each_pair(genetic.variances, 1)),
            residual=Mixture(proportions, for_each_pair(1, residual.means), for_each_pair(1, residual.variances)),
            transmitted=genetic.variance,
        )

    @classmethod
    def from_fit(cls, fit: _HasDraws, trait: str) -> MixtureTrait:
        """A mixture trait of a `Fit`, by chain and draw, with y measured from the first component's fixed effects.

        All that is not the direct genetic effect counts as a normal residual.
        """
        names = set(fit.summary().index)
        components = [number for number in range(1, len(names)) if f"proportion[{trait}.{number}]" in names]
        if not components or f"h2[{trait}.1]" not in names:
            raise InputError(f"'{trait}' is not a mixture trait with a heritability in this fit. Check its name.")

        def draws_of(kind: str, numbers: list[int]) -> np.ndarray:
            return np.stack([fit.draws(f"{kind}[{trait}.{number}]") for number in numbers], axis=-1)

        proportions = draws_of("proportion", components)
        genetic_variances = draws_of("genetic_variance", components)
        residual_variances = draws_of("phenotypic_variance", components) - genetic_variances
        first_shift = 0 * proportions[..., :1]
        shifts = np.concatenate([first_shift, draws_of("shift", components[1:])], axis=-1)

        # Parent and offspring fall in components j and k independently, so this is Σ pj pk σj σk rjk over all j and k.
        weighted_sds = proportions * np.sqrt(genetic_variances)
        transmitted = (weighted_sds**2).sum(axis=-1)
        for j, k in combinations(components, 2):
            correlation = _genetic_correlation(fit, trait, j, k)
            transmitted = transmitted + 2 * correlation * weighted_sds[..., j - 1] * weighted_sds[..., k - 1]

        return cls(
            genetic=Mixture(proportions, 0, genetic_variances),
            residual=Mixture(proportions, shifts, residual_variances),
            transmitted=transmitted,
        )

    @property
    def phenotype(self) -> Mixture:
        """The distribution of y = a + e."""
        genetic, residual = self.genetic, self.residual
        return Mixture(genetic.proportions, genetic.means + residual.means, genetic.variances + residual.variances)


def _genetic_correlation(fit: _HasDraws, trait: str, first: int, second: int) -> np.ndarray | float:
    """The correlation between the genetic effects in two components of a mixture trait, which count from 1.

    Where the fit has no draws of it, it is 0 if each component has a separate effect, and 1 if they share one.
    """
    names = set(fit.summary().index)
    for role in "animal", "sire":
        name = f"cor[{trait}.{first}.{role},{trait}.{second}.{role}]"
        if name in names:
            return fit.draws(name)
    has_separate_effects = any(name.startswith((f"var[{trait}.1.animal", f"var[{trait}.1.sire")) for name in names)
    return 0.0 if has_separate_effects else 1.0


def heritability(trait: MixtureTrait) -> np.ndarray:
    """Var(a) / Var(y). Unlike a Gaussian trait's, it depends on the components' means."""
    return trait.genetic.variance / trait.phenotype.variance


def offspring_parent_regression(trait: MixtureTrait) -> np.ndarray:
    """The linear regression of an offspring's phenotype on one parent's, under random mating."""
    return trait.transmitted / (2 * trait.phenotype.variance)


def genetic_value_given(trait: MixtureTrait, y: ArrayLike) -> Mixture:
    """The distribution of a given y. Its proportions are the probabilities that y came from each component."""
    genetic, phenotype = trait.genetic, trait.phenotype
    slopes = genetic.variances / phenotype.variances
    means = genetic.means + slopes * (np.asarray(y)[..., None] - phenotype.means)
    memberships = special.softmax(phenotype.log_joint(y), axis=-1)
    return Mixture(memberships, means, genetic.variances * (1 - slopes))


def best_predictor(trait: MixtureTrait, y: ArrayLike) -> np.ndarray:
    """E(a | y), which is not linear in y."""
    return genetic_value_given(trait, y).mean


def prediction_variance(trait: MixtureTrait, y: ArrayLike) -> np.ndarray:
    """Var(a | y), which depends on y."""
    return genetic_value_given(trait, y).variance


class Selection(NamedTuple):
    """The effect of keeping the animals whose phenotypes are above a threshold."""

    proportion: np.ndarray  # of the animals that are kept
    weights: np.ndarray  # the components' proportions among them
    mean: np.ndarray  # their mean phenotype
    differential: np.ndarray  # S, their phenotypic superiority
    response: np.ndarray  # Δa, their genetic superiority

    @property
    def realised(self) -> np.ndarray:
        """The realised heritability, Δa / S."""
        return self.response / self.differential


def truncation_selection(trait: MixtureTrait, threshold: ArrayLike) -> Selection:
    """The effect of selecting on y > threshold. It is exact, since E(a | y) is linear within each component."""
    genetic, phenotype = trait.genetic, trait.phenotype
    sds = np.sqrt(phenotype.variances)
    z = (np.asarray(threshold)[..., None] - phenotype.means) / sds
    with np.errstate(divide="ignore"):
        log_kept = np.log(phenotype.proportions) + special.log_ndtr(-z)
    weights = special.softmax(log_kept, axis=-1)
    intensities = np.sqrt(2 / np.pi) / special.erfcx(z / np.sqrt(2))  # i = φ(z) / (1 − Φ(z)), without underflow
    mean_phenotype = (weights * (phenotype.means + intensities * sds)).sum(axis=-1)
    mean_genetic_value = (weights * (genetic.means + intensities * genetic.variances / sds)).sum(axis=-1)
    return Selection(
        proportion=np.exp(log_kept).sum(axis=-1),
        weights=weights,
        mean=mean_phenotype,
        differential=mean_phenotype - phenotype.mean,
        response=mean_genetic_value - genetic.mean,
    )


def correlation_with_gaussian(mixture: Mixture, covariances: ArrayLike, variance: ArrayLike) -> np.ndarray:
    """The correlation of a mixture with a Gaussian trait of this variance, given their covariance in each component.

    Give a trait's `genetic`, `residual` or `phenotype` for the genetic, environmental or phenotypic correlation.
    """
    return mixture.average(covariances) / np.sqrt(mixture.variance * variance)


def original_scale(
    boxcox: ArrayLike, median: ArrayLike, genetic: ArrayLike, variance: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of y, by the Taylor expansion of Yang, Christensen and Sorensen (2011).

    (y^λ − 1) / λ is normal with this `variance`, about the transformed `median` plus `genetic`. Where no y transforms
    to that, the results are NaN.
    """
    power = np.asarray(boxcox, float)
    centre = median * special.inv_boxcox(genetic / np.power(median, power), power)
    relative_variance = variance / centre ** (2 * power)  # the squared coefficient of variation of y
    mean = centre * (1 + (1 - power) * relative_variance / 2)
    return mean, centre**2 * relative_variance
