"""One replicate's records of a design, in each family, with the true values of its parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.awkward.designs import UNKNOWN, Design, names

GENETIC_VARIANCE = 3 / 7  # beside a residual variance of 1, for a heritability of 0.3
PERMANENT_VARIANCE = 0.3
MALE_RATIO = 1.45
ALPHA = 4.0
NU = 5.0
_LOG_RATE_SD = 0.6


class Recorded(NamedTuple):
    """`residual_variance` counts all that the family adds, where the errors that it was given have variance 1."""

    columns: dict[str, np.ndarray]
    keys: dict[str, Any]
    truth: dict[str, float]
    residual_variance: float = 1.0
    unit: float = 1.0  # of breeding values


Family = Callable[[np.ndarray, np.ndarray, bool, np.random.Generator], Recorded]
"""From each record's predictor and its normal error, and whether one kind of record is rare."""


def gaussian(predictor: np.ndarray, error: np.ndarray, is_rare: bool, rng: np.random.Generator) -> Recorded:
    return Recorded({"y": 10 + predictor + error}, {}, {})


def t(predictor: np.ndarray, error: np.ndarray, is_rare: bool, rng: np.random.Generator) -> Recorded:
    error = error / np.sqrt(rng.gamma(NU / 2, 2 / NU, len(error)))
    return Recorded({"y": 10 + predictor + error}, {"tails": "t"}, {}, NU / (NU - 2))


def censored(predictor: np.ndarray, error: np.ndarray, is_rare: bool, rng: np.random.Generator) -> Recorded:
    """A fifth of the records are cut off, or else all but a fifth."""
    value = 10 + predictor + error
    limit = 8.9 if is_rare else 11.1
    return Recorded(
        {"y": np.minimum(value, limit), "side": np.where(value > limit, "right", "")}, {"censored": "side"}, {}
    )


def boxcox(predictor: np.ndarray, error: np.ndarray, is_rare: bool, rng: np.random.Generator) -> Recorded:
    return Recorded({"y": np.exp(0.3 * (predictor + error))}, {"boxcox": True}, {"boxcox[y]": 0}, unit=0.3)


def binary(predictor: np.ndarray, error: np.ndarray, is_rare: bool, rng: np.random.Generator) -> Recorded:
    """The incidence is 30%, or 4%."""
    threshold = 2.3 if is_rare else 0.7
    return Recorded({"y": 1 * (predictor + error > threshold)}, {"family": "ordinal"}, {})


def ordinal(predictor: np.ndarray, error: np.ndarray, is_rare: bool, rng: np.random.Generator) -> Recorded:
    """Four scores. Where they are rare, the upper three hold 7%, 3% and 1%."""
    thresholds = np.array([1.6, 2.3, 3.0] if is_rare else [-0.7, 0.4, 1.4])
    truth = {f"threshold[y.{k + 1}]": thresholds[k] - thresholds[0] for k in (1, 2)}
    return Recorded({"y": 1 + np.searchsorted(thresholds, predictor + error)}, {"family": "ordinal"}, truth)


def poisson(predictor: np.ndarray, error: np.ndarray, is_rare: bool, rng: np.random.Generator) -> Recorded:
    """The mean count is 3, or 0.2."""
    log_rate = (-1.9 if is_rare else 0.8) + _LOG_RATE_SD * (predictor + error)
    return Recorded({"y": rng.poisson(np.exp(log_rate))}, {"family": "poisson"}, {}, unit=_LOG_RATE_SD)


def mixture(predictor: np.ndarray, error: np.ndarray, is_rare: bool, rng: np.random.Generator) -> Recorded:
    share = 0.04 if is_rare else 0.25
    shift = 5.0
    value = 10 + predictor + error + shift * (rng.random(len(error)) < share)
    truth = {"proportion[y.2]": share, "shift[y.2]": shift}
    return Recorded({"y": value}, {"family": "mixture"}, truth, 1 + share * (1 - share) * shift**2)


FAMILIES: dict[str, Family] = {
    family.__name__: family for family in (gaussian, t, censored, boxcox, binary, ordinal, poisson, mixture)
}


class Replicate(NamedTuple):
    """`keys` complete the model of the `formula`. `merit` holds the true values of the genetic term's effects."""

    formula: str
    keys: dict[str, Any]
    truth: dict[str, float]
    merit: pd.Series


