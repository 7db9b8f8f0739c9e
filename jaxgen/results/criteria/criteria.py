"""The criteria for choosing between models: DIC, the log pseudo-marginal likelihood and PSIS-LOO."""

from typing import Any

import numpy as np

from jaxgen.mcmc.run import Run
from jaxgen.problem.problem import Problem
from jaxgen.records.records import Records
from jaxgen.results.criteria.pareto import leave_one_out_densities
from jaxgen.runtime.cores import spans, streamed

DOUBTFUL_K = 0.7  # above this Pareto k, a record's importance ratios are too heavy-tailed to trust
_MOST_CHAINS = 16  # that also get criteria one by one
_RECORDS_AT_ONCE = 2048  # so that their arrays stay in a core's cache
_POINTWISE = ("log_cpo", "log_loo", "pareto_k")
_ALL_SUPERCHAINS = slice(None)


def log_unit_jacobians(records: Records) -> np.ndarray:
    """The log Jacobian that takes each record's log density from the user's units to the sampler's, as (trait, row).

    A Box-Cox trait's is at its first λ. A censored record's is 0, since it has a probability and not a density.
    """
    log_jacobians = np.log(records.units)[:, None] + np.zeros_like(records.response)
    for trait, boxcox in records.powers.items():
        log_jacobians[trait] -= np.log(boxcox.stretch) + (boxcox.value - 1) * boxcox.logs(records.response[trait])
    return log_jacobians * (records.censoring == 0)


class Criteria:
    """A fit's criteria, in the user's units.

    `pointwise` holds each record's log CPO, log LOO density and Pareto k, as (trait, row). `record` holds the totals
    that run.json keeps: those of all the chains together and, if `by_chain`, those of each of the first few.
    """

    def __init__(self, problem: Problem, run: Run, by_chain: bool = True) -> None:
        records = problem.records
        self._run = run
        self._counts = (records.observed * records.count).ravel()
        self._log_jacobians = log_unit_jacobians(records).ravel()

        # The criteria are worked out once for each selection of superchains.
        self._selections = [_ALL_SUPERCHAINS]
        if by_chain:
            superchain_count = min(len(run.estimates.superchains), _MOST_CHAINS)
            self._selections += [slice(superchain, superchain + 1) for superchain in range(superchain_count)]

        pointwise, sums = self._over_all_records()
        self.pointwise = dict(zip(_POINTWISE, pointwise.reshape(-1, *records.response.shape), strict=True))
        overall, *of_chains = map(self._totals, sums, self._selections)
        self.record = {"criteria": overall, "criteria_by_chain": of_chains}

    def _over_all_records(self) -> tuple[np.ndarray, np.ndarray]:
        """The pointwise values of all the superchains together, and each selection's sums over the records."""
        pointwise = np.empty((len(_POINTWISE), len(self._counts)))
        sums = np.zeros((len(self._selections), len(_POINTWISE)))
        batches = spans(len(self._counts), _RECORDS_AT_ONCE)
        for batch, by_selection in zip(batches, streamed(self._pointwise_by_selection, batches), strict=True):
            pointwise[:, batch] = by_selection[0]
            sums += [self._sums(values, batch) for values in by_selection]
        return pointwise, sums

    def _pointwise_by_selection(self, batch: slice) -> list[np.ndarray]:
        """For each selection of superchains, the log CPO, log LOO density and Pareto k of a batch of records."""
        estimates = self._run.estimates
        largest, others = estimates.extremes(batch)
        log_jacobians = self._log_jacobians[batch]
        by_selection = []
        for superchains in self._selections:
            draws = int(estimates.recorded_draws[superchains].sum())
            log_cpo, log_loo, pareto_k = leave_one_out_densities(largest[superchains], others[superchains], draws)
            by_selection.append(np.array([log_cpo - log_jacobians, log_loo - log_jacobians, pareto_k]))
        return by_selection

    def _sums(self, pointwise: np.ndarray, batch: slice) -> np.ndarray:
        """A batch's contributions to the log pseudo-marginal likelihood, to LOO and to the doubtful records."""
        log_cpo, log_loo, pareto_k = pointwise
        return np.array([log_cpo, log_loo, pareto_k > DOUBTFUL_K]) @ self._counts[batch]

    def _totals(self, sums: np.ndarray, superchains: slice) -> dict[str, Any]:
        lpml, loo, doubtful_records = sums
        dic, effective_parameters = self._dic(superchains)
        return {
            "dic": dic,
            "effective_parameters": effective_parameters,
            "lpml": float(lpml),
            "loo": float(loo),
            "doubtful_records": int(doubtful_records),
        }

    def _dic(self, superchains: slice) -> tuple[float | None, float | None]:
        """DIC = mean deviance + pD, and pD = mean deviance − deviance at the posterior mean.

        Both are None where the deviance has no closed form.
        """
        averages = self._run.estimates.averages(superchains)
        if averages.deviance is None:
            return None, None
        effective_parameters = float(averages.deviance) - self._run.deviance(averages.errors)
        change_of_units = 2 * self._counts @ self._log_jacobians
        return float(averages.deviance + effective_parameters + change_of_units), effective_parameters
