"""The specifications of a generated herdbook and of a simulation study."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from jaxgen.errors import suggest
from jaxgen.spec.model import Mcmc
from jaxgen.spec.section import Section
from jaxgen.spec.values import Names

MAX_ANIMALS = 20_000_000
MAX_FITS = 1_000_000


class Herd(Section):
    """A population to generate. `classes` gives the numbers of levels of columns that are assigned at random."""

    births: int = Field(default=600, ge=4)
    years: int = Field(default=8, ge=1, le=1000)
    herds: int = Field(default=20, ge=1, le=MAX_ANIMALS)
    sires: int = Field(default=25, ge=1)
    records: int = Field(default=1, ge=1)
    classes: dict[str, Annotated[int, Field(ge=1, le=MAX_ANIMALS)]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _modest_size(self) -> Self:
        if self.births * (self.years * self.records + 1) > MAX_ANIMALS:
            raise ValueError(f"births × years × records is over {MAX_ANIMALS:,}, which is the limit. Lower one.")
        return self


class Scenario(Section):
    """`model` makes the records, and those in `fit` are fitted to them: by default, all the study's."""

    model: str
    fit: Names | None = Field(default=None, min_length=1)
    truth: dict[str, float] = Field(default_factory=dict)
    herdbook: dict[str, Any] = Field(default_factory=dict)


class Study(Section):
    """A model is a file's path, or the keys that it would hold. A scenario adds to the `truth` and the `herdbook`."""

    model: dict[str, str | dict[str, Any]] = Field(min_length=1)
    scenario: dict[str, Scenario] = Field(min_length=1)
    replicates: int = Field(default=100, ge=1)
    seed: int = Field(default=1, ge=0)
    truth: dict[str, float] = Field(default_factory=dict)
    herdbook: Herd | None = None
    mcmc: Mcmc = Field(default_factory=Mcmc)

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        for names in self.model, self.scenario:
            for name in names:
                if not re.fullmatch(r"[a-z0-9_-]{1,60}", name):
                    raise ValueError(f"'{name:.80}' will be part of a file's name. Use a to z, digits, '_' and '-'.")
        for name, scenario in self.scenario.items():
            for model in {scenario.model, *(scenario.fit or ())} - self.model.keys():
                raise ValueError(
                    f"scenario '{name}' names no model of the study, '{model}'. {suggest(model, self.model)}"
                )
            self.herd(name)
        if "seed" in self.mcmc.model_fields_set:
            raise ValueError("each replicate's chains follow the study's own 'seed'. Move it to the top.")
        if self.replicates * sum(len(self.fitted(name)) for name in self.scenario) > MAX_FITS:
            raise ValueError(f"it asks for over {MAX_FITS:,} fits, which is the limit. Use fewer replicates.")
        return self

    def fitted(self, scenario: str) -> list[str]:
        return list(dict.fromkeys(self.scenario[scenario].fit or self.model))

    def true_values(self, scenario: str) -> dict[str, float]:
        return self.truth | self.scenario[scenario].truth

    def herd(self, scenario: str) -> Herd | None:
        own = self.scenario[scenario].herdbook
        return Herd(**(self.herdbook.model_dump() if self.herdbook else {}) | own) if own else self.herdbook
