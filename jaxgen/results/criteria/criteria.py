"""The criteria for choosing between models: DIC, the log pseudo-marginal likelihood and PSIS-LOO."""

from typing import Any

import numpy as np

from jaxgen.mcmc.run import Run
from jaxgen.problem.problem import Problem
from jaxgen.records.records import Records
from jaxgen.results.criteria.pareto import left_out
from jaxgen.runtime.cores import spans, streamed

DOUBTFUL_K = 0.7
_MOST_CHAINS = 16  # that get criteria of their own
_RECORDS_AT_ONCE = 2048  # so that their arrays stay in a core's cache
_POINTWISE = ("log_cpo", "log_loo", "pareto_k")


def log_units(records: Records) -> np.ndarray:
    """What takes each record's log density from the user's units to the sampler's, at a Box-Cox scale's first λ."""
    logs = np.log(records.units)[:, None] + np.zeros_like(records.response)
    for at, power in records.powers.items():
        logs[at] -= np.log(power.stretch) + (power.value - 1) * power.logs(records.response[at])
    return logs * (records.censoring == 0)


class Criteria:
    """`pointwise` is by trait and row, in the user's units. `record` holds the totals, overall and by chain."""

    def __init__(self, problem: Problem, run: Run, by_chain: bool = True) -> None:
        records, self._run = problem.records, run
        self._counts = (records.observed * records.count).ravel()
        self._log_units = log_units(records).ravel()
        each = [slice(k, k + 1) for k in range(min(len(run.estimates.superchains), _MOST_CHAINS) * by_chain)]
        self._selections = [slice(None), *each]

        pointwise = np.empty((len(_POINTWISE), len(self._counts)))
        sums = np.zeros((len(self._selections), len(_POINTWISE)))
        parts = spans(len(self._counts), _RECORDS_AT_ONCE)
        for part, by_selection in zip(parts, streamed(self._by_record, parts), strict=True):
            pointwise[:, part] = by_selection[0]
            sums += [self._sums(by_record, part) for by_record in by_selection]

        self.pointwise = dict(zip(_POINTWISE, pointwise.reshape(-1, *records.response.shape), strict=True))
        overall, *of_chains = map(self._totals, sums, self._selections)
        self.record = {"criteria": overall, "criteria_by_chain": of_chains}

    def _by_record(self, part: slice) -> list[np.ndarray]:
        """For each selection of superchains, the log CPO, log LOO density and Pareto k of some records."""
        estimates = self._run.estimates
        largest, others = estimates.extremes(part)
        found = []
        for superchains in self._selections:
            log_cpo, log_loo, pareto_k = left_out(
                largest[superchains], others[superchains], int(estimates.recorded_draws[superchains].sum())
            )
            found.append(np.array([log_cpo - self._log_units[part], log_loo - self._log_units[part], pareto_k]))
        return found

    def _sums(self, by_record: np.ndarray, part: slice) -> np.ndarray:
        log_cpo, log_loo, pareto_k = by_record
        return np.array([log_cpo, log_loo, pareto_k > DOUBTFUL_K]) @ self._counts[part]

    def _totals(self, sums: np.ndarray, superchains: slice) -> dict[str, Any]:
        lpml, loo, doubtful = sums
        dic, effective, averages = None, None, self._run.estimates.averages(superchains)
        if averages.deviance is not None:
            effective = float(averages.deviance) - self._run.deviance(averages.errors)
            dic = float(averages.deviance + effective + 2 * self._counts @ self._log_units)
        return {
            "dic": dic,
            "effective_parameters": effective,
            "lpml": float(lpml),
            "loo": float(loo),
            "doubtful_records": int(doubtful),
        }
