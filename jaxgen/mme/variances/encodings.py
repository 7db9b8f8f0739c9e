"""A covariance matrix as a vector of entries in which every boundary is an ordinary point.

A standard deviation may take either sign, and a correlation is a sine. So Newton's method finds a maximum on the
boundary as fast as any other. Decoding takes NumPy's or JAX's arrays.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.linalg.arrays import Data, array_library
from jaxgen.model.covariances.forms import Form
from jaxgen.model.covariances.priors import StructuredPrior
from jaxgen.problem.given_values import FLOOR

_LARGEST_CORRELATION = 1 - 1e-6


@dataclass(frozen=True)
class RootEncoding:
    """Any covariance matrix, by the rows of the lower Cholesky root of its components in some `order`."""

    order: tuple[int, ...]
    is_known: bool

    @property
    def size(self) -> int:
        return len(self.order) * (len(self.order) + 1) // 2

    @property
    def free_entries(self) -> tuple[int, ...]:
        return () if self.is_known else tuple(range(self.size))

    @property
    def shared_paths(self) -> dict[int, tuple[int, int]]:
        return {}

    def encode(self, covariance: np.ndarray) -> np.ndarray:
        root = np.linalg.cholesky(covariance[np.ix_(self.order, self.order)])
        return root[np.tril_indices_from(root)]

    def decode(self, entries: Data) -> Data:
        count = len(self.order)
        entry_of_cell = np.zeros((count, count), int)
        entry_of_cell[np.tril_indices(count)] = np.arange(self.size)
        root = (entries[entry_of_cell] * np.tri(count))[np.argsort(self.order)]
        return root @ root.T + FLOOR * np.eye(count)

    def nullifying(self, components: tuple[int, ...]) -> tuple[RootEncoding, list[int]]:
        """An encoding, and the entries of it whose being 0 removes one component or the covariance of two."""
        others = tuple(component for component in range(len(self.order)) if component not in components)
        if len(components) == 1:
            last_row = list(range(self.size - len(self.order), self.size))
            return RootEncoding((*others, *components), self.is_known), last_row
        between_first_two = [1]
        return RootEncoding((*components, *others), self.is_known), between_first_two


@dataclass(frozen=True)
class StructuredEncoding:
    """A structured matrix, by its standard deviations, the arcsines of its correlations, and its λs."""

    form: Form

    @property
    def size(self) -> int:
        return len(self.form.values)

    @property
    def free_entries(self) -> tuple[int, ...]:
        return self.form.free

    @property
    def shared_paths(self) -> dict[int, tuple[int, int]]:
        """The cause and the effect of each entry that is a λ which other matrices have too."""
        return dict(zip(self.form.shared, self.form.paths, strict=False))

    def encode(self, covariance: np.ndarray) -> np.ndarray:
        log_deviations, atanh_correlations, slopes = self.form.split(self.form.coordinates(covariance))
        return np.concatenate([np.exp(log_deviations), np.arcsin(np.tanh(atanh_correlations)), slopes])

    def decode(self, entries: Data) -> Data:
        xp = array_library(entries)
        deviations, angles, slopes = self.form.split(entries)
        atanh_correlations = xp.arctanh(xp.sin(angles) * _LARGEST_CORRELATION)
        log_deviations = xp.log(deviations**2 + FLOOR) / 2
        return self.form.covariance(xp.concatenate([log_deviations, atanh_correlations, slopes]))

    def nullifying(self, components: tuple[int, ...]) -> tuple[StructuredEncoding, list[int]]:
        """This encoding, and the entries of it whose being 0 removes one component or the covariance of two."""
        deviations = list(components) if len(components) == 1 else []
        links = enumerate((*self.form.pairs, *self.form.paths), start=self.form.size)
        return self, deviations + [entry for entry, link in links if set(components) <= set(link)]


MatrixEncoding = RootEncoding | StructuredEncoding


def encoding_of(matrix: CovarianceMatrix) -> MatrixEncoding:
    if isinstance(matrix.prior, StructuredPrior):
        return StructuredEncoding(matrix.prior.form)
    return RootEncoding(tuple(range(len(matrix.components))), is_known=matrix.prior is None)
