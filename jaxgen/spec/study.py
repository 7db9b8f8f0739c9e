"""The specifications of a generated herdbook and of a simulation study."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from jaxgen.errors import suggest
from jaxgen.spec.mcmc import Mcmc
from jaxgen.spec.section import Section
from jaxgen.spec.values import Names

MAX_ANIMALS = 20_000_000
MAX_FITS = 1_000_000


class HerdbookSpec(Section):
    """A population to generate.

    `births` and `sires` are per year, and `records` per animal. `classes` gives the numbers of levels of columns that
    are assigned at random.
    """

    births: int = Field(default=600, ge=4)
    years: int = Field(default=8, ge=1, le=1000)
    herds: int = Field(default=20, ge=1, le=MAX_ANIMALS)
    sires: int = Field(default=25, ge=1)
    records: int = Field(default=1, ge=1)
    classes: dict[str, Annotated[int, Field(ge=1, le=MAX_ANIMALS)]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _modest_size(self) -> Self:
        founders = self.births
        records = self.births * self.years * self.records
        if founders + records > MAX_ANIMALS:
            raise ValueError(f"births × years × records is over {MAX_ANIMALS:,}, which is the limit. Lower one.")
        return self


class Scenario(Section):
    """One way to simulate records, and the models to fit to them.

    `model` makes the records. `fit` names the models that are fitted, by default all those of the study. `truth` and
    `herdbook` add to the study's keys of those names, or replace them.
    """

    model: str
    fit: Names | None = Field(default=None, min_length=1)
    truth: dict[str, float] = Field(default_factory=dict)
    herdbook: dict[str, Any] = Field(default_factory=dict)


class Study(Section):
    """Named models, and the scenarios under which they are simulated and fitted `replicates` times.

    Each `model` is a file's path, or the keys that such a file would hold.
    """

    model: dict[str, str | dict[str, Any]] = Field(min_length=1)
    scenario: dict[str, Scenario] = Field(min_length=1)
    replicates: int = Field(default=100, ge=1)
    seed: int = Field(default=1, ge=0)
    truth: dict[str, float] = Field(default_factory=dict)
    herdbook: HerdbookSpec | None = None
    mcmc: Mcmc = Field(default_factory=Mcmc)

    @model_validator(mode="after")
    def _names_suit_files(self) -> Self:
        for name in (*self.model, *self.scenario):
            if not re.fullmatch(r"[a-z0-9_-]{1,60}", name):
                raise ValueError(f"'{name:.80}' will be part of a file's name. Use a to z, digits, '_' and '-'.")
        return self

    @model_validator(mode="after")
    def _scenarios_are_valid(self) -> Self:
        for name, scenario in self.scenario.items():
            for model in (scenario.model, *self.fitted(name)):
                if model not in self.model:
                    raise ValueError(
                        f"scenario '{name}' names no model of the study, '{model}'. {suggest(model, self.model)}"
                    )
            self.herd(name)  # building it checks the scenario's `herdbook`
        return self

    @model_validator(mode="after")
    def _one_seed(self) -> Self:
        if "seed" in self.mcmc.model_fields_set:
            raise ValueError("each replicate's chains follow the study's own 'seed'. Move it to the top.")
        return self

    @model_validator(mode="after")
    def _modest_size(self) -> Self:
        fits_per_replicate = sum(len(self.fitted(name)) for name in self.scenario)
        if self.replicates * fits_per_replicate > MAX_FITS:
            raise ValueError(f"it asks for over {MAX_FITS:,} fits, which is the limit. Use fewer replicates.")
        return self

    def fitted(self, scenario: str) -> list[str]:
        """The names of the models that are fitted in a scenario, each once."""
        return list(dict.fromkeys(self.scenario[scenario].fit or self.model))

    def true_values(self, scenario: str) -> dict[str, float]:
        return self.truth | self.scenario[scenario].truth

    def herd(self, scenario: str) -> HerdbookSpec | None:
        """The population that a scenario generates, or None if it simulates on its model's tables."""
        scenario_keys = self.scenario[scenario].herdbook
        if not scenario_keys:
            return self.herdbook
        study_keys = self.herdbook.model_dump() if self.herdbook else {}
        return HerdbookSpec(**study_keys | scenario_keys)
