"""Reading a section of `[covariance]`: the user's numbers, put in the components' order and the sampler's units."""

from itertools import combinations

import numpy as np

from jaxgen.design.covariances.components import Component, prior_units, units
from jaxgen.errors import listing, suggest
from jaxgen.model.covariances import priors
from jaxgen.parameters.stated import Stated
from jaxgen.spec.priors import Covariance, HalfTSpec, InverseWishartSpec
from jaxgen.spec.section import KeyProblem

_MOST_NAMES_LISTED = 40
_SYMMETRY_TOLERANCE = 1e-6  # relative


class SectionReader:
    """Reads the `section` called `[covariance.name]` for a matrix of these components."""

    def __init__(self, name: str, section: Covariance, components: list[Component]) -> None:
        self.name = name
        self.section = section
        self._size = len(components)
        self._names = [component.name for component in components]
        self._units = units(components)
        self._prior_units = prior_units(components)
        self._index_by_name: dict[str, int] = {}
        for index, component in enumerate(components):
            self._index_by_name[component.stem] = index
            self._index_by_name[component.name] = index
        self._written_rows = self._read_order()

    def problem(self, key: str, reason: str) -> KeyProblem:
        """An error that points to this key of the section."""
        return KeyProblem(("covariance", self.name, key), reason)

    def known_root(self, rows: list[list[float]]) -> tuple[np.ndarray, str]:
        """The Cholesky root of the section's known matrix, and its description."""
        if len(rows) == 1 and self._size > 1:
            size = self._size
            raise self.problem("known", f"give a {size} × {size} matrix, with 'order', for {self._listed_names}.")
        return self._root("known", rows, self._units), f"known, {_shown(rows)}"

    def zeros(self, stated: Stated) -> set[frozenset[int]]:
        """The pairs of components whose covariance is 0, by the section's keys or by an entry of `[known]`."""
        zeros = set()
        for names in self.section.zero:
            zeros.add(frozenset(self._index("zero", name) for name in names))
        if any(len(pair) == 1 for pair in zeros):
            raise self.problem("zero", "a variance cannot be 0. Name two components, or remove the term.")
        for pair in combinations(range(self._size), 2):
            first, second = (self._names[index] for index in pair)
            covariances = f"cov[{first},{second}]", f"cov[{second},{first}]"
            correlations = f"cor[{first},{second}]", f"cor[{second},{first}]"
            if stated.is_zero(*covariances, *correlations) or self.section.structure == "diagonal":
                zeros.add(frozenset(pair))
        return zeros

    def whole_prior(self, level_count: int) -> tuple[priors.Conjugate, str]:
        """The prior of the whole matrix, and its description. `level_count` levels of the term have records."""
        prior = self.section.prior
        if prior is None:
            default = HalfTSpec(scale=list(self._prior_units))
            half_t, description = self._half_t(np.array(default.scale), default.df)
            return half_t, f"{description}, the default"
        if prior.half_t is not None:
            return self._half_t(self._scales(prior.half_t.scale), prior.half_t.df)
        if prior.inverse_wishart is not None:
            return self._inverse_wishart(prior.inverse_wishart)
        return self._flat(level_count)

    def _half_t(self, scales: np.ndarray, df: float) -> tuple[priors.HalfT, str]:
        prior = priors.HalfT(scales / self._prior_units, np.float64(df))
        return prior, f"half-t SDs (df {df:g}, scale {_shown(scales)})"

    def _inverse_wishart(self, wishart: InverseWishartSpec) -> tuple[priors.InverseWishart, str]:
        size = self._size
        if wishart.df <= size - 1:
            reason = f"df = {wishart.df:g} is improper for {size} components. Use df > {size - 1}."
            raise self.problem("prior", reason)
        scale_root = self._root("prior", wishart.scale, self._prior_units)
        prior = priors.InverseWishart(scale_root, np.float64(wishart.df))
        return prior, f"inverse Wishart (df {wishart.df:g}, scale {_shown(wishart.scale)})"

    def _flat(self, level_count: int) -> tuple[priors.InverseWishart, str]:
        """For p components, the flat prior is an inverse Wishart with a scale of 0 and df = −(p + 1)."""
        size = self._size
        if level_count < 2 * size + 2:
            raise self.problem("prior", f"a flat prior is improper with only {level_count} levels. Remove it.")
        return priors.InverseWishart(np.zeros((size, size)), np.float64(-size - 1)), "flat"

    def _scales(self, numbers: list[float]) -> np.ndarray:
        """A scale for each component, from one for all or from a list in the user's order."""
        if len(numbers) == 1:
            return np.full(self._size, numbers[0])
        if len(numbers) != self._size:
            raise self.problem("prior", f"give one scale, or one for each of {self._listed_names}.")
        self._require_order("prior")
        return np.array(numbers)[self._written_rows]

    def _root(self, key: str, rows: list[list[float]], row_units: np.ndarray) -> np.ndarray:
        """The Cholesky root of the matrix under this key, with each row divided by its unit."""
        matrix = self._matrix(key, rows)
        if not np.allclose(matrix, matrix.T, rtol=_SYMMETRY_TOLERANCE, atol=0):
            raise self.problem(key, f"{_shown(rows)} is not symmetric. Give each covariance on both sides.")
        try:
            return np.linalg.cholesky(matrix) / row_units[:, None]
        except np.linalg.LinAlgError:
            reason = "is not positive definite. Variances must be above 0, and correlations possible together."
            raise self.problem(key, f"{_shown(rows)} {reason}") from None

    def _matrix(self, key: str, rows: list[list[float]]) -> np.ndarray:
        """The matrix in the components' order. A single number stands for that multiple of the identity."""
        size = self._size
        row_lengths = [len(row) for row in rows]
        if row_lengths == [1]:
            return rows[0][0] * np.eye(size)
        if row_lengths != [size] * size:
            raise self.problem(key, f"give a {size} × {size} matrix, for {self._listed_names}.")
        self._require_order(key)
        return np.array(rows)[np.ix_(self._written_rows, self._written_rows)]

    def _read_order(self) -> np.ndarray:
        """The row of each component in the matrices that the user writes."""
        if self.section.order is None:
            return np.arange(self._size)
        indices = [self._index("order", name) for name in self.section.order]
        if sorted(indices) != list(range(self._size)):
            raise self.problem("order", f"name each component once: {self._listed_names}.")
        return np.argsort(indices)

    def _require_order(self, key: str) -> None:
        if self.section.order is None and self._size > 1:
            names = ", ".join(f'"{name}"' for name in self._names)
            raise self.problem(key, f"say which row is which. If they are in this order, add order = [{names}].")

    def _index(self, key: str, name: str) -> int:
        """The index of the component that has this name, with or without its source."""
        if name not in self._index_by_name:
            raise self.problem(key, f"'{name}' is not one of its components. {suggest(name, self._names)}")
        return self._index_by_name[name]

    @property
    def _listed_names(self) -> str:
        return listing(self._names, _MOST_NAMES_LISTED)


def _shown(numbers: object) -> str:
    """A number, vector or matrix on one line, to four digits."""
    text = np.array2string(np.squeeze(np.array(numbers)), separator=", ", formatter={"all": "{:.4g}".format})
    return " ".join(text.split())
