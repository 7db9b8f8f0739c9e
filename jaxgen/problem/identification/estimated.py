"""The variance parameters that only the records can settle, and the way in which each moves the covariance matrices."""

import numpy as np

from jaxgen.design.covariances.components import Component
from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.design.families import LabelledFamily
from jaxgen.model.covariances.forms import Form
from jaxgen.model.covariances.priors import StructuredPrior
from jaxgen.parameters.stated import Stated
from jaxgen.problem.identification.covariance_structures import COMPLEX_STEP
from jaxgen.problem.identification.unknowns import CovarianceEntry, VarianceRatio
from jaxgen.problem.submodels import effect_name
from jaxgen.spec.model import RESIDUAL, Model
from jaxgen.spec.trait import LOGVAR

_ARBITRARY_STEPS = (0.1, 0.3)  # the range of each free coordinate's distance from a matrix's valid point
_SHARED_STEP = 0.2


class EstimatedParameters:
    """The `entries` of covariance matrices and the variance `ratios` that are neither known nor have a stated prior.

    Priors count only if the command `uses_priors`. `covariances` holds a value of each covariance matrix: the known
    one, or else an arbitrary one, at which nothing holds by coincidence.
    """

    def __init__(
        self,
        model: Model,
        matrices: list[CovarianceMatrix],
        families: list[LabelledFamily],
        stated: Stated,
        uses_priors: bool,
        rng: np.random.Generator,
    ) -> None:
        self._model = model
        self._uses_priors = uses_priors
        self._stated_names = set(stated.known)
        if uses_priors:
            self._stated_names |= set(stated.priors)

        self.covariances: list[np.ndarray] = []
        self.entries: list[CovarianceEntry] = []
        self._shared_lambdas: dict[int, CovarianceEntry] = {}
        for matrix_index, matrix in enumerate(matrices):
            if matrix.known_root is not None:
                self.covariances.append(matrix.known_root @ matrix.known_root.T)
                continue
            form = _form(matrix)
            point = _arbitrary_point(form, rng)
            self.covariances.append(np.asarray(form.covariance(point)))
            if not self._has_stated_prior(matrix):
                self._add_entries(matrix_index, matrix, form, point)

        self.ratios: list[VarianceRatio] = []
        for trait, family in enumerate(families):
            self.ratios += self._ratios(trait, family.variance.contrasts)

    def is_stated(self, name: str) -> bool:
        return name in self._stated_names

    def _has_stated_prior(self, matrix: CovarianceMatrix) -> bool:
        """A flat prior does not count, since it says nothing."""
        _, section = self._model.covariance_section(matrix.level, matrix.components[0].source)
        return self._uses_priors and section.prior is not None and not section.prior.flat

    def _add_entries(self, matrix_index: int, matrix: CovarianceMatrix, form: Form, point: np.ndarray) -> None:
        """A component's entries come before any of the next, so that a term's last slope is the one that is blamed."""
        kinds = ["var"] * form.size + ["cor"] * len(form.pairs) + ["lambda"] * len(form.paths)
        diagonal = [(index, index) for index in range(form.size)]
        pairs = [*diagonal, *form.pairs, *form.paths]
        for coordinate in sorted(form.free, key=lambda free: (max(pairs[free]), free)):
            first, second = (matrix.components[index] for index in pairs[coordinate])
            components = first.name if first is second else f"{first.name},{second.name}"
            name = f"{kinds[coordinate]}[{components}]"
            if self.is_stated(name) or not (self._is_judged(first) and self._is_judged(second)):
                continue
            entry = CovarianceEntry(name, first, second)
            if coordinate in form.shared:
                entry = self._shared_lambdas.setdefault(form.shared.index(coordinate), entry)
            is_new = not entry.derivatives
            if is_new:
                self.entries.append(entry)
            entry.derivatives[matrix_index] = _derivative(matrix, form, point, coordinate)

    def _is_judged(self, component: Component) -> bool:
        """Whether a random effect's entries are checked. Only those on the means of mixtures may not be.

        What holds for a mixture's first component holds for the later ones, so the first is checked for all. If the
        model states something of the later ones, that no longer follows, and none is checked.
        """
        trait = self._model.trait[component.trait]
        if not component.is_on_mean or trait.mixture_size == 1:
            return True
        later_components = [f"{trait.name}.{number}" for number in range(2, trait.mixture_size + 1)]
        later_variances = tuple(f"var[{name}." for name in later_components)
        if any(name.startswith(later_variances) for name in self._stated_names):
            return False
        if component.role == RESIDUAL and any(self.is_stated(f"ratio[{name}]") for name in later_components):
            return False
        return component.part in ("", "1")

    def _ratios(self, trait: int, contrasts: dict[str, np.ndarray]) -> list[VarianceRatio]:
        """A trait's estimated ratios, each with weights that are made orthogonal to those before it."""
        names = [effect_name(LOGVAR, self._model.names[trait], label) for label in contrasts]
        free = [index for index, name in enumerate(names) if not self.is_stated(name)]
        if not free:
            return []
        weights = np.array(list(contrasts.values()))
        directions = np.linalg.inv(weights / abs(weights).max(axis=1, keepdims=True))[:, free]
        orthonormal = np.linalg.qr(directions)[0].T
        return [VarianceRatio(names[index], trait, unit) for index, unit in zip(free, orthonormal, strict=True)]


def _form(matrix: CovarianceMatrix) -> Form:
    """A structured matrix's form, or else the one in which all variances and correlations are free."""
    if isinstance(matrix.prior, StructuredPrior):
        return matrix.prior.form
    size = len(matrix.components)
    pairs = tuple((first, second) for second in range(size) for first in range(second))
    coordinate_count = size + len(pairs)
    return Form(np.zeros(coordinate_count), pairs, (), tuple(range(coordinate_count)), ())


def _arbitrary_point(form: Form, rng: np.random.Generator) -> np.ndarray:
    """Coordinates near the form's valid ones. A λ that several matrices share is the same in each."""
    valid_point = np.asarray(form.values)
    steps = rng.uniform(*_ARBITRARY_STEPS, len(valid_point))
    steps[list(form.shared)] = _SHARED_STEP
    point = valid_point + steps * np.isin(range(len(steps)), form.free)
    with np.errstate(all="ignore"):
        return point if np.isfinite(form.covariance(point)).all() else valid_point


def _derivative(matrix: CovarianceMatrix, form: Form, point: np.ndarray, coordinate: int) -> np.ndarray:
    """The derivative of a matrix along one coordinate, scaled so that its largest entry is 1.

    That along a shared λ is not scaled, since it is added to those of other matrices.
    """
    is_variance = coordinate < form.size
    if is_variance and not isinstance(matrix.prior, StructuredPrior):
        return np.diag(np.eye(form.size)[coordinate])
    is_moved = np.arange(len(point)) == coordinate
    change = np.asarray(form.covariance(point + COMPLEX_STEP * is_moved)).imag
    return change / (COMPLEX_STEP.imag if coordinate in form.shared else abs(change).max())
