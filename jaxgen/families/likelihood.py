"""The probability of each record, with its latent value, weight and component integrated out."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.families.family import Family
from jaxgen.families.modifiers.mixture import chosen, log_add
from jaxgen.families.state import OtherPredictors, TraitState
from jaxgen.linalg.arrays import Data, take

_SCORES = np.arange(-7, 4.6, 0.5)  # the normal scores of the weights at which they are integrated numerically

NormalPart = tuple[Array, Array]
"""A normal part of each fitted value: its present value and its variance."""


class ConditionalLikelihood(NamedTuple):
    """One trait's records, given the fitted values and the other traits' residuals.

    A residual in units of its own SD is N(`pull`, `spread`²). `inverse_scale` is one over that SD, before the variance
    model and the weights. For a mixture, it and `fitted` leave out what the components add.
    """

    family: Family
    response: Float[Array, " row"]
    fitted: Float[Array, " row"]
    other_predictors: OtherPredictors
    inverse_scale: Float[Array, " row"]
    pull: Float[Array, " row"] | None
    spread: Float[Array, " row"] | None

    def on(self, rows: Int[Data, " some"]) -> Self:
        return type(self)(self.family.on(rows), *jax.tree.map(lambda x: take(x, rows), self[1:]))

    def _adding(self, offset: Array, log_ratio: Array) -> Self:
        return self._replace(fitted=self.fitted + offset, inverse_scale=self.inverse_scale * jnp.exp(-0.5 * log_ratio))

    def in_component(self, unknowns: TraitState) -> Self:
        """With each record in the component that it now has."""
        if (mixture := self.family.mixture) is None or unknowns.component is None:
            return self
        additions = mixture.offsets(unknowns.parameters, self.other_predictors), mixture.log_ratios(unknowns.parameters)
        return self._adding(*(chosen(unknowns.component, values) for values in additions))

    def by_component(
        self, unknowns: TraitState, log_probability: Callable[[ConditionalLikelihood], Array]
    ) -> list[Array]:
        """The log of each record's joint probability with each component."""
        if (mixture := self.family.mixture) is None:
            return [log_probability(self)]
        parameters = unknowns.parameters
        each = map(self._adding, mixture.offsets(parameters, self.other_predictors), mixture.log_ratios(parameters))
        return [
            share + log_probability(own)
            for share, own in zip(mixture.log_shares(parameters, self.other_predictors), each, strict=True)
        ]

    def moments(self, unknowns: TraitState, inflation: Array | None) -> tuple[Array, Array]:
        """Each latent value's mean, and one over its SD."""
        family, inverse_scale = self.family, self.inverse_scale
        if not family.has_fixed_scale:
            log_multiplier = family.log_multiplier(unknowns, self.other_predictors) + (
                0 if inflation is None else inflation
            )
            inverse_scale *= jnp.exp(-0.5 * log_multiplier)
        if self.pull is None or self.spread is None:
            return self.fitted, inverse_scale
        return self.fitted + self.pull / inverse_scale, inverse_scale / self.spread

    def log_joint(self, unknowns: TraitState) -> list[Array]:
        """By component. The weights are integrated out if the trait is alone, and taken as they are if not."""
        family = self.family
        distribution = family.tails.distribution(unknowns.nu) if family.tails and family.alone else None

        def log_probability(given: ConditionalLikelihood) -> Array:
            moments = given.moments(unknowns, None if distribution else unknowns.inflation)
            return family.log_probability(unknowns.parameters, self.response, *moments, distribution)

        return self.by_component(unknowns, log_probability)

    def log_likelihood(self, unknowns: TraitState) -> Float[Array, " row"]:
        """What the moves use."""
        return reduce(log_add, self.log_joint(unknowns))

    def log_predictive(self, unknowns: TraitState, own: NormalPart | None = None) -> Float[Array, " row"]:
        """What the criteria use: the weights are always integrated out, and so is `own`."""
        family = self.family
        if own is None and (family.tails is None or family.alone):
            return self.log_likelihood(unknowns)

        def at_weight(inflation: Array | None) -> Array:
            def log_probability(given: ConditionalLikelihood) -> Array:
                mean, inverse_scale = given.moments(unknowns, inflation)
                if own is not None:
                    mean, inverse_scale = mean - own[0], jax.lax.rsqrt(inverse_scale**-2 + own[1])
                return family.log_probability(unknowns.parameters, self.response, mean, inverse_scale, None)

            return reduce(log_add, self.by_component(unknowns, log_probability))

        if family.tails is None:
            return at_weight(None)

        def add_node(total: Array, node: tuple[Array, Array]) -> tuple[Array, None]:
            return log_add(total, at_weight(node[0]) + node[1]), None

        scores = _SCORES.astype(self.fitted.dtype)
        shares = -0.5 * scores**2 - np.log(np.exp(-0.5 * scores**2).sum())
        nodes = family.tails.prior_quantile(unknowns.nu, jnp.asarray(scores)), shares
        return jax.lax.scan(add_node, jnp.full_like(self.fitted, -jnp.inf), nodes)[0]
