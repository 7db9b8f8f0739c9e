"""The slopes of the marginal log likelihood, and its average information.

They ask the equations' inverse for solves, traces and error covariances, but never for a log-determinant.
"""

from functools import cached_property
from itertools import combinations_with_replacement

import jax
import numpy as np
from jaxtyping import Float
from scipy.sparse.linalg import spsolve

from jaxgen.linalg.arrays import flattened
from jaxgen.mme.equations.matrix_free import Expansion, MixedModelEquations
from jaxgen.mme.equations.unknowns import Vector
from jaxgen.mme.variances.laplace import Laplace, RelationshipSlope
from jaxgen.model.position import Position

# Differences with these steps stand in for third derivatives.
CENTRAL_STEP = 1e-4
_FORWARD_STEP = 1e-6

MatrixSlopes = list[Float[np.ndarray, "coordinate component component"]]
"""The slope of each covariance matrix, the residual's last, in each of some coordinates."""


class LikelihoodDerivatives:
    """The derivatives at one set of variances.

    The mode moves with the variances, and C's weights move with the mode. With `holds_weights` the slopes ignore that,
    as approximate EM does.
    """

    def __init__(self, laplace: Laplace, holds_weights: bool) -> None:
        self._laplace = laplace
        self._holds_weights = holds_weights
        self._finder = laplace.likelihood.finder
        self._assembled = laplace.likelihood.assembled
        self._layout = self._finder.layout
        self._position = laplace.mode.position
        self._expansion = laplace.mode.expansion

    def expansion_slope(self, ahead: Position, behind: Position) -> Expansion:
        """The slope of the expansion, from positions that lie a `CENTRAL_STEP` either side of the mode."""
        return _difference_quotient(self._finder.expand(ahead), self._finder.expand(behind), 2 * CENTRAL_STEP)

    def slope(self, expansion_slope: Expansion) -> float:
        """The slope in a parameter of the records' likelihood, given that of the expansion."""
        determinant_by_row, determinant_of_family = self._determinant_slope(expansion_slope)
        adjoint_by_row = self._laplace.to_rows(flattened(self._adjoint))
        through_effects = (expansion_slope.rows.score * adjoint_by_row).sum()
        through_family = expansion_slope.family.score @ self._adjoint.family
        at_fixed_mode = expansion_slope.value + determinant_by_row.sum() + determinant_of_family
        return float(at_fixed_mode + through_effects + through_family)

    def _determinant_slope(self, expansion_slope: Expansion) -> tuple[Float[np.ndarray, " row"], float]:
        """−½ tr(C⁻¹Ċ), the slope of −½ log |C|: each row's part, and that of the families' parameters' block."""
        errors = self._laplace.error_covariances
        of_weights = (errors.rows * expansion_slope.rows.weights).sum(axis=(0, 1))
        of_border = 2 * (errors.cross * expansion_slope.cross).sum(axis=(0, 1))
        of_family = (errors.family * expansion_slope.family.weights).sum()
        return -0.5 * (of_weights + of_border), -0.5 * of_family

    @cached_property
    def _adjoint(self) -> Vector:
        """C⁻¹ times the slope of −½ log |C| in the mode itself.

        A parameter that changes the gradient by g moves the mode by C⁻¹g, and so changes −½ log |C| by g′ times this.
        """
        finder = self._finder
        zero = self._layout.vector(np.zeros(self._layout.size))
        if finder.is_gaussian or self._holds_weights:
            return zero

        in_predictors = np.zeros_like(self._expansion.rows.score)
        for trait in range(len(in_predictors)):
            offset = np.zeros_like(in_predictors)
            offset[trait] = _FORWARD_STEP
            in_predictors[trait], _ = self._determinant_slope(self._forward_slope(self._position, offset))

        in_family = np.zeros(self._layout.family_size)
        for direction, unit in enumerate(np.eye(len(in_family))):
            ahead = finder.call(MixedModelEquations.moved, self._position, zero._replace(family=unit), _FORWARD_STEP)
            expansion_slope = self._forward_slope(ahead)
            by_row, of_family = self._determinant_slope(expansion_slope)
            in_family[direction] = by_row.sum() + of_family
            # The families' block changes with each row's predictors too. A third derivative is the same in any order,
            # so that change is the border's in this direction.
            family_errors = self._laplace.error_covariances.family[direction]
            in_predictors -= 0.5 * np.tensordot(family_errors, expansion_slope.cross, 1)

        in_mode = self._laplace.to_equations(in_predictors, in_family)
        return self._layout.vector(self._laplace.inverse.solve(in_mode[None])[0])

    def _forward_slope(self, position: Position, offset: np.ndarray | None = None) -> Expansion:
        return _difference_quotient(self._finder.expand(position, offset), self._expansion, _FORWARD_STEP)

    @cached_property
    def matrix_gradients(self) -> list[Float[np.ndarray, "component component"]]:
        """The gradient in the entries of each covariance matrix, the residual's last."""
        of_terms = [self._term_gradient(term) for term in range(len(self._position.random))]
        return [*of_terms, self._residual_gradient()]

    def _term_gradient(self, term: int) -> np.ndarray:
        """½ L⁻ᵀ (zA⁻¹z′ − its expectation) L⁻¹, with what the mode's moving adds."""
        z, root = self._position.random[term]
        weighted = self._finder.equations.design.precision(term, self._position).times_on_host(z).T
        through_mode = self._adjoint.random[term] @ weighted
        excess = z @ weighted - self._laplace.expected_squares(term) + through_mode + through_mode.T
        return unstandardised(excess, root) / 2

    @cached_property
    def relationship_gradient(self) -> Float[np.ndarray, " entry"]:
        """−½ (tr zQ̇z′ − its expectation) for each slope Q̇ of an A⁻¹, with what the mode's moving adds."""
        gradient = self._laplace.expected_slope_squares() / 2
        for entry, slope in enumerate(self._laplace.relationship_slopes):
            z = self._position.random[slope.term].standardised
            gradient[entry] -= np.vdot(z / 2 + self._adjoint.random[slope.term], z @ slope.of_inverse)
        return gradient

    def _residual_gradient(self) -> np.ndarray:
        root = self._position.residual_root
        standardised = np.zeros_like(root)
        for (a, b), expansion_slope in self._slopes_in_residual_matrix.items():
            standardised[a, b] = standardised[b, a] = self.slope(expansion_slope)
        return unstandardised(standardised, root)

    @cached_property
    def _slopes_in_residual_matrix(self) -> dict[tuple[int, int], Expansion]:
        """The expansion's slopes as R = LL′ changes by LEL′, or none if R is known.

        E is symmetric, is 0 but for entries (a, b) and (b, a), and sums to 1.
        """
        if self._finder.equations.design.residuals.prior is None:
            return {}
        position = self._position
        root = position.residual_root
        slopes = {}
        for a, b in combinations_with_replacement(range(len(root)), 2):
            change = CENTRAL_STEP * ((np.outer(root[:, a], root[:, b]) + np.outer(root[:, b], root[:, a])) / 2)
            ahead = position._replace(residual_root=np.linalg.cholesky(root @ root.T + change))
            behind = position._replace(residual_root=np.linalg.cholesky(root @ root.T - change))
            slopes[a, b] = self.expansion_slope(ahead, behind)
        return slopes

    def average_information(
        self, matrix_slopes: MatrixSlopes, of_relationships: Float[np.ndarray, "entry coordinate"]
    ) -> Float[np.ndarray, "coordinate coordinate"]:
        """½ y′P V̇ P V̇ P y (Gilmour et al. 1995), which is ½ f′Pf for the working variates f = V̇Py.

        `of_relationships` holds the slopes of the relationships' parameters.
        """
        *term_slopes, residual_slopes = matrix_slopes
        variates = self._variates_of_terms(term_slopes, coordinate_count=len(residual_slopes))
        for weights, slope in zip(of_relationships, self._laplace.relationship_slopes, strict=True):
            variates += np.multiply.outer(weights, self._variate_of_relationship(slope))
        if self._slopes_in_residual_matrix and self._finder.is_gaussian:
            variates += self._variates_of_residuals(residual_slopes)

        # f′Pf = f′Df − (W′Df)′ C⁻¹ (W′Df)
        weighted = np.einsum("abr,kbr->kar", self._expansion.rows.weights, variates)
        right_sides = np.empty((len(variates), self._layout.size))
        for coordinate, variate in enumerate(variates):
            of_family = np.tensordot(self._expansion.cross, variate, 2)
            right_sides[coordinate] = self._laplace.to_equations(weighted[coordinate], of_family)
        total = np.tensordot(variates, weighted, ((1, 2), (1, 2)))
        return 0.5 * (total - self._laplace.inverse_form(right_sides))

    def _variates_of_terms(
        self, term_slopes: MatrixSlopes, coordinate_count: int
    ) -> Float[np.ndarray, "coordinate trait row"]:
        """Z Ġ G⁻¹u, summed over the terms."""
        variates = np.zeros((coordinate_count, *self._expansion.rows.score.shape))
        for term_index, term in enumerate(self._finder.equations.design.random):
            z, root = self._position.random[term_index]
            by_level = term_slopes[term_index] @ np.linalg.solve(root.T, z)
            incidences = self._assembled.random_incidences[term_index]
            for component, trait in enumerate(term.predictors):
                variates[:, trait] += by_level[:, component] @ incidences[component].T
        return variates

    def _variate_of_relationship(self, slope: RelationshipSlope) -> Float[np.ndarray, "trait row"]:
        """Z ȦA⁻¹u, which is −Z AQ̇u."""
        z = self._position.random[slope.term].standardised
        inverse = self._assembled.relationship_inverse(slope.term, self._position)
        unknowns = self._layout.vector(np.zeros(self._layout.size))
        by_level = -spsolve(inverse.tocsc(), slope.of_inverse @ z.T).T.reshape(z.shape)
        return self._laplace.to_rows(flattened(unknowns.with_terms({slope.term: lambda _: by_level})))

    def _variates_of_residuals(self, residual_slopes: np.ndarray) -> Float[np.ndarray, "coordinate trait row"]:
        """Ṙ R⁻¹e, which is −R times the slope of the score R⁻¹e."""
        inverse_root = np.linalg.inv(self._position.residual_root)
        standardised = inverse_root @ residual_slopes @ inverse_root.T
        weights = self._expansion.rows.weights
        score_slopes = np.zeros((len(residual_slopes), *weights.shape[1:]))
        for (a, b), expansion_slope in self._slopes_in_residual_matrix.items():
            entry_count = 1 if a == b else 2
            score_slopes += standardised[:, a, b, None, None] * entry_count * expansion_slope.rows.score

        return -np.linalg.solve(self._laplace.invertible_weights, score_slopes.T).T


def _difference_quotient(ahead: Expansion, behind: Expansion, distance: float) -> Expansion:
    return jax.tree.map(lambda one, other: (one - other) / distance, ahead, behind)


def unstandardised(gradient: np.ndarray, root: np.ndarray) -> np.ndarray:
    """From a gradient in E, where a matrix LL′ changes by LEL′, to the gradient in that matrix."""
    inverse_root = np.linalg.inv(root)
    return inverse_root.T @ gradient @ inverse_root
