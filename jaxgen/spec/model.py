"""The model specification. A model file, the command line and Python use these names."""

import graphlib
import re
from itertools import pairwise
from typing import Any, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from jaxgen.errors import suggest
from jaxgen.spec.arithmetic import parse_expression
from jaxgen.spec.formula import BREED_FUNCTIONS
from jaxgen.spec.priors import Covariance, ParameterPriorSpec
from jaxgen.spec.section import KeyProblem, Section
from jaxgen.spec.trait import Trait
from jaxgen.spec.values import Names, PedigreeTable, Source, TableValue, readable

MAX_TRAITS = 20
MAX_CHAINS = 4096
MIN_CYCLES = 20
SEGREGATION = "segregation"

GENETIC, RESIDUAL, OBSERVED = "genetic", "residual", "observed"
UNUSED_PEDIGREE = "no term uses the pedigree. Add animal(id) or sire(sire), or remove 'pedigree'."


class Groups(Section):
    """Unknown-parent groups: by pedigree `columns`, by `cuts` of the years in column `by`, or by parents' codes."""

    columns: Names = Field(default_factory=list, max_length=2)
    by: str | None = None
    cuts: list[float] = Field(default_factory=list)
    negative: bool = False
    unlisted: bool = False

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if bool(self.columns) + bool(self.by) + self.negative + self.unlisted != 1 or bool(self.by) != bool(self.cuts):
            raise ValueError(
                'give a column, two columns, { by = "born", cuts = [2000, 2010] }, { negative = true } or '
                "{ unlisted = true }."
            )
        if any(later <= earlier for earlier, later in pairwise(self.cuts)):
            raise ValueError(f"the cuts {self.cuts} do not rise. List each year once, in order.")
        return self

    @property
    def codes(self) -> str:
        """The kind of parent that stands for a group, if any does."""
        return "negative" if self.negative else "unlisted" if self.unlisted else ""


class Recursion(Section):
    """Traits that act on others. `levels` names the covariance matrices whose λ is free; by default all do."""

    paths: Names = Field(min_length=1)
    levels: Names | None = None
    equal: bool = False

    @field_validator("paths")
    @classmethod
    def _arrows(cls, paths: list[str]) -> list[str]:
        for path in paths:
            if len(names := _names(path)) < 2 or not all(names):
                raise ValueError(f"'{path:.80}' is not a path. Write it like \"size -> weight\".")
        return paths

    @property
    def arrows(self) -> list[tuple[str, str]]:
        """Each cause with its effect."""
        return list(dict.fromkeys(pair for path in self.paths for pair in pairwise(_names(path))))


def _names(path: str) -> list[str]:
    return [name.strip(" `") for name in path.split("->")]


class Publish(Section):
    """How breeding values are presented. `base` lists animals, or picks them by values of pedigree columns."""

    base: dict[str, Names] | Names = Field(default_factory=list)
    index: dict[str, dict[str, float]] = Field(default_factory=dict)
    by: str | None = None

    @field_validator("index", mode="before")
    @classmethod
    def _one_index(cls, index: Any) -> Any:
        unnamed = isinstance(index, dict) and index and all(isinstance(w, int | float) for w in index.values())
        return {"index": index} if unnamed else index

    @property
    def columns(self) -> list[str]:
        return [*(self.base if isinstance(self.base, dict) else []), *filter(None, [self.by])]


