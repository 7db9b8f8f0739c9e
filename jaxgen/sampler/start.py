"""Dispersed starting points."""

import numpy as np

from jaxgen.design.problem import Problem
from jaxgen.model.joint import Position
from jaxgen.model.structures import Inheritance, Structure
from jaxgen.model.terms import Effects

_SPREAD = 3  # a variance starts within this factor, either way, of an equal share


def dispersed_start(problem: Problem, rng: np.random.Generator) -> Position:
    """Variances at random shares of what the fixed effects leave, and random effects drawn from them."""
    matrices, design = problem.parameters.matrices, problem.design
    traits = [np.array([component.trait for component in matrix.components]) for matrix in matrices]
    share = np.mean(design.response**2, axis=1, where=problem.records.observed) / np.bincount(np.concatenate(traits))
    *roots, residual_root = (
        np.diag(np.sqrt(share[own] * _SPREAD ** rng.uniform(-1, 1, len(own))))
        if matrix.known_root is None
        else matrix.known_root
        for matrix, own in zip(matrices, traits, strict=True)
    )
    random = (
        Effects(_from_prior(term.structure, len(root), rng), root)
        for term, root in zip(design.random, roots, strict=True)
    )
    return Position(np.zeros(problem.fixed.size), tuple(random), residual_root)


def _from_prior(structure: Structure, components: int, rng: np.random.Generator) -> np.ndarray:
    z = rng.standard_normal((components, structure.size))
    if not isinstance(structure, Inheritance):
        return z
    own, transmission = (z * structure.deviation).T, structure.transmission()
    z = own
    while not np.array_equal(z, z := own + transmission @ z):  # a generation at a time
        pass
    return z.T
