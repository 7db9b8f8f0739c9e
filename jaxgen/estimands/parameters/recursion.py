"""Recursion between traits: its levels, whether it is identified, and the case where it acts on observed values.

A path leads from one trait, its cause, to another, its effect. Its coefficient is λ.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.design.covariances.patterns import recursive_paths
from jaxgen.errors import listing, suggest
from jaxgen.families.interface import LatentOutcome, outcome_class
from jaxgen.model.covariances import forms
from jaxgen.spec.formula import INTERCEPT, Variable
from jaxgen.spec.model import OBSERVED, Model
from jaxgen.spec.section import KeyProblem
from jaxgen.spec.trait import Trait


def with_observed_causes(model: Model) -> Model:
    """The model with each cause as a covariate of its effect, if the recursion's levels include the observed values."""
    if model.recursion is None or OBSERVED not in (model.recursion.levels or ()):
        return model
    traits = list(model.trait)
    for cause, effect in model.arrows:
        cause_name = model.names[cause]
        if not _has_covariate(traits[effect], cause_name):
            traits[effect] = traits[effect].changed(formula=f"{traits[effect].formula} + linear(`{cause_name}`)")
    return model.model_copy(update={"trait": traits})


def check_levels(model: Model, matrices: list[CovarianceMatrix]) -> None:
    """Refuse a level at which the recursion cannot act, and `equal` where the levels cannot share their λs."""
    if model.recursion is None:
        return
    levels = model.recursion.levels or ()
    matrix_levels = [matrix.level for matrix in matrices if recursive_paths(model, matrix.components)]
    possible_levels = [*dict.fromkeys(matrix_levels), OBSERVED]
    for level in levels:
        if level not in possible_levels:
            reason = f"'{level}' is not a covariance matrix with the same effect on a cause and on what it acts on."
            raise KeyProblem(("recursion", "levels"), f"{reason} {suggest(level, possible_levels)}")

    if not model.recursion.equal:
        return
    with_paths = [matrix for matrix in matrices if matrix.pattern.paths]
    if len(with_paths) < 2 or OBSERVED in levels:
        raise KeyProblem(("recursion", "equal"), "it needs two or more covariance matrices as levels, and no other.")
    for matrix in with_paths:
        if matrix.prior is None:
            reason = f"'{matrix.name}' is known, and so is its λ. Set the others' instead."
            raise KeyProblem(("recursion", "equal"), reason)


