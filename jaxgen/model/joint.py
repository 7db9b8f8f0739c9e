"""The whole model: its data, its unknowns and their joint density."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.model.arrays import Data
from jaxgen.model.priors import log_root_density
from jaxgen.model.residuals import Residuals
from jaxgen.model.terms import Columns, Effects, Factor, RandomTerm


class Position(NamedTuple):
    """Every unknown, with each trait in units of its standard deviation."""

    fixed: Float[Data, " fixed"]
    random: tuple[Effects, ...]
    residual_root: Float[Data, "trait trait"]

    def with_effects(self, term: int, effects: Effects) -> Position:
        return self._replace(random=(*self.random[:term], effects, *self.random[term + 1 :]))


class Design(eqx.Module):
    """The records and every term. The fixed vector starts with the coefficients of `columns`."""

    response: Float[Data, "trait row"]
    columns: Columns
    factors: tuple[Factor, ...]
    random: tuple[RandomTerm, ...]
    residuals: Residuals

    def residual(self, position: Position) -> Float[Array, "trait row"]:
        traits = len(self.response)
        residual = self.response - self.columns.fitted(position.fixed)
        for factor in self.factors:
            residual -= factor.grouping.spread(factor.effects(position.fixed), traits)
        for term, effects in zip(self.random, position.random, strict=True):
            residual -= term.grouping.spread(term.cell_values(effects), traits)
        return residual

    def log_density(self, position: Position) -> Float[Array, ""]:
        """The joint log density, up to a constant, of the position's entries. Roots count on and below the diagonal."""
        random = tuple(Effects(effects.standardised, jnp.tril(effects.root)) for effects in position.random)
        root, residuals = jnp.tril(position.residual_root), self.residuals
        total = residuals.log_likelihood(root, residuals.scatter(self.residual(position._replace(random=random))))
        total += sum(term.log_prior(effects) for term, effects in zip(self.random, random, strict=True))
        return total if residuals.prior is None else total + log_root_density(residuals.prior, root)
