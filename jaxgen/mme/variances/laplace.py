"""The log likelihood of the variances, with all that the mode is taken over integrated out by Laplace's method.

It is log p(y, x̂) − ½ log |C|. For Gaussian traits that is exact, and is the restricted likelihood.
"""

from __future__ import annotations

from functools import cached_property
from itertools import combinations_with_replacement

import jax
import numpy as np
from scipy import sparse

from jaxgen.mme.equations.assembled import AssembledEquations
from jaxgen.mme.equations.matrix_free import Expansion, MixedModelEquations, Vector
from jaxgen.mme.equations.mode import ModeFinder
from jaxgen.mme.variances.coordinates import Values
from jaxgen.model.position import Position
from jaxgen.model.terms import Effects
from jaxgen.problem.problem import Problem

NUDGE, _ONE_SIDED = 1e-4, 1e-6  # for differences that stand in for third derivatives
_WIDE = 0.1  # for fourth derivatives, which this also smooths


def placed(position: Position, values: Values) -> Position:
    """At these values, with the same standardised effects."""
    *roots, residual_root = values.roots
    random = tuple(Effects(z, root) for (z, _), root in zip(position.random, roots, strict=True))
    traits = tuple(
        own._replace(parameters=shape) for own, shape in zip(position.traits, values.family_parameters, strict=True)
    )
    return Position(position.fixed, random, residual_root, traits)


