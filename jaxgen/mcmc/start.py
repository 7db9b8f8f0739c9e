"""Dispersed starting points for the chains."""

import numpy as np

from jaxgen.design.covariances.components import Component
from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.design.covariances.structured import root_of
from jaxgen.design.families import LabelledFamily
from jaxgen.design.random import LabelledTerm
from jaxgen.families.state import PseudoRecords, TraitState
from jaxgen.mcmc.mixtures.clusters import Clusters
from jaxgen.mcmc.mixtures.modes import find_modes, has_variance_ratios, with_first_mean
from jaxgen.mcmc.mixtures.posterior import MixtureMode
from jaxgen.mcmc.mixtures.visits import starting_mode
from jaxgen.mcmc.schedule import superchain_count
from jaxgen.model.covariances.priors import StructuredPrior
from jaxgen.model.position import Position
from jaxgen.model.terms import Effects
from jaxgen.parameters.declaration import Declaration
from jaxgen.parameters.interface import Jitter
from jaxgen.parameters.values import ParameterValues
from jaxgen.problem.problem import Problem
from jaxgen.spec.trait import LIABILITY_PARTS

_VARIANCE_SPREAD = 3  # a variance starts within this factor, either way, of a central guess
_LATENT_VARIANCE = 0.1  # the guess for a term on a liability or another latent value
_LOGVAR_VARIANCE = 0.05  # the guess for a term on the log of the residual variance
_CUT_SPREAD = 0.15  # a mixture's cuts start within this of a mode's
_SHIFT_SPREAD = 0.1  # and its shifts within this fraction of the mode's
_RIVAL_LOG_ODDS = np.log(20)  # a mode rivals the greatest if the log odds against it are below this


