"""What each covariance matrix adds to the covariance of the records, seen between contrasts of some of them.

Contrasts are arrays by predictor, contrast and row. Their covariances are arrays by kind of distribution (normal or
heavy-tailed), and then by the predictor and contrast on the left and those on the right.
"""

from itertools import product

import numpy as np

from jaxgen.design.families import LabelledFamily
from jaxgen.design.fixed.submodel_terms import SUBMODEL_SD
from jaxgen.design.random import LabelledTerm
from jaxgen.design.variance_shares import slope_values
from jaxgen.families.modifiers.mixture_parameters import ComponentRatios
from jaxgen.model.covariances import forms
from jaxgen.problem.identification.probes import ProbedPredictor
from jaxgen.problem.problem import Problem

STEP = 1e-20j  # a function's imaginary part at x + STEP gives its derivative without rounding error

# Slopes of which this share is not in the others are distinct, but too much alike for their products to show it.
_NEARLY_ALIKE = (1e-13, 1e-4)


def no_covariances(contrasts: np.ndarray) -> np.ndarray:
    return np.zeros((2, *contrasts.shape[:2], *contrasts.shape[:2]))


class TermStructure:
    """Z K Z′ for each two components of a random term. Of a mixture's components, the first stands for all."""

    def __init__(
        self, term: LabelledTerm, problem: Problem, predictors: list[ProbedPredictor], rows: np.ndarray
    ) -> None:
        self._places = dict[int, int]()
        covariates = []
        levels = []
        for k, component in enumerate(term.matrix.components):
            predictor = ProbedPredictor(component.trait, "" if component.part == "1" else component.part)
            if predictor in predictors:
                self._places[k] = predictors.index(predictor)
                level = np.append(term.arrays.levels[term.arrays.links[k]], -1)[term.arrays.grouping.cell[rows]]
                enters = problem.records.observed[component.trait, rows] & (level >= 0)
                values = np.where(enters, slope_values(component, problem.records, rows), 0)
                covariates.append(values / (np.sqrt(np.mean(values**2)) or 1))
                levels.append(np.maximum(level, 0))
        self._covariates = np.array(covariates)
        self._restriction = term.relationship.restricted_to(np.array(levels))

        links = [(place, term.arrays.links[k]) for k, place in self._places.items()]
        slopes = (self._covariates[[other == link for other in links]] for link in set(links))
        self.can_be_judged = self._restriction is not None and not any(map(_are_nearly_alike, slopes))

    def slopes(self, place: int) -> np.ndarray:
        """The covariates of the components of one predictor."""
        return self._covariates[[other == place for other in self._places.values()]]

    def covariances(self, matrices: list[np.ndarray], left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
        """For each of these values of the term's covariance matrix."""
        found = [no_covariances(left) for _ in matrices]
        if self._restriction is None or not matrices:
            return found
        left_sums = self._sums(left)
        products = self._restriction.products(left_sums, left_sums if right is left else self._sums(right))
        products = products.reshape(2 * (len(self._places), left.shape[1]))
        components = list(self._places)
        places = list(self._places.values())
        for covariances, matrix in zip(found, matrices, strict=True):
            entries = matrix[np.ix_(components, components)]
            for a, b in zip(*np.nonzero(entries), strict=True):
                covariances[0, places[a], :, places[b]] += entries[a, b] * products[a, :, b]
        return found

    def _sums(self, contrasts: np.ndarray) -> np.ndarray:
        """Z′ times each contrast, for each component."""
        assert self._restriction is not None
        components = zip(self._places.values(), self._restriction.levels, self._covariates, strict=True)
        return np.array(
            [
                np.bincount(levels, contrast * covariate, self._restriction.size)
                for place, levels, covariate in components
                for contrast in contrasts[place]
            ]
        )


def _are_nearly_alike(slopes: np.ndarray) -> bool:
    shares = abs(np.diag(np.linalg.qr(slopes.T, mode="r"))) / np.sqrt(slopes.shape[1])
    return bool(((_NEARLY_ALIKE[0] < shares) & (shares < _NEARLY_ALIKE[1])).any())


class ResidualStructure:
    """D R D in each row, at arbitrary effects of `variance`."""

    def __init__(self, problem: Problem, rows: np.ndarray, rng: np.random.Generator) -> None:
        residuals = problem.design.residuals
        self._patterns = residuals.patterns
        self._pattern = residuals.pattern[rows]
        self._is_heavy = [_has_heavy_tails(labelled) for labelled in problem.families]
        scale = residuals.scale[:, rows]
        self._deviations = np.divide(1, scale, out=np.zeros(scale.shape), where=scale > 0)
        for deviations, labelled in zip(self._deviations, problem.families, strict=True):
            variance = labelled.variance
            effects = rng.uniform(0.2, 0.5, len(variance.columns)) * variance.precision**-0.5 / SUBMODEL_SD
            centred = variance.columns[:, rows] - variance.classes[""][:, None]
            deviations *= np.exp(effects @ (centred * (deviations > 0)) / 2)

    def covariances(self, matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self._between(self._by_pattern(matrix), left, right)

    def change(self, matrix: np.ndarray, direction: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
        """The derivative of the covariances, which is not linear where a mean's residual shrinks only in part."""
        return self._between(self._by_pattern(matrix + STEP * direction).imag / STEP.imag, contrasts, contrasts)

    def _by_pattern(self, matrix: np.ndarray) -> np.ndarray:
        shrinkage = self._patterns.shrinkage
        return matrix[None] if shrinkage is None else np.asarray(forms.shrunk(matrix, self._patterns.paths, shrinkage))

    def _between(self, by_pattern: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        covariances = no_covariances(left)
        traits = range(len(self._deviations))
        for a, b in product([trait for trait in traits if by_pattern[:, trait].any() and left[trait].any()], traits):
            if by_pattern[:, a, b].any():
                entries = by_pattern[self._pattern if len(by_pattern) > 1 else 0, a, b]
                by_row = entries * self._deviations[a] * self._deviations[b]
                covariances[int(self._is_heavy[a] or self._is_heavy[b]), a, :, b] = (left[a] * by_row) @ right[b].T
        return covariances


def _has_heavy_tails(labelled: LabelledFamily) -> bool:
    """Such a residual differs in shape from any normal effect, as does one whose variance is itself random.

    A mixture's variances show their common multiple only where classes of `variance` multiply them.
    """
    is_scaled_mixture = labelled.parameters.count(ComponentRatios.key) and len(labelled.variance.columns)
    return bool(labelled.arrays.tails is not None or labelled.trait.variance_terms.random or is_scaled_mixture)
