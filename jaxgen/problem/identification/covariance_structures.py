"""What each covariance matrix adds to the covariance of the records, seen between contrasts of some of them.

Contrasts are arrays by predictor, contrast and row. Their covariances are arrays by kind of distribution (normal or
heavy-tailed), and then by the predictor and contrast on the left and those on the right.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import sparse

from jaxgen.design.families import LabelledFamily
from jaxgen.design.fixed.submodel_terms import SUBMODEL_SD
from jaxgen.design.random import LabelledTerm
from jaxgen.design.variance_shares import slope_values
from jaxgen.io.matrices.inverse import Inverse
from jaxgen.linalg.arrays import weighted_sums
from jaxgen.model.covariances import forms
from jaxgen.problem.identification.probes import ProbedPredictor
from jaxgen.problem.problem import Problem
from jaxgen.relationships.pedigree.inheritance import Inheritance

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
        self._levels, self._size, self._relate = _relationships(term, np.array(levels))

        links = [(place, term.arrays.links[k]) for k, place in self._places.items()]
        slopes = (self._covariates[[other == link for other in links]] for link in set(links))
        self.can_be_judged = self._relate is not None and not any(map(_are_nearly_alike, slopes))

    def slopes(self, place: int) -> np.ndarray:
        """The covariates of the components of one predictor."""
        return self._covariates[[other == place for other in self._places.values()]]

    def covariances(self, matrices: list[np.ndarray], left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
        """For each of these values of the term's covariance matrix."""
        found = [no_covariances(left) for _ in matrices]
        if self._relate is None or not matrices:
            return found
        left_sums = self._sums(left)
        products = self._relate(left_sums, left_sums if right is left else self._sums(right))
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
        components = zip(self._places.values(), self._levels, self._covariates, strict=True)
        return np.array(
            [
                np.bincount(levels, contrast * covariate, self._size)
                for place, levels, covariate in components
                for contrast in contrasts[place]
            ]
        )


Relate = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Each left row times K times each right row."""


def _relationships(term: LabelledTerm, levels: np.ndarray) -> tuple[np.ndarray, int, Relate | None]:
    """The levels renumbered among those that matter, their number, and their relationships if these can be had."""
    structure = term.arrays.precision
    if isinstance(structure, Inheritance):
        needed = _with_ancestors(structure, levels.ravel())
        return np.searchsorted(needed, levels), len(needed), _through_pedigree(structure.among(needed))
    if term.is_independent:
        needed, codes = np.unique(levels, return_inverse=True)
        return codes.reshape(levels.shape), len(needed), lambda left, right: left @ right.T
    if not isinstance(inverse := term.relatives, Inverse) or (factorisation := inverse.factorisation) is None:
        return levels, structure.size, None
    typical = inverse.matrix.diagonal().mean()
    return levels, structure.size, lambda left, right: typical * left @ factorisation.solve(right).T


def _with_ancestors(pedigree: Inheritance, levels: np.ndarray) -> np.ndarray:
    is_needed = np.zeros(pedigree.size + 1, bool)
    is_needed[-1] = True  # the spare slot takes unknown parents
    newcomers = np.unique(levels)
    while len(newcomers):
        is_needed[newcomers] = True
        parents = pedigree.parents[:, newcomers].ravel()
        newcomers = np.unique(parents[~is_needed[parents]])
    return np.flatnonzero(is_needed[:-1])


def _through_pedigree(pedigree: Inheritance) -> Relate:
    """With A = T D T′, where T′ hands each animal's sum up to its parents."""
    of_parents = weighted_sums(list(pedigree.parents), list(pedigree.shares), pedigree.size)
    waves: list[tuple[np.ndarray, np.ndarray, sparse.csr_array]] = []
    for offspring in reversed(pedigree.waves()):
        shares = of_parents[offspring]
        parents = np.unique(shares.indices)
        waves.append((offspring, parents, shares[:, parents].T))

    def on_mendelian_deviations(sums: np.ndarray) -> np.ndarray:
        by_animal = sums.T.copy()
        for offspring, parents, shares in waves:
            by_animal[parents] += shares @ by_animal[offspring]
        return by_animal * pedigree.deviation[:, None]

    def relate(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        of_left = on_mendelian_deviations(left)
        return of_left.T @ (of_left if right is left else on_mendelian_deviations(right))

    return relate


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
    is_scaled_mixture = len(labelled.blank.log_ratios) and len(labelled.variance.columns)
    return bool(labelled.arrays.tails is not None or labelled.trait.variance_terms.random or is_scaled_mixture)
