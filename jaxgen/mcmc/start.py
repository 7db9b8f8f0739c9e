"""Dispersed starting points."""

import numpy as np

from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.design.covariances.structured import root_of
from jaxgen.families.modifiers.mixture_parameters import ComponentRatios
from jaxgen.families.state import PseudoRecords, TraitState
from jaxgen.mcmc.mixtures.modes import MixtureMode, find_modes
from jaxgen.mcmc.mixtures.visits import starting_mode
from jaxgen.mcmc.schedule import superchain_count
from jaxgen.model.covariances.priors import Structured
from jaxgen.model.position import Position
from jaxgen.model.terms import Effects
from jaxgen.parameters.interface import Jitter
from jaxgen.parameters.values import ParameterValues
from jaxgen.problem.problem import Problem
from jaxgen.spec.trait import MEMBERSHIP

_SPREAD = 3  # a variance starts within this factor, either way, of a central guess
_LIABILITY_SHARE, _LOGVAR_VARIANCE = 0.1, 0.05
_CLEARLY_LESS = np.log(20)  # probable than the greatest mode


class Starts:
    """Variances at random shares of what the fixed effects leave, and random effects drawn from them.

    Each chain or superchain is a `superchain`, and these take the modes of a mixture in turn.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.modes = {
            at: _worth_visiting(find_modes(problem, at), superchain_count(problem.model.mcmc.chains))
            for at, trait in enumerate(problem.model.trait)
            if trait.mixed > 1
        }
        self._left = np.mean(problem.design.response**2, axis=1, where=problem.records.observed)
        sharing = [c.trait for m in problem.parameters.matrices for c in m.components if c.part in ("", "1")]
        self._sharers = np.bincount(sharing)

    def _modes_of(self, superchain: int) -> dict[int, MixtureMode]:
        return {trait: modes[starting_mode(len(modes), superchain)] for trait, modes in self.modes.items()}

    def draw(self, rng: np.random.Generator, superchain: int = 0) -> Position:
        fixed, random, residual_root, traits, term_parameters = self.central(
            lambda count: rng.uniform(-1, 1, count), superchain
        )
        random = tuple(
            Effects(term.relationship.starting_effects(rng, len(root)), root)
            for term, (_, root) in zip(self._problem.terms, random, strict=True)
        )
        modes = self._modes_of(superchain)
        traits = tuple(self._unknowns(t, unknowns.parameters, modes.get(t), rng) for t, unknowns in enumerate(traits))
        return Position(fixed, random, residual_root, traits, term_parameters)

    def central(self, jitter: Jitter = np.zeros, superchain: int = 0) -> Position:
        """Without effects or latent values."""
        problem, design = self._problem, self._problem.design
        modes = self._modes_of(superchain)
        *roots, residual_root = (self._root(matrix, modes, jitter) for matrix in problem.parameters.matrices)
        random = (
            Effects(np.zeros((len(root), t.precision.size)), root) for t, root in zip(design.random, roots, strict=True)
        )
        fixed = problem.fixed.typical
        for trait, mode in modes.items():
            fixed = fixed + mode.clusters.means[0] * (0 if (ones := problem.fixed.constant(trait)) is None else ones)
        traits = tuple(TraitState(self._shape(t, modes.get(t), jitter), (), None, None) for t in range(len(self._left)))
        term_parameters = {
            index: term.parameters.nearest_allowed(term.parameters.start(jitter))
            for index, term in enumerate(problem.terms)
            if term.estimates_parameters
        }
        return Position(fixed, tuple(random), residual_root, traits, term_parameters)

    def _shares(self, matrix: CovarianceMatrix, modes: dict[int, MixtureMode]) -> np.ndarray:
        """By trait, the variance of each term on its mean."""
        left = self._left.copy()
        is_residual = matrix is self._problem.parameters.matrices[-1]
        for trait, mode in modes.items():
            # The other components' residual variances are multiples of the first's. Effects must not blur any of them.
            has_ratios = self._problem.families[trait].parameters.count(ComponentRatios.key) > 0
            left[trait] = mode.clusters.variances[0] if is_residual and has_ratios else mode.clusters.variances.min()
        shares = left / self._sharers
        shares[list(self._problem.records.hidden)] = _LIABILITY_SHARE
        return shares

    def _root(self, matrix: CovarianceMatrix, modes: dict[int, MixtureMode], jitter: Jitter) -> np.ndarray:
        if matrix.known_root is not None:
            return matrix.known_root
        shares = self._shares(matrix, modes)
        guesses = {MEMBERSHIP: _LIABILITY_SHARE}
        central = [
            shares[c.trait] if c.is_on_mean else guesses.get(c.part, _LOGVAR_VARIANCE) for c in matrix.components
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

    def _shape(self, trait: int, mode: MixtureMode | None, jitter: Jitter) -> ParameterValues:
        declaration = self._problem.families[trait].parameters
        values = declaration.start(jitter)
        if mode:
            values = values.replace(
                cuts=mode.clusters.cuts + 0.15 * jitter(1),
                shifts=mode.clusters.shifts * (1 + 0.1 * jitter(1)),
                log_ratios=mode.clusters.log_ratios[: len(values.log_ratios)],
            )
        return declaration.nearest_allowed(values)

    def _unknowns(
        self, trait: int, shape: ParameterValues, mode: MixtureMode | None, rng: np.random.Generator
    ) -> TraitState:
        """Latent values and components need only be possible, since a cycle first draws them afresh."""
        labelled, response = self._problem.families[trait], self._problem.design.response[trait]
        family = labelled.arrays
        latent = family.observation.possible(shape, response) if family.observation else None
        pairs = zip(labelled.scalings.values(), shape.log_excess, strict=True)
        scalings = tuple(rng.normal(0, np.exp(-log_excess / 2), len(levels)) for levels, log_excess in pairs)
        inflation = rng.exponential(np.exp(-shape.log_nu[0]), len(response)) if family.tails else None
        if mode is None:
            pseudo_records = PseudoRecords(*np.zeros((2, len(response)))) if family.pooled else None
            return TraitState(shape, scalings, latent, inflation, pseudo_records=pseudo_records)
        shares, means, variances = (field[:, None] for field in mode.clusters)
        component = (np.log(shares**2 / variances) - (response - means) ** 2 / variances).argmax(axis=0)
        liability = (
            np.append(shape.cuts, shape.cuts[-1] + 1)[component]
            if MEMBERSHIP in dict(family.other_predictors)
            else None
        )
        return TraitState(shape, scalings, latent, inflation, 1.0 * component, liability)


def _worth_visiting(modes: list[MixtureMode], superchain_count: int) -> list[MixtureMode]:
    """One for each superchain, and any others that rival the greatest."""
    return [
        mode
        for at, mode in enumerate(modes)
        if at < superchain_count or mode.log_mass > modes[0].log_mass - _CLEARLY_LESS
    ]