class Mcmc(Section):
    """How long to run and what to keep. Counts of cycles are per chain."""

    chains: int = Field(default=4, ge=1, le=MAX_CHAINS)
    seed: int = Field(default=1, ge=0)
    warmup: int | None = Field(default=None, ge=0, le=10**9)
    cycles: int | None = Field(default=None, ge=MIN_CYCLES, le=10**9)
    ess: PositiveFloat = 400
    max_cycles: int = Field(default=200_000, ge=MIN_CYCLES, le=10**9)
    thin: int | None = Field(default=None, ge=1)
    save: Names = Field(default_factory=list)

    @model_validator(mode="after")
    def _enough_draws(self) -> Self:
        if self.cycles and "max_cycles" in self.model_fields_set and self.cycles > self.max_cycles:
            raise ValueError(f"cycles = {self.cycles} is more than max_cycles = {self.max_cycles}. Remove one.")
        if self.thin and (self.cycles or self.max_cycles) // self.thin < MIN_CYCLES:
            raise ValueError(f"thin = {self.thin} keeps under {MIN_CYCLES} draws. Thin less, or run more cycles.")
        return self


def is_segregation(source: str) -> bool:
    """Whether a source of genetic variance is a pair of breeds, like 'Angus:Nelore', and not one breed."""
    return ":" in source


def section_names(matrix: str, source: str = "") -> list[str]:
    """The sections of `[covariance]` that may describe a matrix, from the most particular."""
    names = [f"{matrix}.{source}"] if source else []
    if is_segregation(source):
        names.append(SEGREGATION)
    return [*names, matrix]


