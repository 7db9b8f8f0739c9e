"""What every kind of record provides."""

import abc
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from jaxgen.families.observation import Observation
from jaxgen.io.tables.table import Column
from jaxgen.spec.trait import Trait


@dataclass(frozen=True)
class Outcome(abc.ABC):
    """How a trait's records arise from its Gaussian values. `kind` names them in the table of records."""

    trait: Trait
    kind: ClassVar[str]

    @classmethod
    @abc.abstractmethod
    def read(cls, trait: Trait, column: Column) -> tuple[Self, np.ndarray]:
        """With a number for each row, 0 where it has no record. The column holds usable records only."""

    @property
    def notes(self) -> list[str]:
        """On anything that reading left out."""
        return []

    def describe(self, values: np.ndarray, counts: np.ndarray) -> str:
        return f"mean {values.mean():.5g}, SD {values.std():.4g}, from {values.min():.5g} to {values.max():.5g}"

    @classmethod
    @abc.abstractmethod
    def stand_ins(cls, trait: Trait, rows: int, parameters: Collection[str], rng: np.random.Generator) -> np.ndarray:
        """Any valid records, by which a simulation reads its design."""

    @abc.abstractmethod
    def recorded(self, latent: np.ndarray, truth: Mapping[str, float], rng: np.random.Generator) -> np.ndarray:
        """Simulated records, with NaN where there can be none."""


class LatentOutcome(Outcome):
    """The Gaussian values are latent. Their scale is their own, and their fixed effects need a proper prior."""

    @abc.abstractmethod
    def centre(self, values: np.ndarray, counts: np.ndarray) -> float:
        """A latent value that is typical of these records."""

    @abc.abstractmethod
    def observation(self, values: np.ndarray) -> Observation: ...