class Laplace:
    """At one position's variances. Unless `exact`, slopes hold C's weights still, as approximate EM does."""

    def __init__(
        self, problem: Problem, finder: ModeFinder, equations: AssembledEquations, start: Position, exact: bool
    ) -> None:
        self._problem, self._finder, self._equations, self._exact = problem, finder, equations, exact
        self.mode = finder.find(start)
        self._position, self._expansion = self.mode.position, self.mode.expansion
        self._by_trait = equations.by_trait([own.root for own in self._position.random])
        self.factorisation = equations.factorise(self._by_trait, self._expansion)
        self.value = self.mode.log_density - 0.5 * self.factorisation.log_determinant

    def _predictors(self, flat: np.ndarray) -> np.ndarray:
        return np.stack([own @ flat for own in self._by_trait])

    def _collected(self, by_row: np.ndarray, shape: np.ndarray) -> np.ndarray:
        flat = np.sum([row @ own for row, own in zip(by_row, self._by_trait, strict=True)], axis=0)
        flat[len(flat) - len(shape) :] = shape
        return flat

    @cached_property
    def _leverages(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """C⁻¹ as each row's predictors see it, between those and the shapes' directions, and among the latter."""
        traits, size, count = len(self._by_trait), self._equations.layout.size, len(self._expansion.cross)
        rows = np.zeros_like(self._expansion.rows.weights)
        for a, b in combinations_with_replacement(range(traits), 2):
            rows[a, b] = rows[b, a] = self.factorisation.inverse_between(self._by_trait[a], self._by_trait[b])
        columns = self.factorisation.solve(np.eye(count, size, size - count))
        return (
            rows,
            np.reshape([self._predictors(own) for own in columns], self._expansion.cross.shape),
            columns[:, size - count :],
        )

    @property
    def error_covariances(self) -> np.ndarray:
        """Of each row's predictors, as (trait, trait, row)."""
        return self._leverages[0]

    def random_part(self, trait: int) -> tuple[np.ndarray, np.ndarray]:
        """Of each row's predictor, and its error variance."""
        layout = self._equations.layout
        matrix = self._by_trait[trait] @ sparse.diags_array(1.0 * (np.arange(layout.size) >= layout.starts[0]))
        standardised = tuple(effects.standardised for effects in self._position.random)
        flat = layout.flat(Vector(self._position.fixed, standardised, np.zeros(len(self._expansion.cross))))
        return matrix @ flat, self.factorisation.inverse_between(matrix, matrix)

    def next_order(self, counted: np.ndarray) -> float:
        """The next terms of Laplace's series (Shun and McCullagh 1995), from the records that are `counted`.

        With the derivatives ℓ‴ and ℓ⁗ of each record, and the covariances H of their predictors, those are
        Σ ℓ⁗ᵢ Hᵢᵢ² / 8 + ΣΣ ℓ‴ᵢ Hᵢᵢ Hᵢⱼ Hⱼⱼ ℓ‴ⱼ / 8 + ΣΣ ℓ‴ᵢ Hᵢⱼ³ ℓ‴ⱼ / 12. Of the last, only i = j is taken.
        """
        third, fourth = np.zeros((2, *counted.shape))
        for trait, family in enumerate(self._problem.design.families):
            if family.is_gaussian:
                continue
            offset = np.zeros(counted.shape)
            offset[trait] = _WIDE
            expansions = (
                self._finder.expand(self._position, -offset),
                self._expansion,
                self._finder.expand(self._position, offset),
            )
            behind, here, ahead = (-expansion.rows.weights[trait, trait] for expansion in expansions)
            third[trait] = (ahead - behind) / (2 * _WIDE)
            fourth[trait] = (ahead - 2 * here + behind) / _WIDE**2

        variances = np.diagonal(self.error_covariances).T * counted
        skew = self._collected(third * variances, np.zeros(len(self._expansion.cross)))
        of_pairs = skew @ self.factorisation.solve(skew[None])[0] / 8
        return float(of_pairs + (fourth * variances**2 / 8 + third**2 * variances**3 / 12).sum())

    def _determinant_slope(self, change: Expansion) -> tuple[np.ndarray, float]:
        """Of −½ log |C| as the likelihood's curvature changes: by row, and what is not by row."""
        rows, cross, shape = self._leverages
        by_row = (rows * change.rows.weights).sum(axis=(0, 1)) + 2 * (cross * change.cross).sum(axis=(0, 1))
        return -0.5 * by_row, -0.5 * (shape * change.shape.weights).sum()

    def change(self, ahead: Position, behind: Position) -> Expansion:
        """The slope of the expansion, between positions that are a nudge either side of the mode."""
        return _difference(self._finder.expand(ahead), self._finder.expand(behind), 2 * NUDGE)

    @cached_property
    def _shift(self) -> Vector:
        """C⁻¹ times the slope of −½ log |C| in the mode itself, which moves with the variances."""
        finder, position, expansion, layout = self._finder, self._position, self._expansion, self._equations.layout
        if finder.is_quadratic or not self._exact:
            return layout.vector(np.zeros(layout.size))
        by_row, by_shape, blank = [], [], layout.vector(np.zeros(layout.size))
        for unit in np.eye(len(self._by_trait)):
            ahead = finder.expand(position, _ONE_SIDED * unit[:, None] + 0 * expansion.rows.score)
            by_row.append(self._determinant_slope(_difference(ahead, expansion, _ONE_SIDED))[0])
        for k, unit in enumerate(np.eye(len(expansion.cross))):
            ahead = finder.expand(
                finder.call(MixedModelEquations.moved, position, blank._replace(shape=unit), _ONE_SIDED)
            )
            change = _difference(ahead, expansion, _ONE_SIDED)
            rows, rest = self._determinant_slope(change)
            by_shape.append(rows.sum() + rest)
            # A third derivative is the same in any order, and this one of the shapes' block is at hand by row.
            by_row -= 0.5 * np.tensordot(self._leverages[2][k], change.cross, 1)
        return layout.vector(self.factorisation.solve(self._collected(np.array(by_row), np.array(by_shape))[None])[0])

    def slope(self, change: Expansion) -> float:
        """In a parameter of the records' likelihood, which changes the expansion so."""
        (rows, rest), shift = self._determinant_slope(change), self._shift
        following = (change.rows.score * self._predictors(self._equations.layout.flat(shift))).sum()
        return float(change.value + rows.sum() + rest + following + change.shape.score @ shift.shape)

    @cached_property
    def gradients(self) -> list[np.ndarray]:
        """In the entries of each covariance matrix."""
        found, layout = [], self._equations.layout
        each = zip(self._position.random, self._shift.random, self._equations.precisions, strict=True)
        for at, ((z, root), shift, precision) in enumerate(each):
            eye, levels, traces = np.eye(len(z)), sparse.eye_array(z.shape[1]), np.zeros_like(root)
            for a, b in combinations_with_replacement(range(len(z)), 2):
                left, right = layout.of_term(at, eye[[a]], precision), layout.of_term(at, eye[[b]], levels)
                traces[a, b] = traces[b, a] = self.factorisation.inverse_between(left, right).sum()
            following = shift @ (precision @ z.T)
            found.append(
                _unstandardised(z @ (precision @ z.T) + traces + following + following.T - z.shape[1] * eye, root) / 2
            )
        root = self._position.residual_root
        slopes = np.zeros_like(root)
        for (a, b), change in self._residual_changes.items():
            slopes[a, b] = slopes[b, a] = self.slope(change)
        return [*found, _unstandardised(slopes, root)]

    @cached_property
    def _residual_changes(self) -> dict[tuple[int, int], Expansion]:
        """As R = LL′ changes by L E L′, where E is symmetric and has entry (a, b) alone, and its entries sum to 1."""
        if self._problem.design.residuals.prior is None:
            return {}
        position, root, changes = self._position, self._position.residual_root, {}
        for a, b in combinations_with_replacement(range(len(root)), 2):
            unit = (np.outer(root[:, a], root[:, b]) + np.outer(root[:, b], root[:, a])) / 2
            roots = (np.linalg.cholesky(root @ root.T + nudge * unit) for nudge in (NUDGE, -NUDGE))
            changes[a, b] = self.change(*(position._replace(residual_root=own) for own in roots))
        return changes

    def average_information(self, slopes: list[np.ndarray]) -> np.ndarray:
        """½ y′P V̇ P V̇ P y (Gilmour et al.

        1995), for each matrix's slopes in some coordinates, by coordinate first.
        """
        weights, position = self._expansion.rows.weights, self._position
        variates = np.zeros((len(slopes[0]), *weights.shape[1:]))
        each = zip(self._problem.design.random, self._equations.incidences, position.random, slopes, strict=False)
        for term, incidences, (z, root), slope in each:
            effects = slope @ np.linalg.solve(root.T, z)
            for k, (trait, incidence) in enumerate(zip(term.predictors, incidences, strict=True)):
                variates[:, trait] += effects[:, k] @ incidence.T
        if self._residual_changes and self._finder.is_quadratic:
            inverse = np.linalg.inv(position.residual_root)
            standard, changes = inverse @ slopes[-1] @ inverse.T, self._residual_changes.items()
            pulls = sum(standard[:, a, b, None, None] * (2 - (a == b)) * own.rows.score for (a, b), own in changes)
            filled = weights.T + np.eye(len(weights)) * ~self._problem.records.observed.T[:, None]
            variates -= np.linalg.solve(filled, np.transpose(pulls)).T
        weighted = np.einsum("abr,kbr->kar", weights, variates)
        rights = np.array(
            [
                self._collected(own, np.tensordot(self._expansion.cross, f, 2))
                for own, f in zip(weighted, variates, strict=True)
            ]
        )
        return 0.5 * (np.tensordot(variates, weighted, ((1, 2), (1, 2))) - rights @ self.factorisation.solve(rights).T)


def _difference(ahead: Expansion, behind: Expansion, distance: float) -> Expansion:
    return jax.tree.map(lambda one, other: (one - other) / distance, ahead, behind)


def _unstandardised(gradient: np.ndarray, root: np.ndarray) -> np.ndarray:
    inverse = np.linalg.inv(root)
    return inverse.T @ gradient @ inverse
