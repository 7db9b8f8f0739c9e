"""The keys of `[mcmc]`."""

from typing import Self

from pydantic import Field, PositiveFloat, model_validator

from jaxgen.spec.section import Section
from jaxgen.spec.values import Names

MAX_CHAINS = 4096


MIN_CYCLES = 20


_MAX_CYCLES = 10**9


class Mcmc(Section):
    """How long to run and what to keep. Counts of cycles are per chain."""

    chains: int = Field(default=4, ge=1, le=MAX_CHAINS)
    seed: int = Field(default=1, ge=0)
    warmup: int | None = Field(default=None, ge=0, le=_MAX_CYCLES)
    cycles: int | None = Field(default=None, ge=MIN_CYCLES, le=_MAX_CYCLES)
    ess: PositiveFloat = 400
    max_cycles: int = Field(default=200_000, ge=MIN_CYCLES, le=_MAX_CYCLES)
    thin: int | None = Field(default=None, ge=1)
    save: Names = Field(default_factory=list)

    @model_validator(mode="after")
    def _enough_draws(self) -> Self:
        if self.cycles and "max_cycles" in self.model_fields_set and self.cycles > self.max_cycles:
            raise ValueError(f"cycles = {self.cycles} is more than max_cycles = {self.max_cycles}. Remove one.")
        if self.thin and (self.cycles or self.max_cycles) // self.thin < MIN_CYCLES:
            raise ValueError(f"thin = {self.thin} keeps under {MIN_CYCLES} draws. Thin less, or run more cycles.")
        return self
