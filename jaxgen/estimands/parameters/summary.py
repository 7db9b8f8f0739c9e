"""The parameters of the summary, as functions of the covariance matrices and the traits' shapes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import jax
import numpy as np

from jaxgen.design.covariances.components import reported_components
from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.design.families import LabelledFamily
from jaxgen.design.random import LabelledTerm
from jaxgen.errors import suggest
from jaxgen.estimands.parameters.heritability import Heritability, NamedValues
from jaxgen.estimands.parameters.recursion import ObservedRecursion
from jaxgen.estimands.publishing import indices
from jaxgen.model.covariances import forms
from jaxgen.model.covariances.priors import Structured
from jaxgen.model.position import Dispersion
from jaxgen.spec.arithmetic import Expression, parse_expression
from jaxgen.spec.model import GENETIC, Model
from jaxgen.spec.section import KeyProblem


@dataclass(frozen=True)
class Summary:
    """Turns draws of a `Dispersion` into named draws in the user's units. The residual's matrix is the last."""

    model: Model
    matrices: list[CovarianceMatrix]
    terms: list[LabelledTerm]
    families: list[LabelledFamily]
    heritabilities: list[Heritability]
    observed: ObservedRecursion
    known: dict[str, float]

    @cached_property
    def template(self) -> Dispersion:
        roots = [np.eye(len(matrix.components)) for matrix in self.matrices]
        of_families = [family.parameters.initial for family in self.families]
        of_terms = {at: term.parameters.initial for at, term in enumerate(self.terms) if term.estimates_parameters}
        return Dispersion(roots, of_families, np.zeros(self.observed.weights.shape[1]), of_terms)

    @cached_property
    def _derived(self) -> dict[str, Expression]:
        return {name: parse_expression(text) for name, text in self.model.derived.items()}

    @cached_property
    def names(self) -> list[str]:
        names = list(self.basic(self.template))
        reserved = {"chain", "draw", "h2", *(name.partition("[")[0] for name in names)}
        for name, expression in self._derived.items():
            if name.removesuffix("_label") in reserved:
                raise KeyProblem(("derived", name), "jaxgen uses this name itself. Choose another.")
            for used in expression.names:
                if used not in names:
                    raise KeyProblem(("derived", name), f"there is no parameter '{used}'. {suggest(used, names)}")
            names.append(name)
        return names

    def __call__(self, dispersion: Dispersion) -> NamedValues:
        named, shape = self.basic(dispersion), dispersion.roots[-1].shape[:-2]
        for name, expression in self._derived.items():
            named[name] = expression.evaluate(named) + np.zeros(shape)
        return named

    def basic(self, dispersion: Dispersion) -> NamedValues:
        """All but the derived parameters. What is known is reported as it was given, not as float32 holds it."""
        dispersion, named = jax.tree.map(lambda x: np.array(x, float), dispersion), NamedValues()
        with np.errstate(all="ignore"):
            covariances = self.covariances(dispersion)
            for matrix, covariance in zip(self.matrices, covariances, strict=True):
                named |= self._entries(matrix, covariance)
            named |= self._of_relationships(dispersion)
            for family, heritability, shape in zip(
                self.families, self.heritabilities, dispersion.family_parameters, strict=True
            ):
                named |= family.parameters.named(shape) | heritability(covariances, shape)
            named |= self._through_observed(dispersion, covariances)
        return named | {name: np.full_like(named[name], value) for name, value in self.known.items()}

    def _of_relationships(self, dispersion: Dispersion) -> Iterator[tuple[str, np.ndarray]]:
        draws = dispersion.roots[-1].shape[:-2]
        for index, term in enumerate(self.terms):
            values = dispersion.term_parameters[index] if term.estimates_parameters else term.parameters.central()
            for name, value in term.parameters.named(values).items():
                yield name, value + np.zeros(draws)

    def covariances(self, dispersion: Dispersion) -> list[np.ndarray]:
        """In the user's units."""
        factors = [
            family.factor(shape) for family, shape in zip(self.families, dispersion.family_parameters, strict=True)
        ]
        found = []
        for matrix, root in zip(self.matrices, dispersion.roots, strict=True):
            root = np.tril(root) if matrix.known_root is None else matrix.known_root + 0 * root
            covariance = root @ root.mT
            if isinstance(matrix.prior, Structured) and np.isfinite(covariance).all():
                covariance = matrix.prior.form.covariance(matrix.prior.form.coordinates(covariance))
            units = np.stack([c.unit * factors[c.trait] ** c.is_on_mean for c in matrix.components], axis=-1)
            found.append(covariance * units[..., None] * units[..., None, :])
        ordinal = [at for at, family in enumerate(self.families) if family.arrays.is_liability]
        found[-1][..., ordinal, ordinal] = 1
        return found

    def _entries(self, matrix: CovarianceMatrix, covariance: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        reported, p = reported_components(matrix.components, self.model.names), len(matrix.components)
        pairs = [*matrix.pattern.correlated(), *combinations(range(p, len(reported)), 2)]
        reported |= indices(self.model, reported) if matrix.level == GENETIC else {}
        names = [".".join(filter(None, (stem, matrix.components[0].source))) for stem in reported]
        yield from _of_matrix("", names, forms.sandwich(np.array(list(reported.values())), covariance), pairs)

        slopes, own = forms.regress(covariance, paths := matrix.pattern.paths)
        yield from ((f"lambda[{names[a]},{names[b]}]", slopes[..., k]) for k, (a, b) in enumerate(paths))
        yield from ((f"var_own[{names[b]}]", own[..., b, b]) for _, b in paths)

    def _through_observed(
        self, dispersion: Dispersion, covariances: list[np.ndarray]
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Each λ, and the ordinary model's parameters: those of the effects with all that reaches them by the paths."""
        observed, slopes = self.observed, self.observed.slopes(dispersion.fixed)
        yield from observed.named(slopes)
        if not observed.paths or not observed.is_linear or any(self.families[t].power for _, t in observed.paths):
            return
        effects, totals = {effect for _, effect in observed.paths}, []
        for matrix, covariance in zip(self.matrices, covariances, strict=True):
            if (carry := observed.carry(slopes, matrix)) is not None:
                totals.append(forms.sandwich(carry, covariance))
                names, reached = [c.name for c in matrix.components], [c.trait in effects for c in matrix.components]
                if any(reached):
                    pairs = [(a, b) for a, b in combinations(range(len(names)), 2) if reached[a] or reached[b]]
                    yield from _of_matrix("_total", names, totals[-1], pairs, np.flatnonzero(reached).tolist())
        for trait in effects if len(totals) == len(covariances) else ():
            own, name = self.families[trait].trait, self.model.names[trait]
            if (
                not own.mean_of
                and (h2 := self.heritabilities[trait](totals, dispersion.family_parameters[trait]).get(f"h2[{name}]"))
                is not None
            ):
                yield f"h2_total[{name}]", h2


def _of_matrix(
    suffix: str, names: list[str], values: np.ndarray, pairs: list[tuple[int, int]], variances: list[int] | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    yield from ((f"var{suffix}[{names[k]}]", values[..., k, k]) for k in variances or range(len(names)))
    yield from ((f"cov{suffix}[{names[a]},{names[b]}]", values[..., a, b]) for a, b in pairs)
    for a, b in pairs:
        yield f"cor{suffix}[{names[a]},{names[b]}]", values[..., a, b] / np.sqrt(values[..., a, a] * values[..., b, b])
