"""Reading a trace: its named parameters, whether they are finite, and how well the chains have mixed."""

from typing import NamedTuple

import jax
import numpy as np

from jaxgen.errors import SamplingError
from jaxgen.estimands.parameters.heritability import NamedValues
from jaxgen.mcmc.convergence.diagnostics import diagnose
from jaxgen.mcmc.schedule import MANY_CHAINS
from jaxgen.model.position import Dispersion
from jaxgen.problem.problem import Problem
from jaxgen.runtime.cores import in_parallel, spans

RHAT_LIMIT = 1.01
MAY_BE_INFINITE = "cv["
_DRAWS_AT_ONCE = 50_000
_DRAWS_PER_ESS, _FEWEST_JUDGED, _FEWEST_BY_CHAIN = 10, 4000, 4


class Mixing(NamedTuple):
    """The worst bulk or tail ESS and the worst R-hat, each with the quantity that has it."""

    ess: float
    slowest: str
    rhat: float
    least_settled: str

    def shortfall(self, ess: float) -> float:
        """How many times longer the chains would need to be. 1 or less meets the stop rule."""
        return max(ess / self.ess if self.ess < np.inf else 0, (self.rhat - 1) / (RHAT_LIMIT - 1))


def worst_mixing(named: NamedValues) -> Mixing:
    names, draws = list(named), list(named.values())
    at_once = max(1, _DRAWS_AT_ONCE // draws[0].size)
    found = in_parallel(lambda some: diagnose(np.array(draws[some], float)), spans(len(names), at_once))
    ess_bulk, ess_tail, rhat = np.concatenate(found, axis=1)
    ess, rhat = np.nan_to_num(np.fmin(ess_bulk, ess_tail), nan=np.inf), np.nan_to_num(rhat, nan=1)
    return Mixing(float(ess.min()), names[ess.argmin()], float(rhat.max()), names[rhat.argmax()])


def thinned(trace: np.ndarray, ess: float) -> np.ndarray:
    """Many chains give far more draws than it takes to show this ESS, and the device would wait while all were ranked.

    Thinning can only lower the ESS, and raise R-hat.
    """
    chains, length = trace.shape[:2]
    needed = max(_DRAWS_PER_ESS * ess, _FEWEST_JUDGED, _FEWEST_BY_CHAIN * chains)
    step = 1 if chains < MANY_CHAINS else max(1, int(chains * length / needed))
    return trace[:, :: step - 1 + step % 2]  # odd, since overrelaxed draws alternate


class Monitor:
    """A row of the trace holds the dispersion parameters and then the watched effects."""

    def __init__(self, problem: Problem) -> None:
        self._parameters, self._watched = problem.parameters, problem.reporting.watched
        self._leaves, self._layout = jax.tree.flatten(problem.parameters.template)

    def dispersion(self, trace: np.ndarray) -> Dispersion:
        parts = zip(
            np.split(trace, np.cumsum([leaf.size for leaf in self._leaves]), axis=-1), self._leaves, strict=False
        )
        return jax.tree.unflatten(self._layout, [part.reshape(trace.shape[:-1] + leaf.shape) for part, leaf in parts])

    def effects(self, trace: np.ndarray) -> NamedValues:
        return {name: trace[..., at - len(self._watched)] for at, name in enumerate(self._watched)}

    def parameters(self, trace: np.ndarray, derived: bool = True) -> NamedValues:
        named = (self._parameters if derived else self._parameters.basic)(self.dispersion(trace))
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
        named = self._parameters.basic(self.dispersion(row)) | self.effects(row)
        name = next(
            name for name, value in named.items() if not np.isfinite(value) and not name.startswith(MAY_BE_INFINITE)
        )
        raise SamplingError(
            f"{name} became {named[name]} in cycle {cycles_before + cycle + 1:,} of chain {chain + 1}, so the run "
            "stops. Look for extreme records or weights, give its matrix a proper prior, or use precision float64."
        )

    def in_warmup(self, trace: np.ndarray) -> Mixing:
        some = thinned(trace, 0)
        return worst_mixing(self.parameters(some, derived=False) | self.effects(some))

    def so_far(self, trace: np.ndarray, ess: float) -> Mixing:
        """A quick judgement of the parameters alone, which may understate how well they have mixed."""
        return worst_mixing(self.parameters(thinned(trace, ess)))

    def verdict(self, trace: np.ndarray, ess: float) -> Mixing:
        """With the effects too. The parameters' figures are those of the summary."""
        parameters = worst_mixing(self.parameters(trace))
        if not self._watched:
            return parameters
        effects = worst_mixing(self.effects(thinned(trace, ess)))
        return Mixing(*min(parameters[:2], effects[:2]), *max(parameters[2:], effects[2:]))