def simulate(design: Design, family: Family, rng: np.random.Generator) -> Replicate:
    rows = design.rows
    animal = rows["animal"].to_numpy()
    if len(design.litters):
        return _under_selection(design, family, rng)

    merit = _breeding_values(design, rng)
    permanent_variance = PERMANENT_VARIANCE if "(1 | id)" in design.terms else 0.0
    permanent = rng.normal(0, permanent_variance**0.5, len(merit))
    multiplier, truth = _variance_model(design, rng)
    error = rng.standard_normal(len(rows)) * np.sqrt(multiplier)
    random_part = merit[animal] + permanent[animal]
    genetic_variance = GENETIC_VARIANCE
    if design.is_sire_model:  # the residual holds the rest of the calf's genes
        merit = merit * np.sqrt(0.3 / (4 - 0.3) / GENETIC_VARIANCE)
        random_part = merit[design.parents[0, animal]]
        genetic_variance = 0.3 / (4 - 0.3)

    recorded = family(design.fixed_part + random_part, error, design.is_rare, rng)
    residual_variance = recorded.residual_variance
    if design.variance:  # that of the average record, on the log scale
        of_errors = residual_variance if "tails" in recorded.keys else 1
        residual_variance += of_errors * (MALE_RATIO ** np.mean(rows["sex"] == "M") - 1)
    phenotypic_variance = genetic_variance + permanent_variance + residual_variance
    truth["h2[y]"] = genetic_variance * (4 if design.is_sire_model else 1) / phenotypic_variance
    return _replicate(design, recorded, truth, merit)


def _replicate(design: Design, recorded: Recorded, truth: dict[str, float], merit: np.ndarray) -> Replicate:
    data = design.rows.assign(id=names(design.rows["animal"].to_numpy()), **recorded.columns)
    keys = recorded.keys | {"data": data, "pedigree": design.pedigree}
    if design.variance:
        keys["variance"] = design.variance
    named_merit = pd.Series(merit * recorded.unit, names(np.arange(len(merit))))
    return Replicate(f"y ~ {design.terms}", keys, truth | recorded.truth, named_merit)


def _variance_model(design: Design, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, float]]:
    """Each record's multiplier of the residual variance, and the truth behind it."""
    if not design.variance:
        return np.ones(len(design.rows)), {}
    herd, herds = pd.factorize(design.rows["herd"])
    scalings = (ALPHA - 1) / rng.gamma(ALPHA, size=len(herds))
    return scalings[herd] * MALE_RATIO ** (design.rows["sex"] == "M").to_numpy(), {"ratio[y.sex=M]": MALE_RATIO}


def _breeding_values(design: Design, rng: np.random.Generator) -> np.ndarray:
    """The breeding values of founders and their offspring."""
    is_founder = design.parents[0] == UNKNOWN
    merit = rng.normal(0, np.sqrt(GENETIC_VARIANCE * np.where(is_founder, 1, 0.5)))
    return merit + ~is_founder * merit[design.parents].mean(axis=0)


def _under_selection(design: Design, family: Family, rng: np.random.Generator) -> Replicate:
    """Littermates are alike in all but their Mendelian terms, so the best can take the place of the one that breeds."""
    founders = np.count_nonzero(design.generation == 0)
    merit = rng.normal(0, np.sqrt(GENETIC_VARIANCE * _mendelian_shares(design.parents)))
    columns: dict[str, list[np.ndarray]] = {}
    for litter in design.litters:
        merit[litter] += merit[design.parents[:, litter]].mean(axis=0)
        predictor = design.fixed_part[litter - founders] + merit[litter]
        recorded = family(predictor, rng.standard_normal(len(litter)), design.is_rare, rng)
        best_first = np.argsort(-recorded.columns["y"], kind="stable")
        merit[litter] = merit[litter[best_first]]
        for name, values in recorded.columns.items():
            columns.setdefault(name, []).append(values[best_first])
    recorded = recorded._replace(columns={name: np.concatenate(parts) for name, parts in columns.items()})
    truth = {"h2[y]": GENETIC_VARIANCE / (GENETIC_VARIANCE + recorded.residual_variance)}
    return _replicate(design, recorded, truth, merit)


def _mendelian_shares(parents: np.ndarray) -> np.ndarray:
    """Each Mendelian variance over the genetic variance, with inbreeding by the tabular method."""
    relationships = np.eye(parents.shape[1])
    shares = np.ones(len(relationships))
    for animal in np.flatnonzero(parents[0] != UNKNOWN):
        sire, dam = parents[:, animal]
        with_elders = (relationships[sire, :animal] + relationships[dam, :animal]) / 2
        relationships[animal, :animal] = relationships[:animal, animal] = with_elders
        relationships[animal, animal] = 1 + relationships[sire, dam] / 2
        shares[animal] = 1 - (relationships[sire, sire] + relationships[dam, dam]) / 4
    return shares
