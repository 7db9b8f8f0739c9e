"""A trait's own unknowns, and priors on the few that describe it."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

from jaxgen.linalg.arrays import Data
from jaxgen.parameters.priors import ScalarPrior

OtherPredictors = dict[str, Array]
"""The random part of a trait's other predictors, by row: `logvar`, `membership`, and each component's number."""


class Shape(NamedTuple):
    """A trait's few parameters beyond its effects and covariances. Those that it lacks are empty."""

    thresholds: Float[Data, " threshold"]  # from the second on: the first is 0
    log_nu: Float[Data, " nu"]
    variance: Float[Data, " column"]
    log_excess: Float[Data, " scaling"]  # log(α − 1)
    power: Float[Data, " one"]  # Box and Cox's λ
    shifts: Float[Data, " component"]  # of a mixture's components, from the second on
    log_ratios: Float[Data, " component"]  # of their residual variances to the first's
    cuts: Float[Data, " cut"]  # of the liability that chooses the component
    membership: Float[Data, " column"]


class PseudoRecords(NamedTuple):
    """Made-up Gaussian records, through which a prior on pooled classes weighs each row's predictor."""

    precision: Float[Data, " row"]
    weighted_values: Float[Data, " row"]


class TraitState(NamedTuple):
    """`scalings` are log δ, and `inflation` is −log w. Components count from 0."""

    shape: Shape
    scalings: tuple[Float[Data, " level"], ...]
    latent: Float[Data, " row"] | None
    inflation: Float[Data, " row"] | None
    component: Float[Data, " row"] | None = None
    liability: Float[Data, " row"] | None = None
    pseudo_records: PseudoRecords | None = None

    @property
    def nu(self) -> Float[Array, ""]:
        return jnp.exp(self.shape.log_nu[0])


class Belief(eqx.Module):
    """The prior of a parameter that is a function of a weighted sum of one of the shape's fields."""

    field: str = eqx.field(static=True)
    weights: Float[Data, " entry"]
    prior: ScalarPrior

    def log_density(self, shape: Shape) -> Float[Array, ""]:
        """Of the sum. The normal prior of a cut is already the Jacobian of its proportion."""
        held = (self.weights * getattr(shape, self.field)).sum()
        if self.field in ("log_nu", "variance", "log_excess", "log_ratios"):
            return self.prior.log_density(jnp.exp(held) + (self.field == "log_excess")) + held
        return self.prior.log_density(ndtr(held) if self.field == "cuts" else held)
