"""A finished run as a model: its random effects' part in a new record, and the distribution of that record."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from jaxgen.distributions import normal
from jaxgen.distributions.heavy_tails import TAILS
from jaxgen.errors import InputError
from jaxgen.families.interface import outcome_class
from jaxgen.families.modifiers.zeros import intercept_name, share_name
from jaxgen.results.predictions.animals import EvaluatedAnimals, KnownEffects
from jaxgen.results.predictions.stored import PREDICTION, StoredComponent, read_prediction_record
from jaxgen.results.result import Result
from jaxgen.spec.formula import GENETIC_ROLES, SOCIAL
from jaxgen.spec.trait import ZERO, Trait

_NODES, _WEIGHTS = normal.quadrature(40)  # over a normal part, beside heavy-tailed errors

EffectsOf = Callable[[StoredComponent, float], KnownEffects]
"""Gives a component's effect in each new row. It is also told the component's variance."""


class Predictor(NamedTuple):
    """By row, the mean and variance of a linear predictor, or of a part of one."""

    mean: np.ndarray
    variance: np.ndarray

    def plus(self, other: "Predictor") -> "Predictor":
        return Predictor(self.mean + other.mean, self.variance + other.variance)


class FinishedModel:
    """All its parameters are at their estimates."""

    def __init__(self, result: Result) -> None:
        if PREDICTION not in result.run:
            raise InputError("This run is from an earlier jaxgen, which kept too little for predictions. Repeat it.")
        self.run = result.run
        self.traits = [Trait(**keys) for keys in result.run["model"]["trait"]]
        self.stored_traits, self._terms = read_prediction_record(result.run[PREDICTION])
        self.animals = EvaluatedAnimals(result)
        self._effects = result.tables["effects"]
        self.estimates = result.estimates()

    def levels(self, component: str) -> pd.DataFrame:
        """The `mean` and `sd` of a component of the table of effects, by level."""
        return self._effects[self._effects["component"] == component].set_index("level")

    def categories(self, trait: int) -> list[str]:
        return self.run["basis"][self.traits[trait].name]["categories"] or []

    def zero_effects(self, trait: int) -> dict[str, float]:
        """The fixed effects on the liability of extra zeros, by label. The intercept's is ''."""
        name = self.traits[trait].name
        if not self.traits[trait].has_membership:
            return {"": special.ndtri(self.estimates[share_name(name)])}
        prefix = f"{ZERO}[{name}."
        effects = {key[len(prefix) : -1]: value for key, value in self.estimates.items() if key.startswith(prefix)}
        return effects | {"": self.estimates[intercept_name(name)]}

    def _components(self, trait: int) -> list[StoredComponent]:
        return [component for term in self._terms for component in term.components if component.trait == trait]

    def random_classes(self, trait: int, column: str) -> list[str]:
        """The classes of a column that have random effects of their own."""
        parts = [part for component in self._components(trait) for part in component.slope.split(":")]
        return list(dict.fromkeys(part.partition("=")[2] for part in parts if part.startswith(f"{column}=")))

    def has_average_record(self, trait: int) -> bool:
        """Whether a sire and a dam decide a calf's record, with no class to choose and no shares of several sires."""
        for component in self._components(trait):
            has_partial_sires = component.weight_sums and component.role in GENETIC_ROLES and component.role != SOCIAL
            is_one_sire = component.weight_sums and component.role == "sire" and np.isclose(component.weight_sums[0], 1)
            if component.is_by_class or (has_partial_sires and not is_one_sire):
                return False
        return True

    def random_part(
        self, trait: int, parts: list[str], slopes: Mapping[str, np.ndarray], effects_of: EffectsOf
    ) -> Predictor:
        """The sum of the effects on some `parts` that have these `slopes`.

        Errors count as independent between animals or levels.
        """
        total = Predictor(*np.zeros((2, len(slopes[""]))))
        for components, covariance in self._terms:
            by_link: dict[tuple[str, str], dict[int, np.ndarray]] = {}
            for index, component in enumerate(components):
                if component.trait == trait and component.part in parts and component.slope in slopes:
                    mean, uncertainty = effects_of(component, covariance[index][index])
                    total.mean[:] += mean * slopes[component.slope]
                    loading = np.sqrt(uncertainty) * slopes[component.slope]
                    by_link.setdefault((component.role, component.group), {})[index] = loading
            for by_index in by_link.values():
                loadings = np.array(list(by_index.values()))
                among_them = np.array(covariance)[np.ix_(list(by_index), list(by_index))]
                total.variance[:] += (loadings * (among_them @ loadings)).sum(axis=0)
        return total

    def residual_variances(self, trait: int, log_ratio: Predictor) -> np.ndarray:
        return self.stored_traits[trait].residual_variance * np.exp(log_ratio.mean + log_ratio.variance / 2)

    def sds(self, trait: int, predictor: Predictor, residual_variances: np.ndarray) -> np.ndarray:
        """Those of the records' Gaussian values. They are infinite under very heavy tails."""
        spec = self.traits[trait]
        if spec.tails != "normal":
            nu = self.estimates[f"nu[{spec.name}]"]
            excess = nu - TAILS[spec.tails].least_nu
            residual_variances = residual_variances * (nu / excess if excess > 0 else np.inf)
        return np.sqrt(predictor.variance + residual_variances)

    def expected_records(self, trait: int, mean: np.ndarray, sds: np.ndarray) -> np.ndarray:
        """On the scale of the records, for a trait without categories. Those of a Box-Cox trait are medians."""
        spec = self.traits[trait]
        if spec.is_transformed:
            return special.inv_boxcox(mean, self.run["boxcox"][spec.name]["boxcox"])
        return outcome_class(spec).expected(mean, sds**2)

    def probabilities(self, trait: int, predictor: Predictor, residual_variances: np.ndarray) -> np.ndarray:
        """By category and row."""
        spec = self.traits[trait]
        later = [self.estimates[f"threshold[{spec.name}.{k}]"] for k in range(2, len(self.categories(trait)))]
        margins = np.array([0, *later])[:, None] - predictor.mean
        if spec.tails == "normal":
            cumulative = special.ndtr(margins / np.sqrt(predictor.variance + residual_variances))
        else:
            cumulative = np.zeros(margins.shape)
            for node, weight in zip(_NODES, _WEIGHTS, strict=True):
                errors = (margins - node * np.sqrt(predictor.variance)) / np.sqrt(residual_variances)
                cumulative += weight * TAILS[spec.tails].probability_below(errors, self.estimates[f"nu[{spec.name}]"])
        return np.diff(cumulative, axis=0, prepend=0, append=1).clip(0)
