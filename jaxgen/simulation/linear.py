"""Worked examples of Gaussian traits."""

import numpy as np

from jaxgen.simulation.designs import Example, by_bulls, calves, repeated, shared
from jaxgen.simulation.herdbook import correlated


def growth(rng: np.random.Generator, scale: float) -> Example:
    book, calf, table, group = calves(rng, scale)
    age = rng.integers(330, 400, len(calf))
    weight = 380 + 45 * book.male[calf] + 0.9 * (age - 365) + shared(rng, 300, group)
    weight += book.breeding_values(rng, 400)[0, calf] + correlated(rng, 600, len(calf))[0]
    model = """\
# Yearling weight in beef cattle: an animal model with random herd-years.
[[trait]]
formula = "weight ~ sex + linear(age) + (1 | herd:year) + animal(id)"

[derived]
h2_within = "var[weight.animal] / (var[weight.animal] + var[weight.residual])"
"""
    truth = {"var[weight.herd:year]": 300.0, "var[weight.animal]": 400, "var[weight.residual]": 600}
    return Example(model, table.assign(age=age, weight=weight), book.table(), truth)


def dairy(rng: np.random.Generator, scale: float) -> Example:
    book, cow, table = repeated(rng, scale, "lactation")
    lactation = table["lactation"].to_numpy()
    table["year"] += 1 + lactation
    milk = 8000 + 900 * np.log(lactation) + shared(rng, 5e5, table.groupby(["herd", "year"]).ngroup().to_numpy())
    milk += book.breeding_values(rng, 3e5)[0, cow] + shared(rng, 2e5, cow) + correlated(rng, 6e5, len(cow))[0]
    model = """\
# Milk yield over several lactations: fixed herd-years, and a permanent environment beside each cow's genes.
[[trait]]
formula = "milk ~ herd:factor(year) + factor(lactation) + (1 | id) + animal(id)"
"""
    truth = {"var[milk.id]": 2e5, "var[milk.animal]": 3e5, "var[milk.residual]": 6e5}
    return Example(model, table.assign(milk=milk), book.table(), truth)


def maternal(rng: np.random.Generator, scale: float) -> Example:
    book, calf, table, group = calves(rng, scale)
    dam, merit = book.pedigree.parents[1, calf], book.breeding_values(rng, [[150, -30], [-30, 90]])
    weight = 220 + 20 * book.male[calf] + shared(rng, 200, group) + merit[0, calf] + merit[1, dam]
    weight += shared(rng, 60, dam) + correlated(rng, 300, len(calf))[0]
    model = """\
# Weaning weight: the calf's own genes, its dam's genes for mothering, and her permanent environment.
[[trait]]
formula = "weaning ~ sex + herd:factor(year) + animal(id) + maternal(dam) + (1 | dam)"
"""
    truth = {"var[weaning.animal]": 150.0, "var[weaning.maternal]": 90, "cov[weaning.animal,weaning.maternal]": -30}
    truth |= {"var[weaning.dam]": 60, "var[weaning.residual]": 300}
    return Example(model, table.assign(dam=book.ids(dam), weaning=weight), book.table(), truth)


def sires(rng: np.random.Generator, scale: float) -> Example:
    data, pedigree, group, genes = by_bulls(rng, scale, [[2, 1.2], [1.2, 1.5]])
    days = 283 + 1.5 * (data["sex"] == "M") + shared(rng, 2, group) + genes + correlated(rng, 16, len(data))[0]
    model = """\
# Gestation length under a sire and maternal-grandsire model, with a pedigree of bulls only.
[[trait]]
formula = "gestation ~ sex + (1 | herd:year) + sire(sire) + mgs(mgs)"
"""
    data["gestation"] = days
    truth = {"var[gestation.sire]": 2, "var[gestation.mgs]": 1.5, "cov[gestation.sire,gestation.mgs]": 1.2}
    return Example(model, data, pedigree, truth | {"var[gestation.herd:year]": 2, "var[gestation.residual]": 16})


def traits(rng: np.random.Generator, scale: float) -> Example:
    book, calf, table, group = calves(rng, scale)
    own = book.breeding_values(rng, [[8, 30], [30, 400]])[:, calf] + correlated(rng, [[12, 20], [20, 600]], len(calf))
    birth = 36 + 3 * book.male[calf] + shared(rng, 4, book.herd[calf]) + own[0]
    yearling = 380 + 45 * book.male[calf] + shared(rng, 300, group) + own[1]
    model = """\
# Birth and yearling weight together. The lightest calves were sold, so their second record is missing.
[[trait]]
formula = "birth ~ sex + herd + animal(id)"

[[trait]]
formula = "yearling ~ sex + (1 | herd:year) + animal(id)"
"""
    data = table.assign(birth=birth, yearling=np.where(birth > np.quantile(birth, 0.3), yearling, np.nan))
    truth = {"var[birth.animal]": 8.0, "var[yearling.animal]": 400, "cov[birth.animal,yearling.animal]": 30}
    truth |= {"var[birth.residual]": 12, "var[yearling.residual]": 600, "cov[birth.residual,yearling.residual]": 20}
    return Example(model, data, book.table(), truth | {"var[yearling.herd:year]": 300})


def curves(rng: np.random.Generator, scale: float) -> Example:
    book, cow, table = repeated(rng, scale, "test", most=8)
    dim = 5 + 35 * (table["test"].to_numpy() - 1) + rng.integers(35, size=len(cow))
    slope, founder = np.sqrt(1.5) * (2 * (dim - dim.min()) / np.ptp(dim) - 1), book.year == 0
    origin = np.where(rng.random(len(founder)) < 0.3, "imported", "local")
    own = book.breeding_values(rng, [[6, 1], [1, 2]]) + correlated(rng, np.diag([4, 1.5]), len(founder))
    own[0] += book.inherited(2 * (founder & (origin == "imported"))[None])[0]
    milk = 30 - 4 * slope + own[0, cow] + own[1, cow] * slope + correlated(rng, 5, len(cow))[0]
    model = """\
# Test-day milk: a random regression on days in milk, with groups for the founders' unknown parents.
groups = "origin"

[[trait]]
formula = "milk ~ herd + legendre(dim, 2) + (1 + legendre(dim, 1) | id) + animal(1 + legendre(dim, 1) | id)"

[publish]
index = { persistent = { "milk.animal" = 1, "milk.animal.dim_1" = 0.5 } }
"""
    truth = {"var[milk.animal]": 6.0, "var[milk.animal.dim_1]": 2, "cov[milk.animal,milk.animal.dim_1]": 1}
    truth |= {"var[milk.id]": 4, "var[milk.id.dim_1]": 1.5, "var[milk.residual]": 5}
    data = table[["id", "herd"]].assign(dim=dim, milk=milk)
    return Example(model, data, book.table().assign(origin=np.where(founder, origin, "")), truth)
