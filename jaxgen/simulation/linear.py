"""Worked examples of Gaussian traits. Each model file opens by saying what its example shows."""

import numpy as np

from jaxgen.simulation.designs import (
    Example,
    calves,
    calves_by_bulls,
    group_effects,
    herd_years,
    normal,
    repeated_records,
)
from jaxgen.simulation.herdbook import multivariate_normal

_GROWTH_MODEL = """\
# Yearling weight in beef cattle: an animal model with random herd-years.
[[trait]]
formula = "weight ~ sex + linear(age) + (1 | herd:year) + animal(id)"

[derived]
h2_within = "var[weight.animal] / (var[weight.animal] + var[weight.residual])"
"""


def growth(rng: np.random.Generator, scale: float) -> Example:
    book, calf, table = calves(rng, scale)
    age = rng.integers(330, 400, len(calf))
    herd_year = group_effects(rng, 300, herd_years(table))
    breeding_value = book.breeding_values(rng, 400)[0, calf]
    residual = normal(rng, 600, len(calf))

    weight = 380 + 45 * book.male[calf] + 0.9 * (age - 365) + herd_year
    weight += breeding_value + residual
    truth = {"var[weight.herd:year]": 300.0, "var[weight.animal]": 400, "var[weight.residual]": 600}
    return Example(_GROWTH_MODEL, table.assign(age=age, weight=weight), book.table(), truth)


_DAIRY_MODEL = """\
# Milk yield over several lactations: fixed herd-years, and a permanent environment beside each cow's genes.
[[trait]]
formula = "milk ~ herd:factor(year) + factor(lactation) + (1 | id) + animal(id)"
"""


def dairy(rng: np.random.Generator, scale: float) -> Example:
    book, cow, table = repeated_records(rng, scale, "lactation")
    lactation = table["lactation"].to_numpy()
    table["year"] += 1 + lactation  # from the year of birth to that of calving
    herd_year = group_effects(rng, 5e5, herd_years(table))
    breeding_value = book.breeding_values(rng, 3e5)[0, cow]
    permanent = group_effects(rng, 2e5, cow)
    residual = normal(rng, 6e5, len(cow))

    milk = 8000 + 900 * np.log(lactation) + herd_year
    milk += breeding_value + permanent + residual
    truth = {"var[milk.id]": 2e5, "var[milk.animal]": 3e5, "var[milk.residual]": 6e5}
    return Example(_DAIRY_MODEL, table.assign(milk=milk), book.table(), truth)


_MATERNAL_MODEL = """\
# Weaning weight: the calf's own genes, its dam's genes for mothering, and her permanent environment.
[[trait]]
formula = "weaning ~ sex + herd:factor(year) + animal(id) + maternal(dam) + (1 | dam)"
"""


def maternal(rng: np.random.Generator, scale: float) -> Example:
    book, calf, table = calves(rng, scale)
    dam = book.pedigree.parents[1, calf]
    direct_value, maternal_value = book.breeding_values(rng, [[150, -30], [-30, 90]])
    herd_year = group_effects(rng, 200, herd_years(table))
    permanent = group_effects(rng, 60, dam)
    residual = normal(rng, 300, len(calf))

    weight = 220 + 20 * book.male[calf] + herd_year + direct_value[calf] + maternal_value[dam]
    weight += permanent + residual
    truth = {
        "var[weaning.animal]": 150.0,
        "var[weaning.maternal]": 90,
        "cov[weaning.animal,weaning.maternal]": -30,
        "var[weaning.dam]": 60,
        "var[weaning.residual]": 300,
    }
    return Example(_MATERNAL_MODEL, table.assign(dam=book.ids(dam), weaning=weight), book.table(), truth)


_SIRES_MODEL = """\
# Gestation length under a sire and maternal-grandsire model, with a pedigree of bulls only.
[[trait]]
formula = "gestation ~ sex + (1 | herd:year) + sire(sire) + mgs(mgs)"
"""


