"""The probability of each record, with its latent value and weight integrated out."""

from __future__ import annotations

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.model.arrays import Data, take
from jaxgen.model.family import Family, Unknowns

_SCORES = np.arange(-7, 4.6, 0.5)  # the normal scores of the weights at which they are integrated numerically


class Given(NamedTuple):
    """One trait's records, given the fitted values and the other traits' residuals.

    A residual in units of its own SD is N(`pull`, `spread`²). `sharpness` is one over that SD, before the variance
    model and the weights.
    """

    family: Family
    response: Float[Array, " row"]
    fitted: Float[Array, " row"]
    sharpness: Float[Array, " row"]
    pull: Float[Array, " row"] | None
    spread: Float[Array, " row"] | None

    def on(self, rows: Int[Data, " some"]) -> Self:
        return type(self)(self.family.on(rows), *jax.tree.map(lambda x: take(x, rows), self[1:]))

    def moments(self, unknowns: Unknowns, inflation: Array | None) -> tuple[Array, Array]:
        """Each latent value's mean, and one over its SD."""
        sharpness = self.sharpness
        if not self.family.has_fixed_scale:
            sharpness *= jnp.exp(
                -0.5 * (self.family.log_multiplier(unknowns) + (0 if inflation is None else inflation))
            )
        if self.pull is None or self.spread is None:
            return self.fitted, sharpness
        return self.fitted + self.pull / sharpness, sharpness / self.spread

    def log_likelihood(self, unknowns: Unknowns) -> Float[Array, " row"]:
        """What the moves use: the weights are integrated out if the trait is alone, and taken as they are if not."""
        family = self.family
        law = family.tails.law(unknowns.nu) if family.tails and family.alone else None
        moments = self.moments(unknowns, None if law else unknowns.inflation)
        return family.log_probability(unknowns.shape, self.response, *moments, law)

    def log_predictive(self, unknowns: Unknowns, own: tuple[Array, Array] | None = None) -> Float[Array, " row"]:
        """What the criteria use: the weights are always integrated out.

        So is a normal part of each fitted value, if `own` gives its present value and its variance.
        """
        family = self.family
        if own is None and (family.tails is None or family.alone):
            return self.log_likelihood(unknowns)

        def at_weight(inflation: Array | None) -> Array:
            mean, sharpness = self.moments(unknowns, inflation)
            if own is not None:
                mean, sharpness = mean - own[0], jax.lax.rsqrt(sharpness**-2 + own[1])
            return family.log_probability(unknowns.shape, self.response, mean, sharpness, None)

        if family.tails is None:
            return at_weight(None)

        def add_node(total: Array, node: tuple[Array, Array]) -> tuple[Array, None]:
            term = at_weight(node[0]) + node[1]
            return jnp.maximum(total, term) + jnp.log(1 + jnp.exp(-jnp.abs(total - term))), None

        scores = _SCORES.astype(self.fitted.dtype)
        shares = -0.5 * scores**2 - np.log(np.exp(-0.5 * scores**2).sum())
        nodes = family.tails.prior_quantile(unknowns.nu, jnp.asarray(scores)), shares
        return jax.lax.scan(add_node, jnp.full_like(self.fitted, -jnp.inf), nodes)[0]
