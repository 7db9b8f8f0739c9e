"""The highest of a mixture's local maxima. EM climbs only the one that it starts on."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxgen.mcmc.chains.chains import never
from jaxgen.mcmc.mixtures.clusters import Clusters
from jaxgen.mcmc.mixtures.modes import clusters_of, describe_mode, distance, doubt, is_plain_mixture
from jaxgen.mcmc.mixtures.visits import Obstacle
from jaxgen.mcmc.start import Starts
from jaxgen.mcmc.summaries.estimates import Estimates
from jaxgen.mme.mixtures.mcem import Averaged, MonteCarloEM, values_of
from jaxgen.mme.variances.laplace import placed
from jaxgen.model.position import Dispersion, Position
from jaxgen.problem.problem import Problem
from jaxgen.runtime.cores import spans

_MOST_MAXIMA = 4
_SAME = 0.5  # the distance within which two maxima are one
_RECORDS_AT_ONCE = 4096
_CURE = "Fit more components, or choose a maximum with a [known] proportion, shift or ratio."


class _Start(NamedTuple):
    """A blind one was chosen before any random effect was known, and may lie on a plateau."""

    place: Clusters
    positions: list[Position]
    is_blind: bool


class _Maximum(NamedTuple):
    """`gain` is about what the last component adds to the log likelihood."""

    found: Averaged
    place: Clusters
    log_pseudo_likelihood: float
    gain: float


def highest_maximum(
    problem: Problem, precision: str, device: Any, show: Callable[[int], None]
) -> tuple[Averaged, Obstacle | None]:
    """With what is to be said of its rivals, if any is close.

    With random effects the likelihood cannot be computed, so the maxima are ranked by the records' log CPO. One that
    does not lead clearly is not taken as converged.
    """

    em_from = partial(MonteCarloEM, problem, precision=precision, device=device)
    starts = Starts(problem)
    trait = max(starts.modes, key=lambda trait: len(starts.modes[trait]))
    name = problem.model.trait[trait].name
    by_likelihood = sorted(enumerate(starts.modes[trait]), key=lambda item: -item[1].gain)
    waiting = [
        _Start(mode.clusters, _positions(problem, starts, superchain), is_blind=True)
        for superchain, mode in by_likelihood
    ]

    if is_plain_mixture(problem, trait):  # whose likelihood is known
        highest, *rivals = waiting
        found = em_from(highest.positions).run(show)
        if not rivals:
            return found, None
        others = "; ".join(describe_mode(problem, trait, rival.place) for rival in rivals)
        finding = f"This is the highest of {len(waiting)} maxima of the mixture of {name}. The rest are near {others}."
        advice = f"Another fits the records nearly as well. {_CURE}"
        return found, Obstacle(finding, advice if found.converged else f"Do not rely on these results. {advice}")

    maxima = _all_maxima(problem, trait, waiting, em_from, show)
    best, *lower = sorted(maxima, key=lambda maximum: -maximum.log_pseudo_likelihood)
    close = [rival for rival in lower if best.log_pseudo_likelihood - rival.log_pseudo_likelihood < doubt(best.gain)]
    if not close:
        return best.found, None
    others = "; ".join(describe_mode(problem, trait, rival.place) for rival in close)
    finding = f"The mixture of {name} has {1 + len(close)} maxima, and it cannot be told which is highest."
    advice = f"Do not rely on these results. The other maxima are near {others}. {_CURE}"
    return best.found._replace(converged=False), Obstacle(finding, advice)


def _positions(problem: Problem, starts: Starts, superchain: int) -> list[Position]:
    """For every chain, at the centre of this superchain's mode."""
    mcmc = problem.model.mcmc
    central = values_of(starts.central(superchain=superchain))
    return [
        placed(starts.draw(rng, superchain), central) for rng in np.random.default_rng(mcmc.seed).spawn(mcmc.chains)
    ]


def _all_maxima(
    problem: Problem,
    trait: int,
    waiting: list[_Start],
    em_from: Callable[..., MonteCarloEM],
    show: Callable[[int], None],
) -> list[_Maximum]:
    """From the starts that are `waiting`, and from the modes that show in the residuals at each maximum."""
    maxima: list[_Maximum] = []
    blind_places = [start.place for start in waiting]

    def is_new(place: Clusters) -> bool:
        return all(distance(problem, trait, maximum.place, place) > _SAME for maximum in maxima)

    def is_on_plateau(em: MonteCarloEM) -> bool:
        return em.survey(trait).are_all_astray

    while waiting and len(maxima) < _MOST_MAXIMA:
        start = waiting.pop(0)
        is_unclimbed = any(place is start.place for place in _unclimbed(problem, trait, blind_places, maxima))
        if not is_new(start.place) or (start.is_blind and not is_unclimbed):
            continue
        em = em_from(start.positions)
        found = em.run(show, partial(is_on_plateau, em) if start.is_blind else never)
        place = clusters_of(problem, trait, Dispersion(found.values.roots, found.values.family_parameters, np.zeros(0)))
        if not is_new(place):
            continue
        survey = em.survey(trait)
        if not (start.is_blind and survey.are_all_astray):
            maxima.append(_Maximum(found, place, _log_pseudo_likelihood(problem, found.estimates), survey.gain))
        for mode in _unclimbed(problem, trait, survey.modes, maxima):
            waiting.insert(0, _Start(mode, [survey.position_in(mode)] * len(start.positions), is_blind=False))
    return maxima


def _unclimbed(problem: Problem, trait: int, modes: list[Clusters], maxima: list[_Maximum]) -> list[Clusters]:
    """A mode of a plain mixture lies only roughly where its maximum does."""
    climbed = set()
    for maximum in maxima:
        distances = [distance(problem, trait, maximum.place, mode) for mode in modes]
        if min(distances, default=np.inf) < 2 * _SAME:
            climbed.add(np.argmin(distances))
    return [mode for at, mode in enumerate(modes) if at not in climbed]


def _log_pseudo_likelihood(problem: Problem, estimates: Estimates) -> float:
    """The sum of the records' log CPO."""
    counts = (problem.records.observed * problem.records.count).ravel()
    total = 0.0
    for part in spans(len(counts), _RECORDS_AT_ONCE):
        largest, others = estimates.extremes(part)
        log_sums = special.logsumexp(np.concatenate([*largest, others]), axis=0)
        total += counts[part] @ (np.log(estimates.recorded_draws.sum()) - log_sums)
    return total
