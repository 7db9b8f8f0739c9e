"""The variance parameters that only the records can settle, and the way in which each moves the covariance matrices."""

from dataclasses import dataclass, field

import numpy as np

from jaxgen.design.covariances.components import Component
from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.model.covariances.forms import Form
from jaxgen.model.covariances.priors import Structured
from jaxgen.problem.identification.covariance_structures import STEP
from jaxgen.problem.problem import Problem
from jaxgen.spec.model import RESIDUAL


@dataclass(frozen=True)
class Entry:
    """A variance, covariance or λ of these components. `changes` are the matrices' derivatives, by their places."""

    name: str
    first: Component
    second: Component
    changes: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def matrix(self) -> int:
        return next(iter(self.changes))

    @property
    def is_variance(self) -> bool:
        return self.first is self.second


@dataclass(frozen=True)
class Ratio:
    """An effect on a trait's log residual variance. `weights` are on the columns of its `variance`."""

    name: str
    trait: int
    weights: np.ndarray


class Estimated:
    """`matrices` holds a value of each covariance matrix that has no coincidences, except for those that are known."""

    def __init__(self, problem: Problem, uses_priors: bool, rng: np.random.Generator) -> None:
        self._problem = problem
        self._uses_priors = uses_priors
        self._stated = {*problem.stated.known, *(problem.stated.priors if uses_priors else ())}
        self.matrices = list[np.ndarray]()
        self.entries = list[Entry]()
        self._shared = dict[int, Entry]()
        for at, matrix in enumerate(problem.parameters.matrices):
            if matrix.known_root is not None:
                self.matrices.append(matrix.known_root @ matrix.known_root.T)
                continue
            form = _form(matrix)
            point = _arbitrary_point(form, rng)
            self.matrices.append(np.asarray(form.covariance(point)))
            if not self._has_stated_prior(matrix):
                self._add_entries(at, matrix, form, point)
        self.ratios = [ratio for trait in range(len(problem.families)) for ratio in self._ratios(trait)]

    def is_stated(self, name: str) -> bool:
        return name in self._stated

    def _has_stated_prior(self, matrix: CovarianceMatrix) -> bool:
        """A flat prior says nothing."""
        prior = self._problem.model.covariance_section(matrix.level, matrix.components[0].source)[1].prior
        return self._uses_priors and prior is not None and not prior.flat

    def _add_entries(self, at: int, matrix: CovarianceMatrix, form: Form, point: np.ndarray) -> None:
        """Those of each component come before any of the next, so that a term's last slope is the one found wanting."""
        kinds = ["var"] * form.size + ["cor"] * len(form.pairs) + ["lambda"] * len(form.paths)
        pairs = [*((k, k) for k in range(form.size)), *form.pairs, *form.paths]
        for coordinate in sorted(form.free, key=lambda free: (max(pairs[free]), free)):
            first = matrix.components[pairs[coordinate][0]]
            second = matrix.components[pairs[coordinate][1]]
            inside = first.name if first is second else f"{first.name},{second.name}"
            name = f"{kinds[coordinate]}[{inside}]"
            if self.is_stated(name) or not (self._stands_for_mixture(first) and self._stands_for_mixture(second)):
                continue
            if kinds[coordinate] == "var" and not isinstance(matrix.prior, Structured):
                change = np.diag(1.0 * (np.arange(form.size) == coordinate))
            else:
                change = np.asarray(form.covariance(point + STEP * (np.arange(len(point)) == coordinate))).imag
            entry = Entry(name, first, second)
            if coordinate in form.shared:
                entry = self._shared.setdefault(form.shared.index(coordinate), entry)
            if not entry.changes:
                self.entries.append(entry)
            entry.changes[at] = change / (STEP.imag if coordinate in form.shared else abs(change).max())

    def _stands_for_mixture(self, component: Component) -> bool:
        """What holds for a mixture's first component holds for the others, unless the model says more of those."""
        trait = self._problem.model.trait[component.trait]
        if not component.is_on_mean or trait.mixed == 1:
            return True
        later = [f"{trait.name}.{k}" for k in range(2, trait.mixed + 1)]
        variances = tuple(f"var[{name}." for name in later)
        if any(name.startswith(variances) for name in self._stated):
            return False
        if component.role == RESIDUAL and any(self.is_stated(f"ratio[{name}]") for name in later):
            return False
        return component.part in ("", "1")

    def _ratios(self, trait: int) -> list[Ratio]:
        """Each is made orthogonal to those before it."""
        contrasts = self._problem.families[trait].variance.contrasts
        names = [f"ratio[{self._problem.model.names[trait]}.{label}]" for label in contrasts]
        free = [k for k, name in enumerate(names) if not self.is_stated(name)]
        if not free:
            return []
        weights = np.array(list(contrasts.values()))
        directions = np.linalg.inv(weights / abs(weights).max(axis=1, keepdims=True))[:, free]
        return [Ratio(names[k], trait, unit) for k, unit in zip(free, np.linalg.qr(directions)[0].T, strict=True)]


def _form(matrix: CovarianceMatrix) -> Form:
    if isinstance(matrix.prior, Structured):
        return matrix.prior.form
    size = len(matrix.components)
    pairs = tuple((a, b) for b in range(size) for a in range(b))
    return Form(np.zeros(size + len(pairs)), pairs, (), tuple(range(size + len(pairs))), ())


def _arbitrary_point(form: Form, rng: np.random.Generator) -> np.ndarray:
    """Near the form's valid one. A λ that several matrices share is the same in each."""
    steps = rng.uniform(0.1, 0.3, len(form.values))
    steps[list(form.shared)] = 0.2
    point = np.asarray(form.values) + steps * np.isin(range(len(steps)), form.free)
    with np.errstate(all="ignore"):
        return point if np.isfinite(form.covariance(point)).all() else np.asarray(form.values)
