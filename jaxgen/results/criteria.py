"""The criteria for choosing between models: DIC, the log pseudo-marginal likelihood and PSIS-LOO."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxgen.design.problem import Problem
from jaxgen.design.records import Records
from jaxgen.results.pareto import left_out
from jaxgen.sampler.run import Run

DOUBTFUL_K = 0.7
_MOST_CHAINS = 16  # that get criteria of their own


def log_units(records: Records) -> np.ndarray:
    """What takes each record's log density from the user's units to the sampler's, at a Box-Cox scale's first λ."""
    logs = np.log(records.units)[:, None] + np.zeros_like(records.response)
    for at, power in records.powers.items():
        logs[at] -= np.log(power.stretch) + (power.value - 1) * power.logs(records.response[at])
    return logs * (records.sides == 0)


class Criteria:
    """`pointwise` is by trait and row, in the user's units. `record` holds the totals, overall and by chain."""

    def __init__(self, problem: Problem, run: Run, by_chain: bool = True) -> None:
        records, self._run = problem.records, run
        self._counts = (records.observed * records.count).ravel()
        self._log_units = log_units(records).ravel()
        each = [slice(k, k + 1) for k in range(min(len(run.estimates.teams), _MOST_CHAINS) * by_chain)]
        by_selection = self._by_record([slice(None), *each])
        overall = next(by_selection)
        self.pointwise = {name: values.reshape(records.response.shape) for name, values in overall.items()}
        self.record = {
            "criteria": self._totals(overall, slice(None)),
            "criteria_by_chain": list(map(self._totals, by_selection, each)),
        }

    def _by_record(self, selections: list[slice]) -> Iterator[dict[str, np.ndarray]]:
        """For each selection of teams."""
        largest, others = self._run.estimates.extremes()
        for teams in selections:
            log_cpo, loo, k = left_out(largest[teams], others[teams], int(self._run.estimates.looks[teams].sum()))
            yield {"log_cpo": log_cpo - self._log_units, "log_loo": loo - self._log_units, "pareto_k": k}

    def _totals(self, by_record: dict[str, np.ndarray], teams: slice) -> dict[str, Any]:
        dic, effective, averages = None, None, self._run.estimates.averages(teams)
        if averages.deviance is not None:
            effective = float(averages.deviance) - self._run.deviance(averages.errors)
            dic = float(averages.deviance + effective + 2 * self._counts @ self._log_units)
        return {
            "dic": dic,
            "effective_parameters": effective,
            "lpml": float(self._counts @ by_record["log_cpo"]),
            "loo": float(self._counts @ by_record["log_loo"]),
            "doubtful_records": int(self._counts @ (by_record["pareto_k"] > DOUBTFUL_K)),
        }
