"""The probability of each record, with its latent value, weight and component integrated out."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.model.arrays import Data, take
from jaxgen.model.family import Family
from jaxgen.model.mixture import chosen, log_add
from jaxgen.model.unknowns import Sides, Unknowns

_SCORES = np.arange(-7, 4.6, 0.5)  # the normal scores of the weights at which they are integrated numerically

Own = tuple[Array, Array]
"""A normal part of each fitted value: its present value and its variance."""


class Given(NamedTuple):
    """One trait's records, given the fitted values and the other traits' residuals.

    A residual in units of its own SD is N(`pull`, `spread`²). `sharpness` is one over that SD, before the variance
    model and the weights. For a mixture, it and `fitted` leave out what the components add.
    """

    family: Family
    response: Float[Array, " row"]
    fitted: Float[Array, " row"]
    sides: Sides
    sharpness: Float[Array, " row"]
    pull: Float[Array, " row"] | None
    spread: Float[Array, " row"] | None

    def on(self, rows: Int[Data, " some"]) -> Self:
        return type(self)(self.family.on(rows), *jax.tree.map(lambda x: take(x, rows), self[1:]))

    def _adding(self, offset: Array, log_ratio: Array) -> Self:
        return self._replace(fitted=self.fitted + offset, sharpness=self.sharpness * jnp.exp(-0.5 * log_ratio))

    def in_component(self, unknowns: Unknowns) -> Self:
        """With each record in the component that it now has."""
        if (mixture := self.family.mixture) is None or unknowns.component is None:
            return self
        additions = mixture.offsets(unknowns.shape, self.sides), mixture.log_ratios(unknowns.shape)
        return self._adding(*(chosen(unknowns.component, values) for values in additions))

    def by_component(self, unknowns: Unknowns, log_probability: Callable[[Given], Array]) -> list[Array]:
        """The log of each record's joint probability with each component."""
        if (mixture := self.family.mixture) is None:
            return [log_probability(self)]
        shape = unknowns.shape
        each = map(self._adding, mixture.offsets(shape, self.sides), mixture.log_ratios(shape))
        return [
            share + log_probability(own) for share, own in zip(mixture.log_shares(shape, self.sides), each, strict=True)
        ]

    def moments(self, unknowns: Unknowns, inflation: Array | None) -> tuple[Array, Array]:
        """Each latent value's mean, and one over its SD."""
        family, sharpness = self.family, self.sharpness
        if not family.has_fixed_scale:
            log_multiplier = family.log_multiplier(unknowns, self.sides) + (0 if inflation is None else inflation)
            sharpness *= jnp.exp(-0.5 * log_multiplier)
        if self.pull is None or self.spread is None:
            return self.fitted, sharpness
        return self.fitted + self.pull / sharpness, sharpness / self.spread

    def log_joint(self, unknowns: Unknowns) -> list[Array]:
        """By component. The weights are integrated out if the trait is alone, and taken as they are if not."""
        family = self.family
        law = family.tails.law(unknowns.nu) if family.tails and family.alone else None

        def log_probability(given: Given) -> Array:
            moments = given.moments(unknowns, None if law else unknowns.inflation)
            return family.log_probability(unknowns.shape, self.response, *moments, law)

        return self.by_component(unknowns, log_probability)

    def log_likelihood(self, unknowns: Unknowns) -> Float[Array, " row"]:
        """What the moves use."""
        return reduce(log_add, self.log_joint(unknowns))

    def log_predictive(self, unknowns: Unknowns, own: Own | None = None) -> Float[Array, " row"]:
        """What the criteria use: the weights are always integrated out, and so is `own`."""
        family = self.family
        if own is None and (family.tails is None or family.alone):
            return self.log_likelihood(unknowns)

        def at_weight(inflation: Array | None) -> Array:
            def log_probability(given: Given) -> Array:
                mean, sharpness = given.moments(unknowns, inflation)
                if own is not None:
                    mean, sharpness = mean - own[0], jax.lax.rsqrt(sharpness**-2 + own[1])
                return family.log_probability(unknowns.shape, self.response, mean, sharpness, None)

            return reduce(log_add, self.by_component(unknowns, log_probability))

        if family.tails is None:
            return at_weight(None)

        def add_node(total: Array, node: tuple[Array, Array]) -> tuple[Array, None]:
            return log_add(total, at_weight(node[0]) + node[1]), None

        scores = _SCORES.astype(self.fitted.dtype)
        shares = -0.5 * scores**2 - np.log(np.exp(-0.5 * scores**2).sum())
        nodes = family.tails.prior_quantile(unknowns.nu, jnp.asarray(scores)), shares
        return jax.lax.scan(add_node, jnp.full_like(self.fitted, -jnp.inf), nodes)[0]
