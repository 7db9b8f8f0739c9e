"""Reading a trace: its named parameters, whether they are finite, and how well the chains have mixed."""

from typing import NamedTuple

import jax
import numpy as np

from jaxgen.design.heritability import Named
from jaxgen.design.problem import Problem
from jaxgen.errors import SamplingError
from jaxgen.model.position import Dispersion
from jaxgen.sampler.diagnostics import diagnose

RHAT_LIMIT = 1.01
MAY_BE_INFINITE = "cv["


class Mixing(NamedTuple):
    """The worst bulk or tail ESS and the worst R-hat, each with the quantity that has it."""

    ess: float
    slowest: str
    rhat: float
    least_settled: str

    def shortfall(self, ess: float) -> float:
        """How many times longer the chains would need to be. 1 or less meets the stop rule."""
        return max(ess / self.ess if self.ess < np.inf else 0, (self.rhat - 1) / (RHAT_LIMIT - 1))


def worst_mixing(named: Named) -> Mixing:
    names, ess, rhat = list(named), [], []
    at_once = max(1, 500_000 // next(iter(named.values())).size)
    for first in range(0, len(names), at_once):
        found = diagnose(np.array([named[name] for name in names[first : first + at_once]], float))
        ess += list(np.nan_to_num(np.fmin(found.ess_bulk, found.ess_tail), nan=np.inf))
        rhat += list(np.nan_to_num(found.rhat, nan=1))
    return Mixing(float(min(ess)), names[np.argmin(ess)], float(max(rhat)), names[np.argmax(rhat)])


class Monitor:
    """A row of the trace holds the dispersion parameters and then the watched effects."""

    def __init__(self, problem: Problem) -> None:
        self._parameters, self._watched = problem.parameters, problem.reporting.watched
        self._leaves, self._layout = jax.tree.flatten(problem.parameters.template)

    def _dispersion(self, trace: np.ndarray) -> Dispersion:
        parts = zip(
            np.split(trace, np.cumsum([leaf.size for leaf in self._leaves]), axis=-1), self._leaves, strict=False
        )
        return jax.tree.unflatten(self._layout, [part.reshape(trace.shape[:-1] + leaf.shape) for part, leaf in parts])

    def effects(self, trace: np.ndarray) -> Named:
        return {name: trace[..., at - len(self._watched)] for at, name in enumerate(self._watched)}

    def parameters(self, trace: np.ndarray, derived: bool = True) -> Named:
        named = (self._parameters if derived else self._parameters.basic)(self._dispersion(trace))
        for name, draws in named.items():
            if not np.isfinite(draws).all() and not name.startswith(MAY_BE_INFINITE):
                raise SamplingError(
                    f"{name} is {draws[~np.isfinite(draws)][0]} in some draws, so the run stops. If it is derived, "
                    "check its arithmetic for a division by 0 or the root or logarithm of a negative number."
                )
        return named

    def require_finite(self, trace: np.ndarray, cycles_before: int) -> None:
        if np.isfinite(trace).all():
            return
        cycle, chain = np.argwhere(~np.isfinite(trace).all(axis=2).T)[0]
        row = trace[chain, cycle]
        named = self._parameters.basic(self._dispersion(row)) | self.effects(row)
        name = next(
            name for name, value in named.items() if not np.isfinite(value) and not name.startswith(MAY_BE_INFINITE)
        )
        raise SamplingError(
            f"{name} became {named[name]} in cycle {cycles_before + cycle + 1:,} of chain {chain + 1}, so the run "
            "stops. Look for extreme records or weights, give its matrix a proper prior, or use precision float64."
        )

    def mixing(self, trace: np.ndarray, ess: float) -> Mixing:
        """The effects, which are many, are left out for as long as the parameters fall short of this ESS."""
        parameters = worst_mixing(self.parameters(trace))
        if parameters.shortfall(ess) > 1 or not self._watched:
            return parameters
        effects = worst_mixing(self.effects(trace))
        return Mixing(*min(parameters[:2], effects[:2]), *max(parameters[2:], effects[2:]))
