"""Dispersed starting points."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import special

from jaxgen.design.covariances import Matrix
from jaxgen.design.problem import Problem
from jaxgen.design.structured import root_of
from jaxgen.model.position import Position
from jaxgen.model.priors import Structured
from jaxgen.model.structures import Inheritance, Structure
from jaxgen.model.terms import Effects
from jaxgen.model.unknowns import Shape, Unknowns
from jaxgen.sampler.clusters import Clusters
from jaxgen.spec.trait import MAX_POWER, MEMBERSHIP

_SPREAD = 3  # a variance, ν or α starts within this factor, either way, of a central guess
_LIABILITY_SHARE, _LOGVAR_VARIANCE = 0.1, 0.05

Jitter = Callable[[int], np.ndarray]
"""So many numbers between −1 and 1."""


class Starts:
    """Variances at random shares of what the fixed effects leave, and random effects drawn from them."""

    def __init__(self, problem: Problem) -> None:
        self._problem, response, observed = problem, problem.design.response, problem.records.observed
        mixed = {at: trait.mixed for at, trait in enumerate(problem.model.trait) if trait.mixed > 1}
        self._clusters = {at: Clusters.find(response[at, observed[at]], count) for at, count in mixed.items()}
        left = np.mean(response**2, axis=1, where=observed)
        left[list(mixed)] = [clusters.variance for clusters in self._clusters.values()]
        sharing = [c.trait for m in problem.parameters.matrices for c in m.components if c.part in ("", "1")]
        self._shares = left / np.bincount(sharing)
        self._shares[list(problem.records.hidden)] = _LIABILITY_SHARE

    def draw(self, rng: np.random.Generator) -> Position:
        fixed, random, residual_root, traits = self.central(lambda count: rng.uniform(-1, 1, count))
        terms = zip(self._problem.design.random, self._waves, random, strict=True)
        random = tuple(
            Effects(_from_prior(term.structure, waves, len(root), rng), root) for term, waves, (_, root) in terms
        )
        return Position(
            fixed, random, residual_root, tuple(self._unknowns(t, own.shape, rng) for t, own in enumerate(traits))
        )

    @cached_property
    def _waves(self) -> list[list[np.ndarray]]:
        """For each term, the order in which its levels inherit."""
        structures = (term.structure for term in self._problem.design.random)
        return [structure.waves() if isinstance(structure, Inheritance) else [] for structure in structures]

    def central(self, jitter: Jitter = np.zeros) -> Position:
        """Without effects or latent values."""
        problem, design = self._problem, self._problem.design
        *roots, residual_root = (self._root(matrix, jitter) for matrix in problem.parameters.matrices)
        random = (
            Effects(np.zeros((len(root), t.structure.size)), root) for t, root in zip(design.random, roots, strict=True)
        )
        fixed = np.zeros(problem.fixed.size) if design.fixed_prior is None else design.fixed_prior.centre
        for trait, clusters in self._clusters.items():
            fixed = fixed + clusters.means[0] * (0 if (ones := problem.fixed.constant(trait)) is None else ones)
        traits = tuple(Unknowns(self._shape(t, jitter), (), None, None) for t in range(len(self._shares)))
        return Position(fixed, tuple(random), residual_root, traits)

    def _root(self, matrix: Matrix, jitter: Jitter) -> np.ndarray:
        if matrix.known_root is not None:
            return matrix.known_root
        guesses = {MEMBERSHIP: _LIABILITY_SHARE}
        central = [
            self._shares[c.trait] if c.is_on_mean else guesses.get(c.part, _LOGVAR_VARIANCE) for c in matrix.components
        ]
        deviations = np.sqrt(central * _SPREAD ** jitter(len(central)))
        if not isinstance(prior := matrix.prior, Structured):
            return np.diag(deviations)
        # A stated prior may rule a guess out, and so may a known λ.
        loose = [k for k in prior.form.free if k < len(central) and k not in prior.stated]
        coordinates = prior.form.values.copy()
        coordinates[loose] = np.log(deviations[loose])
        roots = (root_of(prior.form, own) for own in (coordinates, prior.form.values))
        return next(root for root in roots if root is not None)

    def _shape(self, trait: int, jitter: Jitter) -> Shape:
        labelled, records = self._problem.families[trait], self._problem.records
        family, shape = labelled.family, labelled.blank
        if family.is_ordinal:
            counts = np.bincount(records.response[trait].astype(int), family.count)
            cuts = special.ndtri(np.cumsum(counts)[:-1] / counts.sum())
            shape = shape._replace(thresholds=(cuts[1:] - cuts[0]) * (1.08 + 0.12 * jitter(1)))
        if family.estimates_nu:
            shape = shape._replace(log_nu=shape.log_nu + np.log(_SPREAD) * jitter(1))
        if family.scalings:
            shape = shape._replace(log_excess=np.log(6 * _SPREAD ** jitter(len(family.scalings))))
        if family.boxcox:
            shape = shape._replace(power=np.clip(shape.power + 0.2 * jitter(1), 0.01 - MAX_POWER, MAX_POWER - 0.01))
        if clusters := self._clusters.get(trait):
            cuts = special.ndtri(np.cumsum(clusters.shares)[:-1]) + 0.15 * jitter(1)
            shape = shape._replace(shifts=(clusters.means[1:] - clusters.means[0]) * (1 + 0.1 * jitter(1)), cuts=cuts)
        return labelled.beliefs.met(shape)

    def _unknowns(self, trait: int, shape: Shape, rng: np.random.Generator) -> Unknowns:
        """Latent values and components need only be possible, since a cycle first draws them afresh."""
        labelled, response = self._problem.families[trait], self._problem.design.response[trait]
        family = labelled.family
        latent = family.observation.possible(shape, response) if family.observation else None
        pairs = zip(labelled.scalings.values(), shape.log_excess, strict=True)
        scalings = tuple(rng.normal(0, np.exp(-log_excess / 2), len(levels)) for levels, log_excess in pairs)
        inflation = rng.exponential(np.exp(-shape.log_nu[0]), len(response)) if family.tails else None
        if (clusters := self._clusters.get(trait)) is None:
            return Unknowns(shape, scalings, latent, inflation)
        component = np.searchsorted((clusters.means[1:] + clusters.means[:-1]) / 2, response)
        liability = np.append(shape.cuts, shape.cuts[-1] + 1)[component] if MEMBERSHIP in dict(family.sides) else None
        return Unknowns(shape, scalings, latent, inflation, 1.0 * component, liability)


def _from_prior(structure: Structure, waves: list[np.ndarray], components: int, rng: np.random.Generator) -> np.ndarray:
    """A user's matrix gets effects of about the right size."""
    z = rng.standard_normal((components, structure.size))
    if isinstance(structure, Inheritance):
        z *= structure.deviation
        return structure.passed_down(z, waves)
    return z / np.sqrt(structure.diagonal())
