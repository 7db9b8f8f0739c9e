"""Recursion between traits: its levels, whether it is identified, and the case where it acts on observed values."""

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


def _is_gaussian(trait: Trait) -> bool:
    """Whether its records are one Gaussian value each, if perhaps on another scale or censored."""
    return trait.mixed == 1 and not issubclass(outcome_class(trait), LatentOutcome)


def _takes(effect: Trait, cause: str) -> bool:
    return any((Variable(cause, function),) in effect.terms.fixed for function in ("", "linear"))


def with_observed_causes(model: Model) -> Model:
    """With each cause as a covariate of its effect, if the recursion's levels include the observed values."""
    if model.recursion is None or OBSERVED not in (model.recursion.levels or ()):
        return model
    traits = list(model.trait)
    for cause, effect in model.arrows:
        if not _takes(traits[effect], name := model.names[cause]):
            traits[effect] = traits[effect].changed(formula=f"{traits[effect].formula} + linear(`{name}`)")
    return model.model_copy(update={"trait": traits})


def check_levels(model: Model, matrices: list[CovarianceMatrix]) -> None:
    if model.recursion is None:
        return
    able = [*dict.fromkeys(m.level for m in matrices if recursive_paths(model, m.components)), OBSERVED]
    for level in set(model.recursion.levels or ()) - set(able):
        reason = f"'{level}' is not a covariance matrix with the same effect on a cause and on what it acts on."
        raise KeyProblem(("recursion", "levels"), f"{reason} {suggest(level, able)}")
    with_paths = [matrix for matrix in matrices if matrix.pattern.paths]
    if model.recursion.equal and (len(with_paths) < 2 or OBSERVED in (model.recursion.levels or ())):
        raise KeyProblem(("recursion", "equal"), "it needs two or more covariance matrices as levels, and no other.")
    for matrix in (m for m in with_paths if model.recursion.equal and m.prior is None):
        raise KeyProblem(("recursion", "equal"), f"'{matrix.name}' is known, and so is its λ. Set the others' instead.")


def _is_identified(model: Model, cause: int, effect: int, matrices: list[CovarianceMatrix]) -> bool:
    """Something must move the cause without moving the effect in a way that is free to mimic it."""
    first, second = model.trait[cause], model.trait[effect]
    if not _is_gaussian(first) or first.is_transformed or first.censored:
        return True  # the covariate is not the latent value that the covariances belong to
    if set(map(frozenset, first.terms.fixed)) - set(map(frozenset, [INTERCEPT, *second.terms.fixed])):
        return True
    for matrix in matrices:
        components, free = matrix.components, set(map(frozenset, matrix.pattern.correlated()))
        on_effect = [k for k, c in enumerate(components) if c.trait == effect and c.is_on_mean]
        for k in (k for k, c in enumerate(components) if c.trait == cause and c.is_on_mean):
            same = [j for j in on_effect if components[j].counterpart == components[k].counterpart]
            if matrix.prior is None or not any({j, k} in free for j in same):
                return True
    return False


@dataclass(frozen=True)
class ObservedRecursion:
    """Traits that are covariates of others. Each path's λ is its offset plus weights on the first fixed effects."""

    names: list[str]
    paths: forms.Pairs
    weights: np.ndarray
    offsets: np.ndarray
    is_linear: bool

    @classmethod
    def find(
        cls, model: Model, matrices: list[CovarianceMatrix], effects: pd.DataFrame, contrasts: sparse.csr_array
    ) -> Self:
        names, rows = model.names, dict[tuple[int, int], int]()
        for effect, trait in enumerate(model.trait):
            for cause, name in enumerate(names):
                named = effects["component"].eq(f"{trait.name}.{name}") & effects["level"].eq(name)
                if _takes(trait, name) and named.any():
                    rows[cause, effect] = int(named.argmax())
        for cause, effect in (path for path in rows if not _is_identified(model, *path, matrices)):
            levels = [m.name for m in matrices if {cause, effect} <= {c.trait for c in m.components}]
            raise KeyProblem(
                ("recursion",) if model.recursion else ("trait",),
                f"the model is not identified. {names[cause]} is a covariate of {names[effect]}, and their covariances "
                f"are free in {listing(levels)}, so any slope fits alike. Remove the covariate, or make one of those "
                'covariances 0, as with structure = "diagonal" under [covariance.residual].',
            )
        weights = contrasts[list(rows.values())]
        is_linear = all(_is_gaussian(model.trait[t]) and not model.trait[t].is_transformed for t, _ in rows)
        traced = weights[:, : weights.indices.max(initial=-1) + 1].toarray()
        return cls(names, tuple(rows), traced, effects["offset"].to_numpy()[list(rows.values())], is_linear)

    def slopes(self, fixed: np.ndarray) -> np.ndarray:
        return fixed[..., : self.weights.shape[1]] @ self.weights.T + self.offsets

    def named(self, slopes: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        return ((f"lambda[{self.names[a]},{self.names[b]}]", slopes[..., k]) for k, (a, b) in enumerate(self.paths))

    def carry(self, slopes: np.ndarray, matrix: CovarianceMatrix) -> np.ndarray | None:
        """What takes a matrix's effects to their totals, or None if a cause has one that its effect lacks."""
        places = {(c.trait, c.counterpart): k for k, c in enumerate(matrix.components)}
        own = [
            (at, places[trait, key], places.get((effect, key)))
            for at, (cause, effect) in enumerate(self.paths)
            for trait, key in places
            if trait == cause and not key[0]
        ]
        paths = tuple((a, b) for _, a, b in own if b is not None)
        if len(paths) < len(own):
            return None
        return forms.total_effects(slopes[..., [at for at, *_ in own]], paths, len(places))
