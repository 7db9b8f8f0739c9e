"""A covariance matrix's prior or known value, in the sampler's units."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from jaxgen.design.covariances.components import Component, units
from jaxgen.design.covariances.patterns import Pattern, find_pattern, has_paths, recursive_paths
from jaxgen.design.covariances.structured import Singles, root_of
from jaxgen.errors import listing, suggest
from jaxgen.model.covariances import priors
from jaxgen.parameters.stated import Stated
from jaxgen.spec.model import Model
from jaxgen.spec.priors import Covariance, HalfTSpec, PriorSpec
from jaxgen.spec.section import KeyProblem


@dataclass(frozen=True)
class CovarianceMatrix:
    """A covariance matrix, with either a prior or a known root. `level` is its name without any breeds."""

    level: str
    components: list[Component]
    pattern: Pattern
    prior: priors.Prior | None
    known_root: np.ndarray | None
    description: str

    @property
    def name(self) -> str:
        return ".".join(filter(None, (self.level, self.components[0].source)))

    @property
    def units(self) -> np.ndarray:
        return units(self.components)


def resolve_matrix(
    model: Model,
    stated: Stated,
    level: str,
    components: list[Component],
    levels: int,
    apart: Iterable[tuple[int, int]] = (),
    ones: Sequence[int] = (),
    is_uneven: bool = False,
) -> CovarianceMatrix:
    """`levels` counts those that have records. The design makes some pairs' covariances 0, and some variances 1.

    A matrix `is_uneven` if its vectors are not all distributed alike, which rules out a conjugate draw.
    """
    name, given = model.covariance_section(level, components[0].source)
    reader, p = _Reader(name, components, given.order), len(components)
    if given.known is not None:
        if len(given.known) == 1 < p:
            raise reader.problem("known", f"give a {p} × {p} matrix, with 'order', for {listing(reader.names, 40)}.")
        root = reader.root("known", given.known, units(components))
        pairs = tuple(pair for pair in combinations(range(p), 2) if pair not in set(apart))
        paths = recursive_paths(model, components) if has_paths(model, level) else ()
        return CovarianceMatrix(
            level, components, Pattern(p, pairs, paths), None, root, f"known, {_shown(given.known)}"
        )

    pattern = find_pattern(model, level, components, reader.zeros(given, stated) | set(map(frozenset, apart)))
    whole, description = _whole_prior(reader, given, levels)
    singles = Singles.read(components, pattern, stated, ones)
    shares_paths = bool(model.recursion and model.recursion.equal and pattern.paths)
    for single in singles.named():
        if shares_paths and single.startswith("lambda["):
            raise stated.problem(
                single, "the recursion has one λ for all levels. Remove 'equal', and set each level's."
            )
    if with_priors := singles.named(lambda statement: statement.prior):
        if given.prior:
            raise stated.problem(with_priors[0], f"[covariance.{name}] has a prior too. Keep one of the two.")
        description = "a prior for each parameter: as stated, or else half-t SDs and uniform correlations"
    if (conjugate := singles.conjugate()) and not is_uneven:
        return CovarianceMatrix(level, components, pattern, conjugate, None, "as stated")
    if pattern.is_saturated and not (singles.named() or ones or shares_paths or is_uneven):
        return CovarianceMatrix(level, components, pattern, whole, None, description)

    if (prior := singles.structured(whole, shares_paths)) is None:
        raise stated.problem(singles.named()[0], f"{listing(singles.named())} are not possible together. Change one.")
    if not prior.form.free:
        if given.prior:
            raise reader.problem("prior", "all of this matrix is known, so there is nothing to estimate. Remove it.")
        return CovarianceMatrix(level, components, pattern, None, root_of(prior.form, prior.form.values), "known")
    zeros = p * (p - 1) // 2 - len(pattern.correlated())
    facts = [f"{zeros} covariances are 0"] * bool(zeros) + ["ordinal traits' variances are 1"] * bool(ones)
    facts += ["the recursion's paths hold"] * bool(pattern.paths)
    description += f", given that {' and '.join(facts)}" * bool(facts)
    return CovarianceMatrix(level, components, pattern, prior, None, description)


def _whole_prior(reader: "_Reader", given: Covariance, levels: int) -> tuple[priors.Conjugate, str]:
    p, unit = len(reader.names), reader.prior_units
    prior = given.prior or PriorSpec(half_t=HalfTSpec(scale=list(unit[np.argsort(reader.order)])))
    if half_t := prior.half_t:
        scale = reader.vector(half_t.scale, needs_order=given.prior is not None)
        description = f"half-t SDs (df {half_t.df:g}, scale {_shown(scale)}){'' if given.prior else ', the default'}"
        return priors.HalfT(scale / unit, np.float64(half_t.df)), description
    if wishart := prior.inverse_wishart:
        if wishart.df <= p - 1:
            raise reader.problem("prior", f"df = {wishart.df:g} is improper for {p} components. Use df > {p - 1}.")
        resolved = priors.InverseWishart(reader.root("prior", wishart.scale, unit), np.float64(wishart.df))
        return resolved, f"inverse Wishart (df {wishart.df:g}, scale {_shown(wishart.scale)})"
    if levels < 2 * p + 2:
        raise reader.problem("prior", f"a flat prior is improper with only {levels} levels. Remove it.")
    return priors.InverseWishart(np.zeros((p, p)), np.float64(-p - 1)), "flat"


def _shown(numbers: object) -> str:
    text = np.array2string(np.squeeze(np.array(numbers)), separator=", ", formatter={"all": "{:.4g}".format})
    return " ".join(text.split())


class _Reader:
    """Puts a user's numbers in the components' order and the sampler's units."""

    def __init__(self, name: str, components: list[Component], order: list[str] | None) -> None:
        self.name, self.is_ordered = name, order is not None or len(components) == 1
        self.names, self.prior_units = [c.name for c in components], units(components) / [c.stretch for c in components]
        self._places = {name: at for at, c in enumerate(components) for name in (c.stem, c.name)}
        places = range(len(components)) if order is None else [self._place("order", entry) for entry in order]
        if sorted(places) != list(range(len(components))):
            raise self.problem("order", f"name each component once: {listing(self.names, 40)}.")
        self.order = np.argsort(places)

    def _place(self, key: str, entry: str) -> int:
        if entry not in self._places:
            raise self.problem(key, f"'{entry}' is not one of its components. {suggest(entry, self.names)}")
        return self._places[entry]

    def zeros(self, given: Covariance, stated: Stated) -> set[frozenset[int]]:
        zeros = {frozenset(self._place("zero", entry) for entry in pair) for pair in given.zero}
        if any(len(pair) == 1 for pair in zeros):
            raise self.problem("zero", "a variance cannot be 0. Name two components, or remove the term.")
        for (a, first), (b, second) in combinations(enumerate(self.names), 2):
            names = (f"{kind}[{x},{y}]" for kind in ("cov", "cor") for x, y in ((first, second), (second, first)))
            if stated.is_zero(*names) or given.structure == "diagonal":
                zeros.add(frozenset((a, b)))
        return zeros

    def problem(self, key: str, reason: str) -> KeyProblem:
        return KeyProblem(("covariance", self.name, key), reason)

    def _require_order(self, key: str) -> None:
        if not self.is_ordered:
            names = ", ".join(f'"{name}"' for name in self.names)
            raise self.problem(key, f"say which row is which. If they are in this order, add order = [{names}].")

    def vector(self, numbers: list[float], needs_order: bool) -> np.ndarray:
        if len(numbers) == 1:
            return np.full(len(self.names), numbers[0])
        if len(numbers) != len(self.names):
            raise self.problem("prior", f"give one scale, or one for each of {listing(self.names, 40)}.")
        if needs_order:
            self._require_order("prior")
        return np.array(numbers)[self.order]

    def root(self, key: str, rows: list[list[float]], unit: np.ndarray) -> np.ndarray:
        p = len(self.names)
        if list(map(len, rows)) == [1]:
            matrix = rows[0][0] * np.eye(p)
        elif list(map(len, rows)) == [p] * p:
            self._require_order(key)
            matrix = np.array(rows)[np.ix_(self.order, self.order)]
        else:
            raise self.problem(key, f"give a {p} × {p} matrix, for {listing(self.names, 40)}.")
        if not np.allclose(matrix, matrix.T, rtol=1e-6, atol=0):
            raise self.problem(key, f"{_shown(rows)} is not symmetric. Give each covariance on both sides.")
        try:
            return np.linalg.cholesky(matrix) / unit[:, None]
        except np.linalg.LinAlgError:
            reason = "is not positive definite. Variances must be above 0, and correlations possible together."
            raise self.problem(key, f"{_shown(rows)} {reason}") from None
