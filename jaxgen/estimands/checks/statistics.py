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


class Replicate(NamedTuple):
    """The real residuals and then the replicated ones, as they are and as standard normal scores."""

    residuals: Float[Array, "2 trait row"]
    scores: Float[Array, "2 trait row"]

    @classmethod
    def draw(cls, normal: NormalSource, errors: Errors, design: Design) -> Replicate:
        residuals, real = design.scaled(errors), design.deviations(errors)
        roots = residuals.by_row(residuals.patterns.roots(errors.root))
        drawn, deviation = blocks.times(roots, normal(real.shape)), jnp.sqrt((roots**2).sum(axis=1))
        scores = list(real * residuals.scale / deviation)
        for trait, (family, own) in enumerate(zip(design.families, errors.traits, strict=True)):
            if family.tails is not None and own.inflation is not None:  # the weights would hide what does not fit
                scores[trait] = family.tails.distribution(own.nu).score(scores[trait] * jnp.exp(0.5 * own.inflation))
        replicated = drawn / (residuals.scale + (residuals.scale == 0))
        return cls(jnp.stack([real, replicated]), jnp.stack([jnp.stack(scores), drawn / deviation]))


def _centred(values: Float[Array, "*sets row"], rows: Float[Array, " row"]) -> Float[Array, "*sets row"]:
    return (values - (values * rows).sum(axis=-1, keepdims=True) / rows.sum()) * rows


class Moment(eqx.Module):
    """The skewness, or the excess kurtosis, of a trait's standardised residuals."""

    trait: int = eqx.field(static=True)
    power: int = eqx.field(static=True)

    def __call__(self, replicate: Replicate, position: Position, design: Design) -> Float[Array, "2"]:
        rows = design.families[self.trait].count
        centred = _centred(replicate.scores[:, self.trait], rows)
        moment, variance = ((centred**power).sum(axis=1) / rows.sum() for power in (self.power, 2))
        return moment / variance ** (self.power / 2) - 3 * (self.power == 4)


class Regression(eqx.Module):
    """Of a trait on another's effects at one level (Varona et al. 2007): these terms' components, or the residuals."""

    cause: int = eqx.field(static=True)
    trait: int = eqx.field(static=True)
    components: tuple[tuple[int, int], ...] = eqx.field(static=True)
    unit: Float[Data, ""]

    def __call__(self, replicate: Replicate, position: Position, design: Design) -> Float[Array, "2"]:
        rows, effects = design.families[self.trait].count, replicate.residuals[:, self.cause]
        if self.components:
            effects = jnp.stack([_by_row(position, design, *own) for own in self.components]).sum(axis=0)
        residuals = replicate.residuals[:, self.trait]
        records = design.latent(position.traits)[self.trait] - residuals[0] + residuals
        centred = _centred(effects, rows * design.families[self.cause].count)
        return self.unit * (centred * records).sum(axis=-1) / (centred**2).sum(axis=-1)


def _by_row(position: Position, design: Design, at: int, component: int) -> Float[Array, " row"]:
    term = design.random[at]
    return term.grouping.read(
        term.linked(position.random[at].values)[term.links[component]][component], term.grouping.cell
    )


Check = Moment | Regression
