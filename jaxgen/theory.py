"""The quantitative genetics of mixture traits (Gianola, Heringstad and Ødegård 2006), and of Box-Cox scales.

A phenotype is y = a + e. A mixture's arrays have its components on their last axis. Any axes before that, such as a
fit's chains and draws, carry through to the results, and broadcast against arguments like `y`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jaxgen.errors import InputError

if TYPE_CHECKING:
    from jaxgen.results.fit import Fit


class Mixture:
    """Normal components in some proportions. `Mixture(1, 0, v)` is a plain normal of variance v."""

    def __init__(self, proportions: ArrayLike, means: ArrayLike, variances: ArrayLike) -> None:
        arrays = np.broadcast_arrays(*(np.atleast_1d(np.asarray(x, float)) for x in (proportions, means, variances)))
        self.proportions, self.means, self.variances = arrays
        if (self.proportions < 0).any() or not np.allclose(self.proportions.sum(axis=-1), 1):
            raise InputError("A mixture's proportions must be shares that add up to 1, along their last axis.")
        if (self.variances < 0).any():
            raise InputError("A mixture's variances cannot be negative.")

    def average(self, by_component: ArrayLike) -> np.ndarray:
        return (self.proportions * by_component).sum(axis=-1)

    @property
    def mean(self) -> np.ndarray:
        return self.average(self.means)

    @property
    def variance(self) -> np.ndarray:
        """The average variance, plus the variance between the means."""
        return self.average(self.variances + (self.means - self.mean[..., None]) ** 2)

    def log_joint(self, x: ArrayLike) -> np.ndarray:
        """Of a value and each component."""
        with np.errstate(divide="ignore"):
            heights = np.log(self.proportions) - 0.5 * np.log(2 * np.pi * self.variances)
        return heights - 0.5 * (np.asarray(x)[..., None] - self.means) ** 2 / self.variances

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
        """The paper's model, in which each of the genetic components meets each of the residual ones."""

        def crossed(first: ArrayLike, second: ArrayLike) -> np.ndarray:
            of_genes, of_residuals = first + 0 * genetic.means, second + 0 * residual.means
            products = of_genes[..., :, None] * of_residuals[..., None, :]
            return products.reshape(*products.shape[:-2], -1)

        shares = crossed(genetic.proportions, residual.proportions)
        return cls(
            Mixture(shares, crossed(genetic.means, 1), crossed(genetic.variances, 1)),
            Mixture(shares, crossed(1, residual.means), crossed(1, residual.variances)),
            genetic.variance,
        )

    @classmethod
    def from_fit(cls, fit: Fit, trait: str) -> MixtureTrait:
        """By chain and draw, with y measured from the first component's fixed effects.

        All that is not the direct genetic effect counts as a normal residual.
        """
        names = set(fit.summary().index)
        numbers = [k for k in range(1, len(names)) if f"proportion[{trait}.{k}]" in names]
        if not numbers or f"h2[{trait}.1]" not in names:
            raise InputError(f"'{trait}' is not a mixture trait with a heritability in this fit. Check its name.")

        def each(kind: str, first: int = 0) -> np.ndarray:
            return np.stack([fit.draws(f"{kind}[{trait}.{k}]") for k in numbers[first:]], axis=-1)

        shares, genetic = each("proportion"), each("genetic_variance")
        shifts = np.concatenate([0 * shares[..., :1], each("shift", 1)], axis=-1)
        weighted = shares * np.sqrt(genetic)
        transmitted = (weighted**2).sum(axis=-1)
        for a, b in ((a, b) for a in numbers for b in numbers if a < b):
            named = [f"cor[{trait}.{a}.{role},{trait}.{b}.{role}]" for role in ("animal", "sire")]
            is_shared = not any(name.startswith((f"var[{trait}.1.animal", f"var[{trait}.1.sire")) for name in names)
            correlation = next((fit.draws(name) for name in named if name in names), float(is_shared))
            transmitted = transmitted + 2 * correlation * weighted[..., a - 1] * weighted[..., b - 1]
        return cls(
            Mixture(shares, 0, genetic), Mixture(shares, shifts, each("phenotypic_variance") - genetic), transmitted
        )

    @property
    def phenotype(self) -> Mixture:
        """Its `mean`, `variance` and `density` are the trait's."""
        genetic, residual = self.genetic, self.residual
        return Mixture(genetic.proportions, genetic.means + residual.means, genetic.variances + residual.variances)


def heritability(trait: MixtureTrait) -> np.ndarray:
    """Var(a) / Var(y). Unlike a Gaussian trait's, it depends on the components' means."""
    return trait.genetic.variance / trait.phenotype.variance


def offspring_parent_regression(trait: MixtureTrait) -> np.ndarray:
    """The linear regression of an offspring's phenotype on one parent's, under random mating."""
    return trait.transmitted / (2 * trait.phenotype.variance)


def genetic_value_given(trait: MixtureTrait, y: ArrayLike) -> Mixture:
    """The distribution of a given y. Its proportions are the chances that y came from each component."""
    genetic, phenotype = trait.genetic, trait.phenotype
    slopes = genetic.variances / phenotype.variances
    means = genetic.means + slopes * (np.asarray(y)[..., None] - phenotype.means)
    return Mixture(special.softmax(phenotype.log_joint(y), axis=-1), means, genetic.variances * (1 - slopes))


def best_predictor(trait: MixtureTrait, y: ArrayLike) -> np.ndarray:
    """E(a | y), which is not linear in y."""
    return genetic_value_given(trait, y).mean


def prediction_variance(trait: MixtureTrait, y: ArrayLike) -> np.ndarray:
    """Var(a | y), which depends on y."""
    return genetic_value_given(trait, y).variance


class Selection(NamedTuple):
    """What keeping the animals above a threshold does. `weights` are the components' shares among those."""

    proportion: np.ndarray
    weights: np.ndarray
    mean: np.ndarray
    differential: np.ndarray  # S, their phenotypic superiority
    response: np.ndarray  # Δa, their genetic superiority

    @property
    def realised(self) -> np.ndarray:
        """Δa / S."""
        return self.response / self.differential


def truncation_selection(trait: MixtureTrait, threshold: ArrayLike) -> Selection:
    """Exact, since E(a | y) is linear within each component."""
    genetic, phenotype = trait.genetic, trait.phenotype
    deviations = np.sqrt(phenotype.variances)
    z = (np.asarray(threshold)[..., None] - phenotype.means) / deviations
    with np.errstate(divide="ignore"):
        log_kept = np.log(phenotype.proportions) + special.log_ndtr(-z)
    weights, intensities = special.softmax(log_kept, axis=-1), np.sqrt(2 / np.pi) / special.erfcx(z / np.sqrt(2))
    mean = (weights * (phenotype.means + intensities * deviations)).sum(axis=-1)
    merit = (weights * (genetic.means + intensities * genetic.variances / deviations)).sum(axis=-1)
    return Selection(np.exp(log_kept).sum(axis=-1), weights, mean, mean - phenotype.mean, merit - genetic.mean)


def correlation_with_gaussian(mixture: Mixture, covariances: ArrayLike, variance: ArrayLike) -> np.ndarray:
    """With a Gaussian trait of this variance, and these covariances within the components.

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
    relative = variance / centre ** (2 * power)
    return centre * (1 + (1 - power) * relative / 2), centre**2 * relative
