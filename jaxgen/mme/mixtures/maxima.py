"""The highest of a mixture's local maxima. EM climbs only the one that it starts on."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxgen.mcmc.chains.chains import never
from jaxgen.mcmc.mixtures.clusters import Clusters
from jaxgen.mcmc.mixtures.modes import clusters_of, decisive_lead, describe_mode, distance_from_mode, is_plain_mixture
from jaxgen.mcmc.mixtures.visits import Obstacle
from jaxgen.mcmc.start import Starts
from jaxgen.mcmc.summaries.estimates import Estimates
from jaxgen.mme.mixtures.mcem import MonteCarloEM, MonteCarloEstimate
from jaxgen.mme.variances.values import VarianceParameters
from jaxgen.model.position import Position
from jaxgen.problem.problem import Problem
from jaxgen.records.records import Records
from jaxgen.runtime.cores import spans
from jaxgen.spec.mcmc import Mcmc

_MOST_MAXIMA = 4
_SAME_MAXIMUM = 0.5  # the distance within which two maxima are one
_RECORDS_AT_ONCE = 4096
_CURE = "Fit more components, or choose a maximum with a [known] proportion, shift or ratio."


class _Start(NamedTuple):
    """Where EM begins. An initial start was chosen before any random effect was known, and may lie on a plateau."""

    clusters: Clusters
    positions: list[Position]
    is_initial: bool


class _Maximum(NamedTuple):
    """Where one climb ended. `gain` is about what the mixture's last component adds to the log likelihood."""

    estimate: MonteCarloEstimate
    clusters: Clusters
    log_pseudo_likelihood: float
    gain: float


def highest_maximum(
    problem: Problem, precision: str, device: Any, show: Callable[[int], None]
) -> tuple[MonteCarloEstimate, Obstacle | None]:
    """The estimate at the highest maximum, with a warning about its rivals if any is close."""
    starts = Starts(problem)
    trait = max(starts.modes, key=lambda trait: len(starts.modes[trait]))
    most_likely_first = sorted(enumerate(starts.modes[trait]), key=lambda numbered: -numbered[1].gain)
    initial_starts = [
        _Start(mode.clusters, _starting_positions(starts, superchain, problem.model.mcmc), is_initial=True)
        for superchain, mode in most_likely_first
    ]
    search = _MaximaSearch(problem, trait, precision, device, show)
    if is_plain_mixture(problem, trait):
        return search.by_likelihood(initial_starts)
    return search.by_pseudo_likelihood(initial_starts)


def _starting_positions(starts: Starts, superchain: int, mcmc: Mcmc) -> list[Position]:
    """A position for every chain, with the parameters at the centre of this superchain's mode."""
    central = VarianceParameters.of(starts.central(superchain=superchain).dispersion)
    generators = np.random.default_rng(mcmc.seed).spawn(mcmc.chains)
    return [central.put_into(starts.draw(rng, superchain)) for rng in generators]