def sires(rng: np.random.Generator, scale: float) -> Example:
    table, pedigree, genetic_effects = calves_by_bulls(rng, scale, [[2, 1.2], [1.2, 1.5]])
    herd_year = group_effects(rng, 2, herd_years(table))
    residual = normal(rng, 16, len(table))

    days = 283 + 1.5 * (table["sex"] == "M") + herd_year + genetic_effects + residual
    truth = {
        "var[gestation.sire]": 2,
        "var[gestation.mgs]": 1.5,
        "cov[gestation.sire,gestation.mgs]": 1.2,
        "var[gestation.herd:year]": 2,
        "var[gestation.residual]": 16,
    }
    return Example(_SIRES_MODEL, table.assign(gestation=days), pedigree, truth)


_TRAITS_MODEL = """\
# Birth and yearling weight together. The lightest calves were sold, so their second record is missing.
[[trait]]
formula = "birth ~ sex + herd + animal(id)"

[[trait]]
formula = "yearling ~ sex + (1 | herd:year) + animal(id)"
"""


def traits(rng: np.random.Generator, scale: float) -> Example:
    book, calf, table = calves(rng, scale)
    breeding_values = book.breeding_values(rng, [[8, 30], [30, 400]])[:, calf]
    residuals = multivariate_normal(rng, [[12, 20], [20, 600]], len(calf))
    birth_deviation, yearling_deviation = breeding_values + residuals
    herd = group_effects(rng, 4, book.herd[calf])
    herd_year = group_effects(rng, 300, herd_years(table))

    birth = 36 + 3 * book.male[calf] + herd + birth_deviation
    yearling = 380 + 45 * book.male[calf] + herd_year + yearling_deviation
    is_kept = birth > np.quantile(birth, 0.3)
    data = table.assign(birth=birth, yearling=np.where(is_kept, yearling, np.nan))
    truth = {
        "var[birth.animal]": 8.0,
        "var[yearling.animal]": 400,
        "cov[birth.animal,yearling.animal]": 30,
        "var[birth.residual]": 12,
        "var[yearling.residual]": 600,
        "cov[birth.residual,yearling.residual]": 20,
        "var[yearling.herd:year]": 300,
    }
    return Example(_TRAITS_MODEL, data, book.table(), truth)


_CURVES_MODEL = """\
# Test-day milk: a random regression on days in milk, with groups for the founders' unknown parents.
groups = "origin"

[[trait]]
formula = "milk ~ herd + legendre(dim, 2) + (1 + legendre(dim, 1) | id) + animal(1 + legendre(dim, 1) | id)"

[publish]
index = { persistent = { "milk.animal" = 1, "milk.animal.dim_1" = 0.5 } }
"""


def curves(rng: np.random.Generator, scale: float) -> Example:
    book, cow, table = repeated_records(rng, scale, "test", most=8)
    animal_count = len(book.year)
    days_in_milk = 5 + 35 * (table["test"].to_numpy() - 1) + rng.integers(35, size=len(cow))
    first_legendre = np.sqrt(1.5) * (2 * (days_in_milk - days_in_milk.min()) / np.ptp(days_in_milk) - 1)
    is_founder = book.year == 0
    origin = np.where(rng.random(animal_count) < 0.3, "imported", "local")
    breeding_values = book.breeding_values(rng, [[6, 1], [1, 2]])
    permanent = multivariate_normal(rng, np.diag([4, 1.5]), animal_count)
    residual = normal(rng, 5, len(cow))

    level, slope = breeding_values + permanent
    is_imported = is_founder & (origin == "imported")
    level += book.inherited(2 * is_imported[None])[0]  # the effect of the imported founders' group
    milk = 30 - 4 * first_legendre + level[cow] + slope[cow] * first_legendre + residual
    data = table[["id", "herd"]].assign(dim=days_in_milk, milk=milk)
    pedigree = book.table().assign(origin=np.where(is_founder, origin, ""))
    truth = {
        "var[milk.animal]": 6.0,
        "var[milk.animal.dim_1]": 2,
        "cov[milk.animal,milk.animal.dim_1]": 1,
        "var[milk.id]": 4,
        "var[milk.id.dim_1]": 1.5,
        "var[milk.residual]": 5,
    }
    return Example(_CURVES_MODEL, data, pedigree, truth)