@dataclass(frozen=True)
class ObservedRecursion:
    """The `paths` along which one trait is a covariate of another. `names` are those of all traits.

    Each path's λ is its offset plus its `weights` on the first fixed effects. The recursion `is_linear` if every cause
    is Gaussian on the scale of its records.
    """

    names: list[str]
    paths: forms.Pairs
    weights: np.ndarray
    offsets: np.ndarray
    is_linear: bool

    @classmethod
    def find(
        cls, model: Model, matrices: list[CovarianceMatrix], effects: pd.DataFrame, contrasts: sparse.csr_array
    ) -> Self:
        """Find the paths in the table of fixed `effects`, and refuse any that is not identified."""
        row_of_path = _rows_of_slopes(model, effects)
        for cause, effect in row_of_path:
            if not _is_identified(model, cause, effect, matrices):
                raise _not_identified(model, cause, effect, matrices)

        rows = list(row_of_path.values())
        weights = contrasts[rows]
        columns_needed = weights.indices.max(initial=-1) + 1
        return cls(
            names=model.names,
            paths=tuple(row_of_path),
            weights=weights[:, :columns_needed].toarray(),
            offsets=effects["offset"].to_numpy()[rows],
            is_linear=all(_is_linear(model.trait[cause]) for cause, _ in row_of_path),
        )

    def slopes(self, fixed: np.ndarray) -> np.ndarray:
        """Each path's λ, from the fixed vector or its first entries."""
        return fixed[..., : self.weights.shape[1]] @ self.weights.T + self.offsets

    def named(self, slopes: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Each path's λ, with its name in the summary."""
        for path, (cause, effect) in enumerate(self.paths):
            yield f"lambda[{self.names[cause]},{self.names[effect]}]", slopes[..., path]

    def to_totals(self, slopes: np.ndarray, matrix: CovarianceMatrix) -> np.ndarray | None:
        """(I − Λ)⁻¹, which adds to each of a matrix's components all that reaches it along the paths.

        It is None if a cause has a component that its effect lacks.
        """
        place_of = {
            (component.trait, component.counterpart): index for index, component in enumerate(matrix.components)
        }
        between_traits = []
        between_components = []
        for path, (cause, effect) in enumerate(self.paths):
            for (trait, counterpart), place in place_of.items():
                if trait != cause or matrix.components[place].part:
                    continue
                if (effect, counterpart) not in place_of:
                    return None
                between_traits.append(path)
                between_components.append((place, place_of[effect, counterpart]))
        return forms.total_effects(slopes[..., between_traits], tuple(between_components), len(place_of))


def _has_covariate(trait: Trait, column: str) -> bool:
    return any((Variable(column, function),) in trait.terms.fixed for function in ("", "linear"))


def _is_linear(trait: Trait) -> bool:
    """Whether each of its records is one Gaussian value, without a transformation, though perhaps censored."""
    return trait.mixture_size == 1 and not issubclass(outcome_class(trait), LatentOutcome) and not trait.is_transformed


def _rows_of_slopes(model: Model, effects: pd.DataFrame) -> dict[tuple[int, int], int]:
    """By cause and effect, the row of the table of fixed effects that holds the slope of one on the other."""
    rows = {}
    for effect, trait in enumerate(model.trait):
        for cause, cause_name in enumerate(model.names):
            if not _has_covariate(trait, cause_name):
                continue
            is_slope = effects["component"].eq(f"{trait.name}.{cause_name}") & effects["level"].eq(cause_name)
            if is_slope.any():
                rows[cause, effect] = int(is_slope.argmax())
    return rows


def _is_identified(model: Model, cause: int, effect: int, matrices: list[CovarianceMatrix]) -> bool:
    """Whether something moves the cause without moving the effect in a way that is free to mimic the path."""
    cause_trait = model.trait[cause]
    if not _is_linear(cause_trait) or cause_trait.censored:
        return True  # the covariate is not the latent value that the covariances belong to
    terms_of_effect = {frozenset(term) for term in [INTERCEPT, *model.trait[effect].terms.fixed]}
    has_fixed_instrument = any(frozenset(term) not in terms_of_effect for term in cause_trait.terms.fixed)
    return has_fixed_instrument or any(_has_random_instrument(matrix, cause, effect) for matrix in matrices)


def _has_random_instrument(matrix: CovarianceMatrix, cause: int, effect: int) -> bool:
    """Whether the cause has a component here without a free covariance with the same component of the effect."""
    on_means = [(index, component) for index, component in enumerate(matrix.components) if component.is_on_mean]
    of_cause = {index: component.counterpart for index, component in on_means if component.trait == cause}
    of_effect = {index: component.counterpart for index, component in on_means if component.trait == effect}
    if matrix.prior is None:
        return bool(of_cause)

    free_pairs = {frozenset(pair) for pair in matrix.pattern.correlated()}
    for index, counterpart in of_cause.items():
        partners = [partner for partner in of_effect if of_effect[partner] == counterpart]
        if not any({index, partner} in free_pairs for partner in partners):
            return True
    return False


def _not_identified(model: Model, cause: int, effect: int, matrices: list[CovarianceMatrix]) -> KeyProblem:
    with_both_traits = []
    for matrix in matrices:
        traits = {component.trait for component in matrix.components}
        if cause in traits and effect in traits:
            with_both_traits.append(matrix.name)
    return KeyProblem(
        ("recursion",) if model.recursion else ("trait",),
        f"the model is not identified. {model.names[cause]} is a covariate of {model.names[effect]}, and their "
        f"covariances are free in {listing(with_both_traits)}, so any slope fits alike. Remove the covariate, or make "
        'one of those covariances 0, as with structure = "diagonal" under [covariance.residual].',
    )
