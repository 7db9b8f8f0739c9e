"""The fixed and random parts of the linear predictor."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, gather_rows, take
from jaxgen.model.evidence import Grouping
from jaxgen.model.priors import Prior, log_root_density
from jaxgen.model.structures import Structure


class Columns(eqx.Module):
    """Dense columns of a design matrix, a block for each trait."""

    by_trait: tuple[Float[Data, "column row"], ...]

    @property
    def size(self) -> int:
        return sum(map(len, self.by_trait))

    @property
    def traits(self) -> np.ndarray:
        """Of each column."""
        return np.repeat(np.arange(len(self.by_trait)), [len(block) for block in self.by_trait])

    def fitted(self, coefficients: Float[Array, " column"]) -> Float[Array, "trait row"]:
        fitted, start = [], 0
        for block in self.by_trait:
            fitted.append(jnp.matmul(coefficients[start : start + len(block)], block, precision="highest"))
            start += len(block)
        return jnp.stack(fitted)

    def collect(self, gradient: Float[Array, "trait row"]) -> Float[Array, " column"]:
        pairs = zip(self.by_trait, gradient, strict=True)
        return jnp.concatenate([blocks.inner(block, row[None])[:, 0] for block, row in pairs])


class Factor(eqx.Module):
    """Fixed classes with many levels. Their effects lie in the fixed vector from `start`; those not free stay 0."""

    grouping: Grouping
    free: Bool[Data, "feature level"]
    start: int = eqx.field(static=True)

    @property
    def place(self) -> slice:
        return slice(self.start, self.start + self.free.size)

    def effects(self, fixed: Float[Array, " fixed"]) -> Float[Array, "feature level"]:
        return fixed[self.place].reshape(self.free.shape)


class FixedPrior(NamedTuple):
    """Independent normals on the fixed vector. Continuous traits' entries have precision 0, and so stay flat."""

    centre: Float[Data, " fixed"]
    precision: Float[Data, " fixed"]

    def log_density(self, fixed: Float[Array, " fixed"]) -> Float[Array, ""]:
        return -0.5 * (self.precision * (fixed - self.centre) ** 2).sum()

    def gradient(self, fixed: Float[Array, " fixed"]) -> Float[Array, " fixed"]:
        return self.precision * (self.centre - fixed)


class Effects(NamedTuple):
    """A random term's effects u = L z, as z ~ N(0, A ⊗ I) and the lower root L of their covariance matrix."""

    standardised: Float[Data, "component level"]
    root: Float[Data, "component component"]

    @property
    def values(self) -> Float[Array, "component level"]:
        return blocks.times(self.root, self.standardised)


class RandomTerm(eqx.Module):
    """All the effects that share a structure and a covariance matrix. Without a prior, the matrix is known.

    A cell reaches one level through each link (a calf and its dam, say), and `levels` says which, link by link.
    Component k adds to feature `features[k]` through link `links[k]`.
    """

    grouping: Grouping
    levels: tuple[Int[Data, " cell"], ...]
    links: tuple[int, ...] = eqx.field(static=True)
    features: tuple[int, ...] = eqx.field(static=True)
    structure: Structure
    prior: Prior | None

    def linked(self, standardised: Float[Array, "component level"]) -> list[Float[Array, "component cell"]]:
        """z as each link sees it."""
        return [take(standardised, level) for level in self.levels]

    def loadings(self, root: Float[Array, "component component"]) -> list[Float[Array, "feature component"]]:
        """For each link, the matrix that takes z to the features."""
        on_link = [tuple(f if k == link else -1 for k, f in zip(self.links, self.features, strict=True))
                   for link in range(len(self.levels))]  # fmt: skip
        return [gather_rows(root, features, len(self.grouping.traits)) for features in on_link]

    def cell_values(self, effects: Effects) -> Float[Array, "feature cell"]:
        first, *rest = map(blocks.times, self.loadings(effects.root), self.linked(effects.standardised))
        return sum(rest, first)

    def log_prior(self, effects: Effects) -> Float[Array, ""]:
        log_density = -0.5 * (self.structure.whiten(effects.standardised) ** 2).sum()
        return log_density if self.prior is None else log_density + log_root_density(self.prior, effects.root)
