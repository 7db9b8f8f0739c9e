"""The draw of effects whose levels are related by any sparse A⁻¹."""

from __future__ import annotations

from typing import Self

import numpy as np

from jaxgen.distributions.noise import Noise
from jaxgen.model.terms import Effects, RandomTerm
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.terms.steps import Step
from jaxgen.moves.tiles.gauss_seidel import GaussSeidel
from jaxgen.moves.tiles.tiling import Tiling


class GibbsByTile(Step[WorkingLikelihood]):
    """Single-site Gibbs sampling of related levels (Sorensen and Gianola 2002), a tile of levels at a time.

    The change in level i's z is overrelaxed (Adler 1981) under its full conditional, where aⁱʲ are the entries of A⁻¹:

        Δᵢ ~ N(C⁻¹(L′gᵢ − Σⱼ aⁱʲzⱼ), C⁻¹),    C = L′DᵢL + aⁱⁱI
    """

    sweep: GaussSeidel

    @classmethod
    def plan(cls, term: RandomTerm, left_out: np.ndarray | None = None) -> Self:
        """Any levels that are `left_out` keep their values."""
        return cls(GaussSeidel.plan(Tiling.of_all_levels(term), term.grouping.size, left_out))

    def __call__(self, noise: Noise, term: RandomTerm, effects: Effects, likelihood: WorkingLikelihood) -> Effects:
        z, root = effects
        return Effects(self.sweep.draw(noise, z, likelihood, term.loadings(root)), root)
