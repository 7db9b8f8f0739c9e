"""What the worked examples are built from."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgen.simulation.herdbook import Herdbook, breed, correlated


class Example(NamedTuple):
    model: str
    data: pd.DataFrame
    pedigree: pd.DataFrame | None
    truth: dict[str, float]


def calves(rng: np.random.Generator, scale: float) -> tuple[Herdbook, np.ndarray, pd.DataFrame, np.ndarray]:
    """A herdbook, the animals born into it, their table, and the number of each one's herd-year."""
    book = breed(rng, round(600 * scale), years=8, herds=round(20 * scale) or 1, sires=max(4, round(25 * scale)))
    calf = np.flatnonzero(book.year > 0)
    table = pd.DataFrame({"id": book.ids(calf), "sex": np.where(book.male[calf], "M", "F")})
    table = table.assign(herd=[f"H{herd + 1}" for herd in book.herd[calf]], year=2015 + book.year[calf])
    return book, calf, table, table.groupby(["herd", "year"]).ngroup().to_numpy()


def repeated(
    rng: np.random.Generator, scale: float, turn: str, most: int = 4
) -> tuple[Herdbook, np.ndarray, pd.DataFrame]:
    """A herdbook, the female behind each of her one or more records, and their table, with column `turn` from 1."""
    book, calf, table, _ = calves(rng, scale)
    row = np.repeat(np.arange(len(calf)), np.where(book.male[calf], 0, rng.integers(1, most + 1, len(calf))))
    table = table.iloc[row].drop(columns="sex").reset_index(drop=True)
    return book, calf[row], table.assign(**{turn: table.groupby("id").cumcount() + 1})


def shared(rng: np.random.Generator, variance: float, group: np.ndarray) -> np.ndarray:
    return correlated(rng, variance, group.max() + 1)[0, group]


def by_bulls(
    rng: np.random.Generator, scale: float, covariance: list[list[float]]
) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray, np.ndarray]:
    """Calves by sire and grandsire, the pedigree of bulls, each calf's herd-year, and its two bulls' summed effects."""
    book, calf, table, group = calves(rng, scale)
    sire, dam = book.pedigree.parents
    grandsire, merit = np.where(dam < 0, -1, sire[dam]), book.breeding_values(rng, covariance)
    unknown, bull = correlated(rng, covariance, len(calf))[1], np.unique(sire[calf])
    genes = merit[0, sire[calf]] + np.where(grandsire[calf] < 0, unknown, merit[1, grandsire[calf]])
    data = table.drop(columns="id").assign(sire=book.ids(sire[calf]), mgs=book.ids(grandsire[calf]))
    pedigree = pd.DataFrame({"id": book.ids(bull), "sire": book.ids(sire[bull]), "mgs": book.ids(grandsire[bull])})
    return data, pedigree, group, genes