class Starts:
    """Starting points with variances at random shares of what the fixed effects leave, and effects drawn from them.

    `modes` holds the modes of each mixture trait, from the most probable. The superchains start in them in turn. In a
    run of few chains, each chain is a superchain.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        superchains = superchain_count(problem.model.mcmc.chains)
        self.modes = {
            trait_index: _worth_visiting(find_modes(problem, trait_index), superchains)
            for trait_index, trait in enumerate(problem.model.trait)
            if trait.mixture_size > 1
        }
        self._unexplained_variances = np.mean(problem.design.response**2, axis=1, where=problem.records.observed)
        self._variance_counts = _count_variances_on_means(problem.parameters.matrices)

    def draw(self, rng: np.random.Generator, superchain: int = 0) -> Position:
        """A random start for a chain of this superchain."""
        problem = self._problem
        position = self.central(lambda count: rng.uniform(-1, 1, count), superchain)
        random = tuple(
            Effects(_starting_effects(rng, term), effects.root)
            for term, effects in zip(problem.terms, position.random, strict=True)
        )
        modes = self._starting_modes(superchain)
        traits = []
        for trait, family in enumerate(problem.families):
            parameters = position.traits[trait].parameters
            traits.append(_draw_trait_state(rng, family, parameters, problem.design.response[trait], modes.get(trait)))
        return position._replace(random=random, traits=tuple(traits))

    def central(self, jitter: Jitter = np.zeros, superchain: int = 0) -> Position:
        """A start with random effects of 0 and no latent values. Without a `jitter`, it is at the central guesses."""
        problem = self._problem
        modes = self._starting_modes(superchain)

        fixed = problem.fixed.typical
        for trait, mode in modes.items():
            fixed = with_first_mean(fixed, problem.fixed.constant(trait), mode)

        *term_matrices, residual_matrix = problem.parameters.matrices
        term_variances = self._variance_guesses(modes, is_residual=False)
        random = []
        for term, matrix in zip(problem.design.random, term_matrices, strict=True):
            root = _starting_root(matrix, term_variances, jitter)
            random.append(Effects(np.zeros((len(root), term.precision.size)), root))
        residual_root = _starting_root(residual_matrix, self._variance_guesses(modes, is_residual=True), jitter)

        traits = []
        for trait, family in enumerate(problem.families):
            parameters = _starting_parameters(family.parameters, modes.get(trait), jitter)
            traits.append(TraitState(parameters, scalings=(), latent=None, inflation=None))

        term_parameters = {
            term_index: term.parameters.nearest_allowed(term.parameters.start(jitter))
            for term_index, term in enumerate(problem.terms)
            if term.estimates_parameters
        }
        return Position(fixed, tuple(random), residual_root, tuple(traits), term_parameters)

    def _starting_modes(self, superchain: int) -> dict[int, Clusters]:
        """The mode in which this superchain starts, for each mixture trait."""
        return {trait: modes[starting_mode(len(modes), superchain)].clusters for trait, modes in self.modes.items()}

    def _variance_guesses(self, modes: dict[int, Clusters], is_residual: bool) -> np.ndarray:
        """For each trait, the central guess at the variance of its residual, or of a random term on its mean."""
        totals = self._unexplained_variances.copy()
        for trait, mode in modes.items():
            if is_residual and has_variance_ratios(self._problem.families[trait]):
                totals[trait] = mode.variances[0]  # the other components' are multiples of the first's
            else:
                totals[trait] = mode.variances.min()  # so that the effects blur no component
        guesses = totals / self._variance_counts
        guesses[list(self._problem.records.latent_outcomes)] = _LATENT_VARIANCE
        return guesses


def _starting_effects(rng: np.random.Generator, term: LabelledTerm) -> np.ndarray:
    """Draws from the prior, but 0 for the effects in a single component of a mixture.

    Drawn apart, those would put some cows' healthy mean above their infected one. A cow with both kinds of record can
    then keep their labels swapped for thousands of cycles, and one such cow is enough to inflate a variance.
    """
    components = term.matrix.components
    effects = term.relationship.starting_effects(rng, len(components))
    effects[[component.is_in_mixture_component for component in components]] = 0
    return effects


def _worth_visiting(modes: list[MixtureMode], superchains: int) -> list[MixtureMode]:
    """A mode for each superchain, and any others that rival the greatest."""
    least_log_mass = modes[0].log_mass - _RIVAL_LOG_ODDS
    return [mode for rank, mode in enumerate(modes) if rank < superchains or mode.log_mass > least_log_mass]


def _count_variances_on_means(matrices: list[CovarianceMatrix]) -> np.ndarray:
    """For each trait, how many variances add up to that of a record. In a mixture, it is one of the first component."""
    components = [component for matrix in matrices for component in matrix.components]
    return np.bincount([component.trait for component in components if component.part in ("", "1")])


def _starting_root(matrix: CovarianceMatrix, variances_by_trait: np.ndarray, jitter: Jitter) -> np.ndarray:
    """The Cholesky factor of a covariance matrix whose variances lie about their central guesses."""
    if matrix.known_root is not None:
        return matrix.known_root
    guesses = np.array([_central_variance(component, variances_by_trait) for component in matrix.components])
    deviations = np.sqrt(guesses * _VARIANCE_SPREAD ** jitter(len(guesses)))
    if isinstance(matrix.prior, StructuredPrior):
        return _structured_root(matrix.prior, deviations)
    return np.diag(deviations)


def _central_variance(component: Component, variances_by_trait: np.ndarray) -> float:
    if component.is_on_mean:
        return variances_by_trait[component.trait]
    return _LATENT_VARIANCE if component.part in LIABILITY_PARTS else _LOGVAR_VARIANCE


def _structured_root(prior: StructuredPrior, deviations: np.ndarray) -> np.ndarray:
    """The root of a matrix of the prior's form, with these SDs where it is free to have them.

    A stated prior may rule a guess out, and so may a known λ. The valid point that the form holds then stands in.
    """
    form = prior.form
    unstated_sds = [index for index in form.free if index < len(deviations) and index not in prior.stated]
    coordinates = form.values.copy()
    coordinates[unstated_sds] = np.log(deviations[unstated_sds])
    root = root_of(form, coordinates)
    if root is None:
        root = root_of(form, form.values)
    assert root is not None
    return root


def _starting_parameters(declaration: Declaration, mode: Clusters | None, jitter: Jitter) -> ParameterValues:
    """A trait's family parameters. Those of a mixture lie about its `mode`."""
    values = declaration.start(jitter)
    if mode is not None:
        values = values.replace(
            cuts=mode.cuts + _CUT_SPREAD * jitter(1),
            shifts=mode.shifts * (1 + _SHIFT_SPREAD * jitter(1)),
            log_ratios=mode.log_ratios[: len(values.log_ratios)],
        )
    return declaration.nearest_allowed(values)


def _draw_trait_state(
    rng: np.random.Generator,
    labelled: LabelledFamily,
    parameters: ParameterValues,
    response: np.ndarray,
    mode: Clusters | None,
) -> TraitState:
    """A trait's starting state. Latent values and components need only be possible, since a cycle first draws them."""
    family = labelled.arrays
    latent = family.observation.starting_values(parameters, response) if family.observation else None
    scalings = tuple(
        rng.normal(0, np.exp(-log_excess / 2), len(levels))
        for levels, log_excess in zip(labelled.scalings.values(), parameters.log_excess, strict=True)
    )
    inflation = rng.exponential(np.exp(-parameters.log_nu[0]), len(response)) if family.tails else None
    pseudo_records = PseudoRecords(*np.zeros((2, len(response)))) if family.pooled else None
    if mode is not None:
        component = mode.likeliest_components(response)
    elif family.zeros is not None:
        component = np.asarray(family.zeros.is_zero, int)
    else:
        return TraitState(parameters, scalings, latent, inflation, pseudo_records=pseudo_records)

    liability = None
    if labelled.trait.membership_part in dict(family.other_predictors):
        possible_liabilities = np.append(parameters.cuts, parameters.cuts[-1] + 1)  # one for each component
        liability = possible_liabilities[component]
    return TraitState(parameters, scalings, latent, inflation, component.astype(float), liability, pseudo_records)
