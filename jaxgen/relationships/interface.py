"""What a relationship provides.

Subclass `RelationshipBuilder` and either `Relationship` or `SparseRelationship`, and register the class in
`spec/registry.py`.

All that decides an answer is abstract, so no kind can be taken for A = I. A method with a default only says that a
feature is absent, or gives a hint that affects speed.
"""

from __future__ import annotations

import abc
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from jaxgen.io.tables.table import Table
from jaxgen.model.precision import FreeCoordinates, Precision
from jaxgen.model.terms import RandomTerm
from jaxgen.model.working_likelihood import LogVarianceLikelihood, WorkingLikelihood
from jaxgen.moves.terms.log_variances import MetropolisByTile
from jaxgen.moves.terms.related import GibbsByTile
from jaxgen.moves.terms.steps import JointStep, Step
from jaxgen.parameters.interface import ParameterSet
from jaxgen.parameters.values import ParameterValues
from jaxgen.relationships.completion import Completion
from jaxgen.relationships.marker_effects import MarkerEffects
from jaxgen.relationships.parentage import Parentage
from jaxgen.relationships.request import Animals, Cells, Request
from jaxgen.spec.formula import RandomTermSpec
from jaxgen.spec.registry import RELATIONSHIPS, relationship_functions


class Related(NamedTuple):
    """One term's relationship and cells. `animals` replaces the model's, if the relationship decides who they are."""

    relationship: Relationship
    cells: Cells
    animals: Animals | None = None


class Restriction(NamedTuple):
    """A among `size` levels. `levels` are those that were asked for, renumbered. `products` gives left A right′."""

    levels: np.ndarray
    size: int
    products: Callable[[np.ndarray, np.ndarray], np.ndarray]

    @classmethod
    def by_whitening(cls, levels: np.ndarray, whitening: sparse.csr_array) -> Self:
        """Among all the levels, where A⁻¹ = W′W for a lower triangular W."""

        def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            of_left, of_right = (spsolve_triangular(whitening.T, side.T, lower=False) for side in (left, right))
            return of_left.T @ of_right

        return cls(levels, whitening.shape[0], products)


class FinishedTerm(NamedTuple):
    """One component of a `term` in a finished run: its `variance`, and the `mean` and `sd` of its `levels` by label."""

    term: RandomTermSpec
    trait: str
    levels: pd.DataFrame
    variance: float
    estimates: Mapping[str, float]


class RelationshipBuilder(abc.ABC):
    """What the registry names. It is the relationship's own class, unless it chooses among several."""

    @classmethod
    @abc.abstractmethod
    def applies_to(cls, request: Request) -> bool:
        """Whether the model asks for this kind of relationship here."""

    @classmethod
    @abc.abstractmethod
    def build(cls, request: Request) -> list[Related]:
        """One term, or several whose effects add up to those of the request."""

    @classmethod
    def effects_of_rows(cls, run: FinishedTerm, rows: Table) -> pd.DataFrame | None:
        """The `mean` and `sd` of the effect in each new row, if a run's levels say anything of other levels.

        Only a relationship with a function in formulas is asked. A row that they say nothing of has NaN.
        """
        return None