class _MaximaSearch:
    """Climbs the maxima of one trait's mixture, and chooses among them."""

    def __init__(self, problem: Problem, trait: int, precision: str, device: Any, show: Callable[[int], None]) -> None:
        self._problem = problem
        self._trait = trait
        self._name = problem.model.trait[trait].name
        self._em_from = partial(MonteCarloEM, problem, precision=precision, device=device)
        self._show = show
        self._maxima: list[_Maximum] = []

    def by_likelihood(self, starts: list[_Start]) -> tuple[MonteCarloEstimate, Obstacle | None]:
        """A plain mixture's likelihood is known and has ranked the starts, so only the first is climbed."""
        highest, *rivals = starts
        estimate = self._em_from(highest.positions).run(self._show)
        if not rivals:
            return estimate, None
        others = self._describe([rival.clusters for rival in rivals])
        finding = (
            f"This is the highest of {len(starts)} maxima of the mixture of {self._name}. The rest are near {others}."
        )
        advice = f"Another fits the records nearly as well. {_CURE}"
        if not estimate.converged:
            advice = f"Do not rely on these results. {advice}"
        return estimate, Obstacle(finding, advice)

    def by_pseudo_likelihood(self, starts: list[_Start]) -> tuple[MonteCarloEstimate, Obstacle | None]:
        """With random effects the likelihood cannot be computed, so the maxima are ranked by the records' log CPO.

        One that does not lead clearly is not taken as converged.
        """
        self._climb_all(starts)
        best, *lower = sorted(self._maxima, key=lambda maximum: -maximum.log_pseudo_likelihood)
        clear_lead = decisive_lead(best.gain)
        close = [rival for rival in lower if best.log_pseudo_likelihood - rival.log_pseudo_likelihood < clear_lead]
        if not close:
            return best.estimate, None
        others = self._describe([rival.clusters for rival in close])
        finding = f"The mixture of {self._name} has {1 + len(close)} maxima, and it cannot be told which is highest."
        advice = f"Do not rely on these results. The other maxima are near {others}. {_CURE}"
        return best.estimate._replace(converged=False), Obstacle(finding, advice)

    def _describe(self, modes: list[Clusters]) -> str:
        return "; ".join(describe_mode(self._problem, self._trait, mode) for mode in modes)

    def _climb_all(self, initial_starts: list[_Start]) -> None:
        """Climb from the initial starts, and from the modes that show in the residuals at each maximum."""
        initial_modes = [start.clusters for start in initial_starts]
        waiting = list(initial_starts)
        while waiting and len(self._maxima) < _MOST_MAXIMA:
            start = waiting.pop(0)
            is_unclimbed = any(mode is start.clusters for mode in self._unclimbed(initial_modes))
            if self._is_new(start.clusters) and (is_unclimbed or not start.is_initial):
                for further_start in self._climb(start):
                    waiting.insert(0, further_start)

    def _climb(self, start: _Start) -> list[_Start]:
        """Run EM and keep its maximum if that is new. Return starts at the unclimbed modes that show from there."""
        em = self._em_from(start.positions)

        def is_on_plateau() -> bool:
            return em.survey(self._trait).are_all_on_plateaus

        estimate = em.run(self._show, gives_up=is_on_plateau if start.is_initial else never)
        clusters = clusters_of(self._trait, estimate.parameters.as_dispersion(np.zeros(0)))
        if not self._is_new(clusters):
            return []

        survey = em.survey(self._trait)
        ended_on_plateau = start.is_initial and survey.are_all_on_plateaus
        if not ended_on_plateau:
            log_pseudo_likelihood = _log_pseudo_likelihood(self._problem.records, estimate.estimates)
            self._maxima.append(_Maximum(estimate, clusters, log_pseudo_likelihood, survey.gain))
        chain_count = len(start.positions)
        return [
            _Start(mode, [survey.position_in(mode)] * chain_count, is_initial=False)
            for mode in self._unclimbed(survey.modes)
        ]

    def _distance(self, maximum: _Maximum, clusters: Clusters) -> float:
        return float(distance_from_mode(self._problem, self._trait, maximum.clusters, clusters))

    def _is_new(self, clusters: Clusters) -> bool:
        return all(self._distance(maximum, clusters) > _SAME_MAXIMUM for maximum in self._maxima)

    def _unclimbed(self, modes: list[Clusters]) -> list[Clusters]:
        """The modes that are no maximum's nearest. A plain mixture's mode lies only roughly where its maximum does."""
        climbed = set()
        for maximum in self._maxima:
            distances = [self._distance(maximum, mode) for mode in modes]
            if min(distances, default=np.inf) < 2 * _SAME_MAXIMUM:
                climbed.add(np.argmin(distances))
        return [mode for index, mode in enumerate(modes) if index not in climbed]


def _log_pseudo_likelihood(records: Records, estimates: Estimates) -> float:
    """The sum of the records' log CPO. Each CPO is the harmonic mean of a record's likelihood over the draws."""
    counts = (records.observed * records.count).ravel()
    log_draw_count = np.log(estimates.recorded_draws.sum())
    total = 0.0
    for span in spans(len(counts), _RECORDS_AT_ONCE):
        largest, others = estimates.extremes(span)
        log_sums = special.logsumexp(np.concatenate([*largest, others]), axis=0)
        total += counts[span] @ (log_draw_count - log_sums)
    return total
