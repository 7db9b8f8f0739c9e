"""Posterior predictive checks: a statistic of the real records, beside the same of records replicated at one draw."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data
from jaxgen.model.joint import Design
from jaxgen.model.position import Errors, Position
from jaxgen.relationships.completion import NormalSource

_OF_A_NORMAL = {3: 0, 4: 3}  # its standardised moments, by power


class Replicate(NamedTuple):
    """The real residuals and then the replicated ones, as they are and as standard normal scores."""

    residuals: Float[Array, "2 trait row"]
    scores: Float[Array, "2 trait row"]

    @classmethod
    def draw(cls, normal: NormalSource, errors: Errors, design: Design) -> Replicate:
        distribution = design.scaled(errors)
        inverse_scale = distribution.scale  # 0 for a missing record
        real = design.deviations(errors)
        roots = distribution.by_row(distribution.patterns.roots(errors.root))
        drawn = blocks.times(roots, normal(real.shape))
        sd = jnp.sqrt((roots**2).sum(axis=1))

        real_scores = list(real * inverse_scale / sd)
        for trait, (family, state) in enumerate(zip(design.families, errors.traits, strict=True)):
            if family.tails is not None and state.inflation is not None:
                # The records' weights would hide what does not fit, so the scores are those of the heavy tails.
                error_distribution = family.tails.distribution(state.nu)
                unweighted = real_scores[trait] * jnp.exp(0.5 * state.inflation)
                real_scores[trait] = error_distribution.score(unweighted)

        is_missing = inverse_scale == 0
        replicated = drawn / (inverse_scale + is_missing)
        return cls(jnp.stack([real, replicated]), jnp.stack([jnp.stack(real_scores), drawn / sd]))


class Moment(eqx.Module):
    """The skewness (`power` 3) or the excess kurtosis (4) of a trait's standardised residuals."""

    trait: int = eqx.field(static=True)
    power: int = eqx.field(static=True)

    def __call__(self, replicate: Replicate, position: Position, design: Design) -> Float[Array, "2"]:
        count = design.families[self.trait].count
        centred = _centred(replicate.scores[:, self.trait], count)
        moment = (count * centred**self.power).sum(axis=1) / count.sum()
        variance = (count * centred**2).sum(axis=1) / count.sum()
        return moment / variance ** (self.power / 2) - _OF_A_NORMAL[self.power]


class Regression(eqx.Module):
    """The regression of a trait's records on one random effect of a `cause` (Varona et al. 2007).

    That effect is the sum of the `components`, each given as the indices of a term and of a component in it. With none,
    it is the cause's residual. `unit` carries the slope to the user's units.
    """

    cause: int = eqx.field(static=True)
    trait: int = eqx.field(static=True)
    components: tuple[tuple[int, int], ...] = eqx.field(static=True)
    unit: Float[Data, ""]

    def __call__(self, replicate: Replicate, position: Position, design: Design) -> Float[Array, "2"]:
        regressor = replicate.residuals[:, self.cause]
        if self.components:
            effects = [_effects_by_row(position, design, term, component) for term, component in self.components]
            regressor = jnp.stack(effects).sum(axis=0)

        residuals = replicate.residuals[:, self.trait]
        fitted = design.latent(position.traits)[self.trait] - residuals[0]
        records = fitted + residuals
        with_both_traits = jnp.minimum(design.families[self.trait].count, design.families[self.cause].count)
        centred = _centred(regressor, with_both_traits)
        weighted = with_both_traits * centred
        return self.unit * (weighted * records).sum(axis=-1) / (weighted * centred).sum(axis=-1)


Check = Moment | Regression


def _centred(values: Float[Array, "*sets row"], count: Float[Array, " row"]) -> Float[Array, "*sets row"]:
    """Deviations from the mean of the records, of which each row holds `count`."""
    mean = (values * count).sum(axis=-1, keepdims=True) / count.sum()
    return values - mean


def _effects_by_row(position: Position, design: Design, term_index: int, component: int) -> Float[Array, " row"]:
    term = design.random[term_index]
    by_link = term.linked(position.random[term_index].values)
    by_cell = by_link[term.links[component]][component]
    return term.grouping.read(by_cell, term.grouping.cell)
