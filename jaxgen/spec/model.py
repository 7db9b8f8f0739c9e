"""The model specification. A model file, the command line and Python use these names."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, field_serializer, field_validator, model_validator

from jaxgen.errors import InputError
from jaxgen.spec.arithmetic import parse_expression
from jaxgen.spec.formula import INDEPENDENT, Formula, Variable, parse_formula, parse_variance
from jaxgen.spec.section import Section

MAX_TRAITS = 20
MAX_CATEGORIES = 50
MAX_NU = 1000
MAX_CHAINS = 4096
MIN_CYCLES = 20


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else [value] if isinstance(value, str | int | float) else value


def _square(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return [[value]] if isinstance(value, int | float) else value


Names = Annotated[list[str], BeforeValidator(_listed)]
Matrix = Annotated[list[list[float]], BeforeValidator(_square)]


def _readable(text: str, parse: Callable[[str], object]) -> str:
    try:
        parse(text)
    except InputError as error:
        raise ValueError(str(error)) from None
    return text


class Source(Section):
    """A table: a file's path or a data frame, with what is needed to read it."""

    path: Any
    columns: list[str] | dict[str, str] | None = None
    missing: Names | dict[str, Names] = Field(default_factory=list)

    @field_validator("path")
    @classmethod
    def _file_or_frame(cls, path: Any) -> Any:
        if isinstance(path, str | os.PathLike):
            return os.fspath(path)
        if isinstance(path, dict) or hasattr(path, "columns"):
            return path
        raise ValueError(f"{path!r:.80} is neither a file's path nor a data frame.")

    @field_serializer("path")
    def _describe(self, path: Any) -> str:
        return path if isinstance(path, str) else "<data frame>"


def _source(value: Any) -> Any:
    """A bare path or frame stands for `{ path = ... }`. A dict of columns is a frame."""
    is_section = isinstance(value, dict) and (
        "path" in value or any(isinstance(entry, str) for entry in value.values()) or not value
    )
    return value if value is None or is_section or isinstance(value, Source) else {"path": value}


class Trait(Section):
    """One trait: its formula, how it is observed, and how its residuals are distributed."""

    formula: str
    family: Literal["gaussian", "ordinal"] = "gaussian"
    categories: Names | None = Field(default=None, min_length=2, max_length=MAX_CATEGORIES)
    tails: Literal["normal", "t", "slash"] = "normal"
    nu: float | None = Field(default=None, ge=1, le=MAX_NU)
    variance: str = "1"
    weight: str | None = None
    count: str | None = None
    censored: str | None = None

    def __init__(self, formula: str | None = None, **keys: Any) -> None:
        super().__init__(**({} if formula is None else {"formula": formula}), **keys)

    @field_validator("formula")
    @classmethod
    def _parses(cls, text: str) -> str:
        return _readable(text, parse_formula)

    @field_validator("variance")
    @classmethod
    def _variance_parses(cls, text: str) -> str:
        return _readable(text, parse_variance)

    @model_validator(mode="after")
    def _keys_are_honoured(self) -> Self:
        if self.categories and not self.is_ordinal:
            raise ValueError(f"{self.name} has 'categories' but is not ordinal. Add family = \"ordinal\".")
        if self.categories and len(set(self.categories)) < len(self.categories):
            raise ValueError(f"the categories of {self.name} repeat a label. List each once.")
        if self.nu is not None and self.tails == "normal":
            raise ValueError(f'{self.name} has \'nu\' but normal tails. Add tails = "t" or "slash".')
        if self.censored and self.is_ordinal:
            raise ValueError(f"{self.name} is ordinal, and only Gaussian traits can be 'censored'. Remove one.")
        _readable(self.variance, lambda text: parse_variance(text, self.name))
        return self

    @cached_property
    def terms(self) -> Formula:
        return parse_formula(self.formula)

    @cached_property
    def variance_terms(self) -> Formula:
        return parse_variance(self.variance, self.name)

    @property
    def name(self) -> str:
        return self.terms.response

    @property
    def is_ordinal(self) -> bool:
        return self.family == "ordinal"

    @property
    def variables(self) -> list[Variable]:
        return self.terms.variables + self.variance_terms.variables

    @property
    def columns(self) -> list[str]:
        own = filter(None, (self.weight, self.count, self.censored))
        return list(dict.fromkeys([*self.terms.columns, *self.variance_terms.columns, *own]))


class InverseWishart(Section):
    """Density ∝ |G|^−(df+p+1)/2 exp(−tr(scale G⁻¹)/2). A single number stands for that multiple of the identity."""

    scale: Matrix
    df: PositiveFloat


class HalfT(Section):
    """Half-t standard deviations, with one scale for all components or one for each."""

    scale: Annotated[list[PositiveFloat], BeforeValidator(_listed)]
    df: PositiveFloat = 2


class Prior(Section):
    inverse_wishart: InverseWishart | None = None
    half_t: HalfT | None = None
    flat: bool = False

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(map(bool, (self.inverse_wishart, self.half_t, self.flat))) != 1:
            raise ValueError('give one of inverse_wishart = { scale, df }, half_t = { scale, df } or "flat".')
        return self


class Covariance(Section):
    """What is known of one covariance matrix: its value or its prior. `order` names a matrix's rows."""

    known: Matrix | None = None
    prior: Prior | None = None
    order: list[str] | None = None

    @field_validator("prior", mode="before")
    @classmethod
    def _named_prior(cls, prior: Any) -> Any:
        return {prior: True} if isinstance(prior, str) else prior

    @model_validator(mode="after")
    def _known_or_prior(self) -> Self:
        if self.known is not None and self.prior is not None:
            raise ValueError("a known covariance has no prior. Remove 'known' or 'prior'.")
        return self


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


class Model(Section):
    """Traits, their records and pedigree, and what to assume and report.

    In Python the traits come first, as `Trait`s or formulas: `Model("milk ~ herd + animal(id)", data=..., ...)`.
    """

    trait: list[Trait] = Field(min_length=1, max_length=MAX_TRAITS)
    data: Annotated[Source, BeforeValidator(_source)]
    pedigree: Annotated[Source | None, BeforeValidator(_source)] = None
    covariance: dict[str, Covariance] = Field(default_factory=dict)
    derived: dict[str, str] = Field(default_factory=dict)
    mcmc: Mcmc = Field(default_factory=Mcmc)

    def __init__(self, *traits: Trait | str, **keys: Any) -> None:
        super().__init__(**({"trait": list(traits)} if traits else {}), **keys)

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

    @field_validator("derived")
    @classmethod
    def _readable_arithmetic(cls, derived: dict[str, str]) -> dict[str, str]:
        for name, text in derived.items():
            if not re.fullmatch(r"[^\W\d]\w*", name):
                raise ValueError(f"'{name}' cannot name a parameter. Use letters, digits and underscores.")
            _readable(text, parse_expression)
        return derived

    @model_validator(mode="after")
    def _pedigree_matches_terms(self) -> Self:
        genetic = [term for trait in self.trait for term in trait.terms.random if term.role != INDEPENDENT]
        if genetic and self.pedigree is None:
            role, group = genetic[0].role, genetic[0].group
            raise ValueError(f"{role}({group}) needs a pedigree. Add 'pedigree', or write (1 | {group}).")
        if self.pedigree is not None and not genetic:
            raise ValueError("no term uses the pedigree. Add animal(id) or sire(sire), or remove 'pedigree'.")
        return self
