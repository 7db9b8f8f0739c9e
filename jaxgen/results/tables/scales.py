"""The one Box-Cox scale on which a trait's effects and records are reported: that of λ's posterior mean."""

import numpy as np
from scipy import special

from jaxgen.estimands.parameters.heritability import NamedValues
from jaxgen.problem.problem import Problem


class Scales:
    """By trait, a reported value is its `origin` plus its `factor` times the value on the sampler's scale."""

    def __init__(self, problem: Problem, parameters: NamedValues) -> None:
        self._records, names = problem.records, problem.model.names
        self._draws = {at: parameters[f"boxcox[{names[at]}]"] for at in self._records.powers}
        self.powers = {at: float(draws.mean()) for at, draws in self._draws.items()}
        self.factors, self.origins = np.ones(len(names)), np.zeros(len(names))
        for at, own in self._records.powers.items():
            self.factors[at] = own.factor(self.powers[at])
            self.origins[at] = special.boxcox(own.geometric_mean, self.powers[at])

    def from_own_scales(self, trait: int) -> np.ndarray | float:
        """What carries each draw's effects from its own scale to this one."""
        power = self._records.powers.get(trait)
        return 1.0 if power is None else self.factors[trait] / power.factor(self._draws[trait])

    def response(self) -> np.ndarray:
        response = self._records.response.copy()
        for at, power in self.powers.items():
            response[at] = special.boxcox(np.where(self._records.observed[at], response[at], 1), power)
        return response
