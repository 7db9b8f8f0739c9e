"""The parameters of the summary, as functions of the covariance matrices and the traits' shapes."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import jax
import numpy as np

from jaxgen.design.covariances import Component, Matrix
from jaxgen.design.families import LabelledFamily
from jaxgen.design.random import GENETIC, LabelledTerm
from jaxgen.errors import suggest
from jaxgen.model.joint import Dispersion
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
    """Turns draws of a `Dispersion` into named draws in the user's units."""

    def __init__(
        self,
        model: Model,
        terms: list[LabelledTerm],
        families: list[LabelledFamily],
        residual: Matrix,
        residual_pairs: Sequence[tuple[int, int]],
    ) -> None:
        self._traits, self._terms, self._families = [trait.name for trait in model.trait], terms, families
        self.matrices = [*(term.matrix for term in terms), residual]
        self._residual_pairs = list(residual_pairs)
        self._derived = {name: parse_expression(text) for name, text in model.derived.items()}
        self.template = Dispersion([np.eye(len(m.components)) for m in self.matrices], [f.blank for f in families])
        self.names = list(self.basic(self.template))
        reserved = {"chain", "draw", "h2", *(name.partition("[")[0] for name in self.names)}
        for name, expression in self._derived.items():
            if name.removesuffix("_label") in reserved:
                raise KeyProblem(("derived", name), "jaxgen uses this name itself. Choose another.")
            for used in expression.names:
                if used not in self.names:
                    raise KeyProblem(("derived", name), f"there is no parameter '{used}'. {suggest(used, self.names)}")
            self.names.append(name)

    def __call__(self, dispersion: Dispersion) -> Named:
        named, shape = self.basic(dispersion), dispersion.roots[-1].shape[:-2]
        for name, expression in self._derived.items():
            named[name] = expression.evaluate(named) + np.zeros(shape)
        return named

    def basic(self, dispersion: Dispersion) -> Named:
        """All but the derived parameters."""
        roots, shapes = jax.tree.map(lambda x: np.array(x, float), dispersion)
        covariances, named = [], Named()
        for matrix, root in zip(self.matrices, roots, strict=True):
            # What is known is reported as it was given, not as float32 holds it.
            root = np.tril(root) if matrix.known_root is None else matrix.known_root + 0 * root
            covariances.append(root @ np.swapaxes(root, -1, -2))
        ordinal = [at for at, family in enumerate(self._families) if family.trait.is_ordinal]
        covariances[-1][..., ordinal, ordinal] = 1
        with np.errstate(all="ignore"):
            for matrix, covariance in zip(self.matrices, covariances, strict=True):
                named |= dict(self._entries(matrix, covariance))
            for trait, (family, shape) in enumerate(zip(self._families, shapes, strict=True)):
                named |= dict(family.parameters(shape))
                named |= dict(self._ratios(trait, covariances, family.variance_multipliers(shape)))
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

    def _ratios(
        self, trait: int, covariances: list[np.ndarray], multipliers: Named
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Shares of the variance of one record of weight 1. Slopes count as they do in the average record."""
        name, explained, by_group, genetic = self._traits[trait], 0.0, {}, None
        for term, covariance in zip(self._terms, covariances, strict=False):
            components = term.matrix.components
            products = covariance * term.moments * [component.trait == trait for component in components]
            variance = (products * [[_relationship(a, b) for a in components] for b in components]).sum(axis=(-2, -1))
            explained = explained + variance
            if term.matrix.name == GENETIC:
                genetic = _GeneticVariances([c if c.trait == trait else None for c in components], products)
            elif any(component.trait == trait for component in components):
                by_group[components[0].group] = variance
        if genetic is None:
            return

        roles = {"h2": genetic.direct, "h2_maternal": genetic.maternal}
        shares = {kind: genetic.covariance(weights, weights) for kind, weights in roles.items() if weights is not None}
        if "h2" in shares and genetic.animal_column in by_group:
            shares["repeatability"] = shares["h2"] + by_group[genetic.animal_column]
        for kind, variance in shares.items():
            for label, multiplier in multipliers.items():
                yield f"{kind}[{name}{label}]", variance / (explained + covariances[-1][..., trait, trait] * multiplier)
        if genetic.direct is not None and genetic.maternal is not None:
            covariance = genetic.covariance(genetic.direct, genetic.maternal)
            yield f"cor_direct_maternal[{name}]", covariance / np.sqrt(shares["h2"] * shares["h2_maternal"])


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