class Model(Section):
    """Traits, their records and pedigree, and what to assume and report.

    In Python the traits come first, as `Trait`s or formulas: `Model("milk ~ herd + animal(id)", data=..., ...)`.
    """

    trait: list[Trait] = Field(min_length=1, max_length=MAX_TRAITS)
    data: TableValue
    pedigree: PedigreeTable = None
    breeds: Names = Field(default_factory=list)
    groups: Groups | None = None
    covariance: dict[str, Covariance] = Field(default_factory=dict)
    prior: dict[str, ParameterPriorSpec] = Field(default_factory=dict)
    known: dict[str, float] = Field(default_factory=dict)
    recursion: Recursion | None = None
    derived: dict[str, str] = Field(default_factory=dict)
    publish: Publish = Field(default_factory=Publish)
    mcmc: Mcmc = Field(default_factory=Mcmc)

    def __init__(self, *traits: Trait | str, **keys: Any) -> None:
        super().__init__(**({"trait": list(traits)} if traits else {}), **keys)
        self._check_recursion()
        self._check_pedigree()

    @field_validator("trait", mode="before")
    @classmethod
    def _formulas_are_traits(cls, traits: Any) -> Any:
        listed = traits if isinstance(traits, list | tuple) else [traits]
        return [{"formula": trait} if isinstance(trait, str) else trait for trait in listed]

    @field_validator("trait")
    @classmethod
    def _distinct_traits(cls, traits: list[Trait]) -> list[Trait]:
        names = [trait.name.casefold() for trait in traits]
        for trait in traits:
            if names.count(trait.name.casefold()) > 1:
                raise ValueError(f"'{trait.name}' has two formulas. Keep one, or fit two models.")
        if len({trait.count for trait in traits}) > 1:
            raise ValueError("'count' repeats whole rows, so give every trait the same one.")
        return traits

    @field_validator("groups", mode="before")
    @classmethod
    def _columns_are_groups(cls, groups: Any) -> Any:
        return {"columns": groups} if isinstance(groups, str | list | tuple) else groups

    @field_validator("derived")
    @classmethod
    def _readable_arithmetic(cls, derived: dict[str, str]) -> dict[str, str]:
        for name, text in derived.items():
            if not re.fullmatch(r"[^\W\d]\w*", name):
                raise ValueError(f"'{name}' cannot name a parameter. Use letters, digits and underscores.")
            readable(text, parse_expression)
        return derived

    @property
    def names(self) -> list[str]:
        return [trait.name for trait in self.trait]

    @property
    def sources(self) -> list[Source]:
        return [*filter(None, (self.data, self.pedigree, *(section.matrix for section in self.covariance.values())))]

    @property
    def pedigree_columns(self) -> list[str]:
        """Beside the animals and their parents."""
        groups = [*self.groups.columns, self.groups.by] if self.groups else []
        return [*self.breeds, *self.publish.columns, *filter(None, groups)]

    @property
    def has_genetic_matrix(self) -> bool:
        """Whether the user's own matrix relates the animals. Any pedigree then serves the base and the trend."""
        return GENETIC in self.covariance and self.covariance[GENETIC].matrix is not None

    def covariance_section(self, matrix: str, source: str = "") -> tuple[str, Covariance]:
        """The most particular section of `[covariance]` that describes a matrix, with its name."""
        name = next((name for name in section_names(matrix, source) if name in self.covariance), matrix)
        return name, self.covariance.get(name, Covariance())

    @property
    def animal_columns(self) -> list[str]:
        """The records' columns that name the animals of genetic terms."""
        terms = (term for trait in self.trait for _, term in trait.random)
        return list(dict.fromkeys(term.group for term in terms if term.is_genetic))

    @property
    def inherited_columns(self) -> list[str]:
        """The parents' columns that records may lack, since the pedigree has those of their animals."""
        terms = {(term.role, term.group) for trait in self.trait for _, term in trait.random}
        has_animals = self.pedigree is not None and any(role == "animal" for role, _ in terms)
        return ["dam"] if has_animals and not self.has_genetic_matrix and ("maternal", "dam") in terms else []

    @property
    def arrows(self) -> list[tuple[int, int]]:
        """The recursion's causes and effects, by their places among the traits."""
        arrows = self.recursion.arrows if self.recursion else []
        return [(self.names.index(cause), self.names.index(effect)) for cause, effect in arrows]

    def _check_recursion(self) -> None:
        """A trait among another's covariates acts on it too."""
        causes = {trait.name: {v.column for v in trait.variables} & set(self.names) for trait in self.trait}
        for cause, effect in self.recursion.arrows if self.recursion else ():
            for name in {cause, effect} - causes.keys():
                raise KeyProblem(("recursion", "paths"), f"'{name}' is not a trait. {suggest(name, self.names)}")
            causes[effect].add(cause)
        try:
            graphlib.TopologicalSorter(causes).prepare()
        except graphlib.CycleError as loop:
            reason = f"{' -> '.join(loop.args[1])} is a loop, and feedback is not identified. Remove one of its steps."
            raise KeyProblem(("recursion", "paths") if self.recursion else ("trait",), reason) from None

    def _check_pedigree(self) -> None:
        genetic = [term for trait in self.trait for _, term in trait.random if term.is_genetic]
        if genetic and self.pedigree is None and not self.has_genetic_matrix:
            role, group = genetic[0].role, genetic[0].group
            raise KeyProblem((), f"{role}({group}) needs a pedigree. Add 'pedigree', or write (1 | {group}).")
        if self.pedigree is not None and self.has_genetic_matrix:
            for key, used in ("breeds", self.breeds), ("groups", self.groups), ("unlisted", self.pedigree.unlisted):
                if used:
                    reason = f"'{key}' shapes the pedigree's relationships, which this matrix replaces. Remove one."
                    raise KeyProblem(("covariance", GENETIC, self.covariance[GENETIC].matrix_key), reason)
        if self.pedigree is not None and not genetic:
            raise KeyProblem((), UNUSED_PEDIGREE)
        for key, used in ("breeds", self.breeds), ("groups", self.groups), ("publish", self.publish.columns):
            if used and self.pedigree is None:
                raise KeyProblem((key,), "it reads the pedigree, and there is none. Add 'pedigree'.")
        if not genetic and self.publish != Publish():
            raise KeyProblem(("publish",), "the model has no breeding values. Add a term like animal(id).")
        for variable in (v for trait in self.trait for v in trait.variables if v.function in BREED_FUNCTIONS):
            if not self.breeds:
                raise KeyProblem(("trait",), f"{variable} needs 'breeds', the pedigree's column of founders' breeds.")