class Relationship(abc.ABC):
    """The matrix A of one random term, on the host.

    The reported levels are those of `labels`, then any without a name, and last the unknown-parent `groups`. A chain
    holds all of them, or those from which a `completion` draws the others. `precision` is A⁻¹ among the held levels.
    A term for one breed, or for the segregation of two, names these as its `source`.
    """

    has_independent_levels: ClassVar[bool] = False
    profiles_ignore_parameters: ClassVar[bool] = False  # whether A⁻¹ times its profiles is the same at any parameters

    precision: Precision
    labels: pd.Index
    completion: Completion | None = None
    groups: tuple[str, ...] = ()
    source: str = ""

    @abc.abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> Float[np.ndarray, "count held"]:
        """So many rows from N(0, A)."""

    @abc.abstractmethod
    def variances(self) -> Float[np.ndarray, " reported"]:
        """The diagonal of A, against which reliabilities are measured."""

    @abc.abstractmethod
    def restricted_to(self, levels: np.ndarray) -> Restriction | None:
        """A among these held levels and any others, up to a factor. None if it is out of reach.

        The check that a model is identified reads it.
        """

    @abc.abstractmethod
    def fingerprint(self) -> dict[str, list[Any]]:
        """Any arrays and labels beyond the records and the pedigree that decide A, under a title like 'an inverse'.

        A run does not resume if they have changed.
        """

    @abc.abstractmethod
    def plan_draw(self, term: RandomTerm) -> Step[WorkingLikelihood]:
        """The step that draws effects on means."""

    @abc.abstractmethod
    def plan_log_variance_draw(self, term: RandomTerm) -> Step[LogVarianceLikelihood]:
        """The step that draws effects on log residual variances."""

    def draw_of_inverse(self, rng: np.random.Generator, count: int) -> Float[np.ndarray, "count held"]:
        """So many rows from N(0, A⁻¹). A relationship may know a quicker way than to multiply draws from N(0, A)."""
        return self.precision.times_on_host(self.draw(rng, count))

    def parameter_sets(self, matrix: str) -> list[ParameterSet]:
        """The parameters of A, named after the term's `matrix`. With any, `precision` defines `at`."""
        return []

    def at(self, parameters: ParameterValues) -> Self:
        """The same at other values of those parameters."""
        if parameters:
            raise NotImplementedError(f"{type(self).__name__} declares parameters, so it must define `at`")
        return self

    def plan_draw_with_covariance(self, term: RandomTerm) -> Step[WorkingLikelihood] | None:
        """A step that draws the effects on means together with their unstructured G, in place of one for each."""
        return None

    def plan_joint_draw(self, term: RandomTerm, free_directions: np.ndarray) -> JointStep | None:
        """A step that draws the effects on means together with those parameters, in place of one for each."""
        return None

    def free_coordinates(self) -> FreeCoordinates | None:
        """Those in which the mixed-model equations are solved. They are needed unless all levels are free."""
        return None

    def nearest_possible(self, effects: np.ndarray, is_guess: np.ndarray, of_markers: np.ndarray | None) -> np.ndarray:
        """Effects of the held levels that are near these, from which to start solving. Only free levels can have any.

        Some of them may be guesses. `of_markers` holds the effects of an allele, if the relationship has markers.
        """
        return effects if self.precision.has_free_levels else np.zeros_like(effects)

    def reason_for_mcmc(self) -> str:
        """A sentence on why the mixed-model equations do not hold, if the effects are not Gaussian."""
        return ""

    def describe(self) -> Iterator[str]:
        """Lines for `check`."""
        yield from ()

    def cautions(self) -> list[str]:
        """Sentences on why the records can hardly show the term's variance, for `check` and a run's warnings."""
        return []

    def tables(self) -> dict[str, pd.DataFrame]:
        """Further tables for a run's folder. Their names are listed in `results/storage/folder.py`."""
        return {}

    def inbreeding(self) -> Float[np.ndarray, " reported"]:
        return self.variances() - 1

    def starting_effects(self, rng: np.random.Generator, count: int) -> Float[np.ndarray, "count held"]:
        return self.draw(rng, count)

    @property
    def is_dense(self) -> bool:
        """Whether all its levels are drawn at once, by products with dense matrices."""
        return False

    @property
    def held(self) -> np.ndarray:
        """The reported level of each level that a chain holds."""
        return np.arange(self.precision.size) if self.completion is None else self.completion.held

    def among_held(self, reported: np.ndarray) -> np.ndarray:
        """The places of these reported levels among the held ones, which must include them."""
        places = np.full(self.size, -1)
        places[self.held] = np.arange(len(self.held))
        return places[reported]

    @property
    def size(self) -> int:
        """The number of reported levels."""
        return self.precision.size if self.completion is None else self.completion.size

    def gene_shares(self) -> Float[np.ndarray, " reported"]:
        """The multiple of the term's variance that each level would have without inbreeding."""
        return np.broadcast_to(1.0, self.size)

    def generations(self) -> np.ndarray | None:
        """The generation of each reported level, if there are generations. The stop rule follows the trend on them."""
        return None

    def parentage(self) -> Parentage:
        """A pedigree of the reported levels that is roughly like A. A better one steadies reliabilities."""
        return Parentage.of_founders(self.variances())

    def genotyped_levels(self) -> np.ndarray:
        """The reported levels of the genotyped animals, in the order of their genotypes. A chain holds them all."""
        return np.zeros(0, int)

    def marker_effects(self) -> MarkerEffects | None:
        """How the effects of markers follow from those of the levels, if A is made from markers."""
        return None

    def group_contributions(self, records: Float[np.ndarray, " reported"]) -> Float[np.ndarray, " group"]:
        """How many of these records stem from each of the `groups`."""
        if self.groups:
            raise NotImplementedError(f"{type(self).__name__} has groups, so it must define `group_contributions`")
        return np.zeros(0)

    def variances_about_groups(self, weights: Float[np.ndarray, " group"]) -> Float[np.ndarray, " named"]:
        """Each named level's variance about this weighted mean of the `groups`, which `variances` may leave out."""
        return self.variances()[: len(self.labels)]

    def group_profiles(self, most: int) -> Float[np.ndarray, "profile held"]:
        """Each level's share of the genes of each group. Groups are joined if there are more than `most`."""
        return np.zeros((0, self.precision.size))

    def common_profiles(self) -> Float[np.ndarray, "profile held"]:
        """Changes in the effects that an intercept is likely to mimic, along which a move then shifts the two."""
        return np.ones((1, self.precision.size))


class SparseRelationship(Relationship):
    """One whose `precision.as_sparse()` is a fixed matrix, so that its levels can be drawn a tile at a time."""

    def plan_draw(self, term: RandomTerm) -> Step[WorkingLikelihood]:
        return GibbsByTile.plan(term)

    def plan_log_variance_draw(self, term: RandomTerm) -> Step[LogVarianceLikelihood]:
        return MetropolisByTile.plan(term)


def effects_of_rows(run: FinishedTerm, rows: Table) -> pd.DataFrame | None:
    """What the relationship that the term names, if it names one, predicts for new rows."""
    entry = relationship_functions().get(run.term.role)
    return None if entry is None else pkgutil.resolve_name(entry.relationship).effects_of_rows(run, rows)


def relate(request: Request) -> list[Related]:
    """Build the first registered relationship that applies."""
    for entry in RELATIONSHIPS:
        kind: type[RelationshipBuilder] = pkgutil.resolve_name(entry.relationship)
        if kind.applies_to(request):
            return kind.build(request)
    raise LookupError(f"no registered relationship applies to '{request.matrix}'")
