"""Dispersed starting points."""

import numpy as np
from scipy import special

from jaxgen.design.problem import Problem
from jaxgen.model.family import Unknowns
from jaxgen.model.joint import Position
from jaxgen.model.structures import Inheritance, Structure
from jaxgen.model.terms import Effects

_SPREAD = 3  # a variance, ν or α starts within this factor, either way, of a central guess
_LIABILITY_SHARE = 0.1


def dispersed_start(problem: Problem, rng: np.random.Generator) -> Position:
    """Variances at random shares of what the fixed effects leave, and random effects drawn from them."""
    matrices, design, ordinal = problem.parameters.matrices, problem.design, list(problem.records.categories)
    traits = [np.array([component.trait for component in matrix.components]) for matrix in matrices]
    share = np.mean(design.response**2, axis=1, where=problem.records.observed) / np.bincount(np.concatenate(traits))
    share[ordinal] = _LIABILITY_SHARE
    variances = [share[own] * _SPREAD ** rng.uniform(-1, 1, len(own)) for own in traits]
    variances[-1][ordinal] = 1
    pairs = zip(matrices, variances, strict=True)
    *roots, residual_root = (np.diag(own**0.5) if m.known_root is None else m.known_root for m, own in pairs)
    random = [
        Effects(_from_prior(t.structure, len(root), rng), root) for t, root in zip(design.random, roots, strict=True)
    ]
    fixed = np.zeros(problem.fixed.size) if design.fixed_prior is None else design.fixed_prior.centre
    return Position(fixed, tuple(random), residual_root, tuple(_unknowns(t, problem, rng) for t in range(len(share))))


def _from_prior(structure: Structure, components: int, rng: np.random.Generator) -> np.ndarray:
    z = rng.standard_normal((components, structure.size))
    if not isinstance(structure, Inheritance):
        return z
    own, transmission = (z * structure.deviation).T, structure.transmission()
    z = own
    while not np.array_equal(z, z := own + transmission @ z):  # a generation at a time
        pass
    return z.T


def _unknowns(trait: int, problem: Problem, rng: np.random.Generator) -> Unknowns:
    labelled, records = problem.families[trait], problem.records
    family, shape, latent = labelled.family, labelled.blank, None
    if family.is_ordinal:
        counts = np.bincount(records.response[trait].astype(int), family.count)
        cuts = special.ndtri(np.cumsum(counts)[:-1] / counts.sum())
        shape = shape._replace(thresholds=(cuts[1:] - cuts[0]) * rng.uniform(0.95, 1.2))
    if family.estimates_nu:
        shape = shape._replace(log_nu=shape.log_nu + np.log(_SPREAD) * rng.uniform(-1, 1))
    if family.scalings:
        shape = shape._replace(log_excess=np.log(6 * _SPREAD ** rng.uniform(-1, 1, len(family.scalings))))
    if (intervals := family.intervals) is not None:
        lower = intervals.lower + shape.thresholds @ intervals.lower_threshold
        upper = intervals.upper + shape.thresholds @ intervals.upper_threshold
        latent = np.clip(problem.design.response[trait], lower, upper)
    pairs = zip(labelled.scalings.values(), shape.log_excess, strict=True)
    scalings = tuple(rng.normal(0, np.exp(-log_excess / 2), len(levels)) for levels, log_excess in pairs)
    inflation = None
    if family.tails:
        inflation = rng.exponential(np.exp(-shape.log_nu[0]), len(records))
    return Unknowns(shape, scalings, latent, inflation)
