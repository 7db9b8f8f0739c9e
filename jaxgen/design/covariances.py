"""A covariance matrix's components, and its prior or known value in the sampler's units."""

from dataclasses import dataclass

import numpy as np

from jaxgen.errors import listing, suggest
from jaxgen.model import priors
from jaxgen.spec.model import Covariance, HalfT, Prior
from jaxgen.spec.section import KeyProblem


@dataclass(frozen=True)
class Component:
    """One row of a covariance matrix. `unit` is the user's measure of 1 in the sampler."""

    name: str
    trait: int
    role: str
    group: str
    slope: str
    unit: float


@dataclass(frozen=True)
class Matrix:
    """A covariance matrix, with either a prior or a known root."""

    name: str
    components: list[Component]
    prior: priors.Prior | None
    known_root: np.ndarray | None
    description: str

    @property
    def units(self) -> np.ndarray:
        return np.array([component.unit for component in self.components])


def resolve_matrix(name: str, components: list[Component], given: Covariance | None, levels: int) -> Matrix:
    """`levels` counts the levels that have records."""
    given, p = given or Covariance(), len(components)
    reader = _Reader(name, components, given.order)
    if given.known is not None:
        if len(given.known) == 1 < p:
            raise reader.problem("known", f"give a {p} × {p} matrix, with 'order', for {listing(reader.names, 40)}.")
        return Matrix(name, components, None, reader.root("known", given.known), f"known, {_shown(given.known)}")

    prior = given.prior or Prior(half_t=HalfT(scale=list(reader.units[np.argsort(reader.order)])))
    resolved: priors.Prior
    if half_t := prior.half_t:
        scale = reader.vector(half_t.scale, needs_order=given.prior is not None)
        resolved = priors.HalfT(scale / reader.units, np.float64(half_t.df))
        description = f"half-t SDs (df {half_t.df:g}, scale {_shown(scale)}){'' if given.prior else ', the default'}"
    elif wishart := prior.inverse_wishart:
        if wishart.df <= p - 1:
            raise reader.problem("prior", f"df = {wishart.df:g} is improper for {p} components. Use df > {p - 1}.")
        resolved = priors.InverseWishart(reader.root("prior", wishart.scale), np.float64(wishart.df))
        description = f"inverse Wishart (df {wishart.df:g}, scale {_shown(wishart.scale)})"
    else:
        if levels < 2 * p + 2:
            raise reader.problem("prior", f"a flat prior is improper with only {levels} levels. Remove it.")
        resolved, description = priors.InverseWishart(np.zeros((p, p)), np.float64(-p - 1)), "flat"
    return Matrix(name, components, resolved, None, description)


def _shown(numbers: object) -> str:
    text = np.array2string(np.squeeze(np.array(numbers)), separator=", ", formatter={"all": "{:.4g}".format})
    return " ".join(text.split())


class _Reader:
    """Puts a user's numbers in the components' order and the sampler's units."""

    def __init__(self, name: str, components: list[Component], order: list[str] | None) -> None:
        self.name, self.is_ordered = name, order is not None or len(components) == 1
        self.names, self.units = [c.name for c in components], np.array([c.unit for c in components])
        order = self.names if order is None else order
        for entry in order:
            if entry not in self.names:
                raise self.problem("order", f"'{entry}' is not one of its components. {suggest(entry, self.names)}")
        if sorted(order) != sorted(self.names):
            raise self.problem("order", f"name each component once: {listing(self.names, 40)}.")
        self.order = np.array([order.index(name) for name in self.names])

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

    def root(self, key: str, rows: list[list[float]]) -> np.ndarray:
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
            return np.linalg.cholesky(matrix) / self.units[:, None]
        except np.linalg.LinAlgError:
            reason = "is not positive definite. Variances must be above 0, and correlations possible together."
            raise self.problem(key, f"{_shown(rows)} {reason}") from None
