"""The one Box-Cox scale on which a trait's effects and records are reported: that of λ's posterior mean."""

import numpy as np
from scipy import special

from jaxgen.design.fixed.effects import FixedEffects
from jaxgen.estimands.fixed.coefficients import effects_of_constant
from jaxgen.estimands.parameters.named import NamedValues
from jaxgen.records.records import Records


class Scales:
    """By trait, a reported value is its entry of `origins` plus that of `factors` times the sampler's value.

    `powers` holds the reported λ of each trait that has a Box-Cox scale.
    """

    def __init__(self, records: Records, trait_names: list[str], parameters: NamedValues) -> None:
        self._records = records
        self._power_draws = {trait: parameters[f"boxcox[{trait_names[trait]}]"] for trait in records.powers}
        self.powers = {trait: float(draws.mean()) for trait, draws in self._power_draws.items()}
        self.factors = np.ones(len(trait_names))
        self.origins = np.zeros(len(trait_names))
        for trait, scale in records.powers.items():
            self.factors[trait] = scale.factor(self.powers[trait])
            self.origins[trait] = special.boxcox(scale.geometric_mean, self.powers[trait])

    def factor_by_draw(self, trait: int) -> np.ndarray | float:
        """What carries each draw's effects from the scale of that draw's λ to the reported one."""
        scale = self._records.powers.get(trait)
        if scale is None:
            return 1.0
        return self.factors[trait] / scale.factor(self._power_draws[trait])

    def of_fixed_effects(self, fixed: FixedEffects) -> tuple[np.ndarray, np.ndarray]:
        """By row of the table of fixed effects, the origin and the factor that take the sampler's value to the user's.

        Those that stand for the intercept gain the origin of any Box-Cox scale.
        """
        table = fixed.contrasts.table
        factors = self.factors[table["trait"].to_numpy(int)]
        origins = factors * table["offset"].to_numpy(float)
        for trait in self.powers:
            origins += self.origins[trait] * effects_of_constant(fixed, trait, self._records.units[trait])
        return origins, factors

    def response(self) -> np.ndarray:
        """A copy of the records on the reported scales, by trait and row."""
        response = self._records.response.copy()
        for trait, power in self.powers.items():
            positive = np.where(self._records.observed[trait], response[trait], 1)
            response[trait] = special.boxcox(positive, power)
        return response

    def excess_in_draws(self, trait: int, mean_power: float) -> np.ndarray:
        """By how much each record, averaged over the scales of draws with this mean λ, exceeds its reported value.

        A record is nearly quadratic in λ, so two values of λ stand for all the draws. A limit of censoring is no part
        of a residual, and is taken at the mean.
        """
        scale = self._records.powers[trait]
        relative_records = np.exp(scale.logs(self._records.response[trait]))
        power_sd = self._power_draws[trait].std() * (self._records.censoring[trait] == 0)
        below = special.boxcox(relative_records, mean_power - power_sd)
        above = special.boxcox(relative_records, mean_power + power_sd)
        reported = special.boxcox(relative_records, self.powers[trait])
        return scale.geometric_mean ** self.powers[trait] * ((below + above) / 2 - reported)
