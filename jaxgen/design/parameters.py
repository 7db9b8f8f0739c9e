"""The parameters of the summary, as functions of the covariance matrices."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from jaxgen.design.covariances import Component, Matrix
from jaxgen.design.random import GENETIC, LabelledTerm
from jaxgen.errors import suggest
from jaxgen.spec.arithmetic import parse_expression
from jaxgen.spec.formula import INDEPENDENT
from jaxgen.spec.model import Model
from jaxgen.spec.section import KeyProblem

Named = dict[str, np.ndarray]

# The relationship of the animals behind two roles, in the record of a non-inbred animal with unrelated parents.
_RELATIONSHIP = {
    ("animal", "maternal"): 0.5,
    ("animal", "sire"): 0.5,
    ("animal", "mgs"): 0.25,
    ("maternal", "mgs"): 0.5,
}
_RESERVED = ("var", "cov", "cor", "h2", "h2_maternal", "cor_direct_maternal", "repeatability", "chain", "draw")


def reported_components(matrix: Matrix, traits: list[str]) -> Named:
    """Each reported component's weights on the matrix's own. Sire models add direct and maternal effects."""
    own = dict(zip((c.name for c in matrix.components), np.eye(len(matrix.components)), strict=True))
    by_role = {(c.trait, c.slope, c.role): own[c.name] for c in matrix.components}
    for (trait, slope, role), sire in by_role.items():
        if role == "sire" and not any(c.trait == trait and c.role in ("animal", "maternal") for c in matrix.components):
            suffix = f".{slope}" if slope else ""
            own[f"{traits[trait]}.direct{suffix}"] = 2 * sire
            if (grandsire := by_role.get((trait, slope, "mgs"))) is not None:
                own[f"{traits[trait]}.maternal{suffix}"] = 2 * grandsire - sire
    return own


class Parameters:
    """Turns draws of every matrix's root, the residual's last, into named draws in the user's units."""

    def __init__(
        self, model: Model, terms: list[LabelledTerm], residual: Matrix, residual_pairs: Sequence[tuple[int, int]]
    ) -> None:
        self._traits, self._terms = [trait.name for trait in model.trait], terms
        self.matrices = [*(term.matrix for term in terms), residual]
        self._residual_pairs = list(residual_pairs)
        self._derived = {name: parse_expression(text) for name, text in model.derived.items()}
        known = list(self.basic([np.eye(len(matrix.components)) for matrix in self.matrices]))
        for name, expression in self._derived.items():
            if name.removesuffix("_label") in _RESERVED:
                raise KeyProblem(("derived", name), "jaxgen uses this name itself. Choose another.")
            for used in expression.names:
                if used not in known:
                    raise KeyProblem(("derived", name), f"there is no parameter '{used}'. {suggest(used, known)}")
            known.append(name)
        self.names = known

    def __call__(self, roots: Sequence[np.ndarray]) -> Named:
        named, shape = self.basic(roots), roots[-1].shape[:-2]
        for name, expression in self._derived.items():
            named[name] = expression.evaluate(named) + np.zeros(shape)
        return named

    def basic(self, roots: Sequence[np.ndarray]) -> Named:
        """All but the derived parameters."""
        # A known matrix is reported as it was given, not as float32 holds it.
        exact = [np.float64(root) if m.known_root is None else m.known_root + np.zeros(np.shape(root))
                 for m, root in zip(self.matrices, roots, strict=True)]  # fmt: skip
        covariances = [root @ np.swapaxes(root, -1, -2) for root in exact]
        named: Named = {}
        with np.errstate(all="ignore"):
            for matrix, covariance in zip(self.matrices, covariances, strict=True):
                named |= self._entries(matrix, covariance)
            for trait in range(len(self._traits)):
                named |= self._ratios(trait, covariances)
        return named

    def _entries(self, matrix: Matrix, covariance: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        reported, p = reported_components(matrix, self._traits), len(matrix.components)
        names, weights = list(reported), np.array(list(reported.values())) * matrix.units
        values = weights @ covariance @ weights.T
        own_pairs = self._residual_pairs if matrix is self.matrices[-1] else list(combinations(range(p), 2))
        pairs = [*own_pairs, *combinations(range(p, len(names)), 2)]
        yield from ((f"var[{name}]", values[..., k, k]) for k, name in enumerate(names))
        yield from ((f"cov[{names[a]},{names[b]}]", values[..., a, b]) for a, b in pairs)
        for a, b in pairs:
            yield f"cor[{names[a]},{names[b]}]", values[..., a, b] / np.sqrt(values[..., a, a] * values[..., b, b])

    def _ratios(self, trait: int, covariances: list[np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
        """Shares of the variance of one record of weight 1. Slopes count as they do in the average record."""
        name, total = self._traits[trait], covariances[-1][..., trait, trait]
        by_group, genetic = {}, None
        for term, covariance in zip(self._terms, covariances, strict=False):
            components = term.matrix.components
            products = covariance * term.moments * [component.trait == trait for component in components]
            variance = (products * [[_relationship(a, b) for a in components] for b in components]).sum(axis=(-2, -1))
            total = total + variance
            if term.matrix.name == GENETIC:
                genetic = _GeneticVariances([c if c.trait == trait else None for c in components], products)
            elif any(component.trait == trait for component in components):
                by_group[components[0].group] = variance
        if genetic is None:
            return

        direct, maternal = genetic.direct, genetic.maternal
        if direct is not None:
            yield f"h2[{name}]", genetic.covariance(direct, direct) / total
        if maternal is not None:
            yield f"h2_maternal[{name}]", genetic.covariance(maternal, maternal) / total
        if direct is not None and maternal is not None:
            scale = np.sqrt(genetic.covariance(direct, direct) * genetic.covariance(maternal, maternal))
            yield f"cor_direct_maternal[{name}]", genetic.covariance(direct, maternal) / scale
        if direct is not None and genetic.animal_column in by_group:
            yield (
                f"repeatability[{name}]",
                (genetic.covariance(direct, direct) + by_group[genetic.animal_column]) / total,
            )


class _GeneticVariances:
    """One trait's direct and maternal effects, as weights on the genetic components."""

    def __init__(self, components: list[Component | None], products: np.ndarray) -> None:
        roles = np.array([component.role if component else "" for component in components])
        has = {role: 1.0 * (roles == role) for role in set(roles)}
        self._products = products
        self.animal_column = next((c.group for c in components if c and c.role == "animal"), None)
        self.direct, self.maternal = has.get("animal"), has.get("maternal")
        if self.direct is None and "sire" in has:
            self.direct = 2 * has["sire"]
            # A dam's effect in a sire model holds half her direct effect too, as a grandsire's holds a quarter of his.
            if self.maternal is not None:
                self.maternal = self.maternal - has["sire"]
            elif "mgs" in has:
                self.maternal = 2 * has["mgs"] - has["sire"]

    def covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first @ self._products @ second


def _relationship(a: Component, b: Component) -> float:
    if a.role == b.role or a.role == INDEPENDENT:
        return 1.0
    return _RELATIONSHIP.get((a.role, b.role)) or _RELATIONSHIP.get((b.role, a.role), 0.0)
