"""One trait of a model."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, StrictBool, field_validator, model_validator

from jaxgen.spec.formula import (
    BREED_FUNCTIONS,
    SCALING,
    Formula,
    RandomTermSpec,
    Variable,
    parse_formula,
    parse_membership,
    parse_variance,
)
from jaxgen.spec.registry import FAMILIES
from jaxgen.spec.section import Section
from jaxgen.spec.values import Names, listed, readable

MAX_CATEGORIES = 50
MAX_MIXED = 10
MAX_NU = 1000
MAX_POWER = 3

LOGVAR, MEMBERSHIP = "logvar", "membership"


class Trait(Section):
    """Its formula, how it is observed, and how its residuals are distributed."""

    formula: str
    family: str = "gaussian"
    categories: Names | None = Field(default=None, min_length=2, max_length=MAX_CATEGORIES)
    components: int | None = Field(default=None, ge=2, le=MAX_MIXED)
    by_component: Names = Field(default_factory=list)
    membership: str = "1"
    tails: Literal["normal", "t", "slash"] = "normal"
    nu: float | None = Field(default=None, ge=1, le=MAX_NU)
    variance: str = "1"
    boxcox: StrictBool | float = False
    weight: str | None = None
    mean_of: str | None = None
    h2_at: PositiveFloat | None = None
    count: str | None = None
    censored: str | None = None
    checks: Annotated[list[Literal["skewness", "kurtosis", "recursion"]], BeforeValidator(listed)] = Field(
        default_factory=list
    )

    def __init__(self, formula: str | None = None, **keys: Any) -> None:
        super().__init__(**({} if formula is None else {"formula": formula}), **keys)

    @field_validator("family")
    @classmethod
    def _is_registered(cls, name: str) -> str:
        if name not in FAMILIES:
            *others, last = map(repr, FAMILIES)
            raise ValueError(f"{name!r:.80} will not do: it should be {', '.join(others)} or {last}.")
        return name

    @field_validator("formula")
    @classmethod
    def _parses(cls, text: str) -> str:
        return readable(text, parse_formula)

    @field_validator("variance")
    @classmethod
    def _variance_parses(cls, text: str) -> str:
        return readable(text, parse_variance)

    @field_validator("membership")
    @classmethod
    def _membership_parses(cls, text: str) -> str:
        return readable(text, parse_membership)

    @field_validator("boxcox")
    @classmethod
    def _modest_power(cls, power: bool | float) -> bool | float:
        if abs(power) > MAX_POWER:
            raise ValueError(f"{power:g} is outside -{MAX_POWER} to {MAX_POWER}. Give true to estimate the power.")
        return power

    @model_validator(mode="after")
    def _keys_are_honoured(self) -> Self:
        for reason in self._conflicts():
            raise ValueError(f"{self.name} {reason}")
        readable(self.variance, lambda text: parse_variance(text, self.name))
        readable(self.membership, lambda text: parse_membership(text, self.name))
        for variable in self.variables:
            if variable.function in BREED_FUNCTIONS and not (variable.animal or self.animal_column):
                raise ValueError(f"{variable} needs an animal. Name its column last, as in share(Angus, sire).")
        return self

    def _conflicts(self) -> Iterator[str]:
        given = {key for key, field in type(self).model_fields.items() if getattr(self, key) != _default(field)}
        given |= {"boxcox"} if self.is_transformed else set()
        for key in sorted(given - set(FAMILIES[self.family].keys)):
            if takers := " or ".join(f'"{name}"' for name, entry in FAMILIES.items() if key in entry.keys):
                yield f"is {self.family}, and '{key}' needs family = {takers}. Change the family, or remove the key."
        if self.categories and len(set(self.categories)) < len(self.categories):
            yield "has categories that repeat a label. List each once."
        if self.nu is not None and self.tails == "normal":
            yield 'has \'nu\' but normal tails. Add tails = "t" or "slash".'
        if self.h2_at and not self.mean_of:
            yield "has 'h2_at' but is no mean. Add 'mean_of', the column with the number of items."

    def changed(self, **keys: Any) -> Self:
        return type(self)(**self.model_dump(exclude_unset=True) | keys)

    @cached_property
    def terms(self) -> Formula:
        return parse_formula(self.formula)

    @cached_property
    def variance_terms(self) -> Formula:
        return parse_variance(self.variance, self.name)

    @cached_property
    def membership_terms(self) -> Formula:
        return parse_membership(self.membership, self.name)

    @property
    def name(self) -> str:
        return self.terms.response

    @property
    def is_ordinal(self) -> bool:
        """Whether its records are scores in ordered categories."""
        return "categories" in FAMILIES[self.family].keys

    @property
    def is_transformed(self) -> bool:
        return self.boxcox is not False

    @property
    def mixed(self) -> int:
        """The number of a mixture's components, or 1."""
        return (self.components or 2) if "components" in FAMILIES[self.family].keys else 1

    @property
    def formulas(self) -> dict[str, Formula]:
        """Of the mean, under '', and of the trait's other predictors."""
        return {"": self.terms, LOGVAR: self.variance_terms, MEMBERSHIP: self.membership_terms}

    @property
    def random(self) -> list[tuple[str, RandomTermSpec]]:
        """The normal effects of all its formulas, each with its formula's key."""
        return [(part, term) for part, own in self.formulas.items() for term in own.random if term.role != SCALING]

    @property
    def scalings(self) -> list[str]:
        return [term.group for term in self.variance_terms.random if term.role == SCALING]

    @property
    def has_membership(self) -> bool:
        return len(self.membership_terms.fixed) + len(self.membership_terms.random) > 1

    @property
    def animal_column(self) -> str | None:
        return next((term.group for _, term in self.random if term.role == "animal"), None)

    @property
    def variables(self) -> list[Variable]:
        return [variable for formula in self.formulas.values() for variable in formula.variables]

    @property
    def columns(self) -> list[str]:
        """All that it reads, its own first. Covariates that the pedigree supplies count as columns."""
        own = filter(None, (self.weight, self.mean_of, self.count, self.censored))
        return list(dict.fromkeys([*(name for own in self.formulas.values() for name in own.columns), *own]))


def _default(field: Any) -> Any:
    return field.get_default(call_default_factory=True)
