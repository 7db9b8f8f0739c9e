"""Worked examples after four papers: on breeds, recursion, mixtures and uniformity."""

import numpy as np
import pandas as pd

from jaxgen.io.pedigree.breeds import Breeds
from jaxgen.simulation.designs import Example, calves, repeated, shared
from jaxgen.simulation.herdbook import correlated


def crossbred(rng: np.random.Generator, scale: float) -> Example:
    book, calf, table, group = calves(rng, scale)
    nelore = book.inherited((book.year == 0) * (rng.random(len(book.year)) < 0.4)[None])[0]
    parents = np.where(book.year == 0, nelore, nelore[book.pedigree.parents])
    breeds = Breeds(["Hereford", "Nelore"], np.stack([1 - parents, parents], axis=1))
    variances = dict(zip(dict(breeds.sources()), (60.0, 160.0, 20.0), strict=True))
    outbred = np.sum([variances[source] * own for source, own in breeds.sources()], axis=0)
    male, heterosis = book.male[calf], breeds.heterozygosity[calf]
    variance = 200 * 1.2**male * 0.7**heterosis * 3 / rng.gamma(4, size=group.max() + 1)[group]
    gain = 100 + 8 * male - 10 * nelore[calf] + 20 * heterosis + shared(rng, 400, group)
    gain += book.breeding_values(rng, 1, outbred)[0, calf] + np.sqrt(variance) * rng.standard_t(7, len(calf))
    model = """\
# Cardoso, Rosa and Tempelman (2005), model 5: two breeds, and heteroskedastic t residuals, under their priors.
# Their other five models drop `variance`, drop `tails`, or have tails = "slash".
breeds = "breed"

[[trait]]
formula = "gain ~ sex + share(Nelore) + heterozygosity() + epistasis() + (1 | herd:year) + animal(id)"
tails = "t"
variance = "sex + share(Nelore) + heterozygosity() + scaling(herd:year)"

[prior]
"var[gain.herd:year]" = { inverse_gamma = { shape = 2.5, scale = 2125 } }
"var[gain.animal.Hereford]" = { inverse_gamma = { shape = 2.5, scale = 200 } }
"var[gain.animal.Nelore]" = { inverse_gamma = { shape = 2.5, scale = 200 } }
"var[gain.animal.Hereford:Nelore]" = { inverse_gamma = { shape = 2.5, scale = 25 } }
"var[gain.residual]" = { inverse_gamma = { shape = 2.5, scale = 437.5 } }
"nu[gain]" = { gamma = { shape = 0.04, rate = 0.01 } }
"alpha[gain.herd:year]" = { gamma = { shape = 0.03, rate = 0.01 } }

[derived]  # they leave contemporary groups out of the phenotypic variance
h2_F1 = "genetic_variance[gain.F1] / (genetic_variance[gain.F1] + residual_variance[gain.F1])"

[publish]
by = "born"
base = { born = 2019 }
"""
    breed = np.where(book.year > 0, "", np.where(nelore, "Nelore", "Hereford"))
    truth = {f"var[gain.animal.{source}]": own for source, own in variances.items()}
    truth |= {"var[gain.herd:year]": 400, "var[gain.residual]": 200, "nu[gain]": 7, "alpha[gain.herd:year]": 4}
    truth |= {"ratio[gain.sex=M]": 1.2, "ratio[gain.heterozygosity()]": 0.7}
    return Example(model, table.assign(gain=gain), book.table().assign(breed=breed, born=2015 + book.year), truth)


def litters(rng: np.random.Generator, scale: float) -> Example:
    book, sow, table = repeated(rng, scale, "parity")
    own = (
        book.breeding_values(rng, np.diag([1, 0.008]))[:, sow]
        + correlated(rng, np.diag([1, 0.005]), len(book.year))[:, sow]
    )
    expected = 12 + 0.6 * table["parity"].to_numpy() + own[0]
    size = np.maximum(1, np.round(expected + correlated(rng, 9, len(sow))[0]))
    weight = (
        1.3 + 0.03 * table["parity"] + own[1] - 0.03 * (size - expected) + correlated(rng, 0.2, len(sow))[0] / size**0.5
    )
    model = """\
# Varona, Sorensen and Thompson (2007): larger litters have lighter piglets, through the residuals alone.
# With levels = [], the checks find the recursion that the model then lacks.
[[trait]]
formula = "size ~ factor(parity) + herd + (1 | id) + animal(id)"

[[trait]]
formula = "weight ~ factor(parity) + herd + (1 | id) + animal(id)"
mean_of = "size"
h2_at = 25
checks = ["recursion"]

[recursion]
paths = ["size -> weight"]
levels = ["residual"]
"""
    truth = {"var[size.animal]": 1.0, "var[size.id]": 1, "var[size.residual]": 9.08, "var[weight.animal]": 0.008}
    truth |= {"var[weight.id]": 0.005, "var_own[weight.residual]": 0.2, "lambda[size.residual,weight.residual]": -0.03}
    return Example(model, table.assign(size=size.astype(int), weight=weight), book.table(), truth)


def cells(rng: np.random.Generator, scale: float) -> Example:
    book, cow, table = repeated(rng, scale, "test", most=8)
    merit, late = book.breeding_values(rng, np.diag([0.3, 0.15])), (table["test"] > 4).to_numpy()
    infected = merit[1, cow] + 0.3 * late + rng.standard_normal(len(cow)) > 1.3
    score = 2 + 0.05 * table["test"] + merit[0, cow] + shared(rng, 0.4, cow) + 3.5 * infected
    score += np.sqrt(0.8 * 1.4**infected) * rng.standard_normal(len(cow))
    model = """\
# Gianola and others (2007), model 3: somatic cell scores of healthy and infected cows, with their own residual
# variances. Model 2 drops `by_component`, and models 4 and 5 list "genetic" and "id" there.
# `membership` adds genes for the chance of infection.
[[trait]]
formula = "scs ~ herd + linear(test) + (1 | id) + animal(id)"
family = "mixture"
by_component = ["residual"]
membership = "stage + animal(id)"
"""
    truth = {"var[scs.animal]": 0.3, "var[scs.id]": 0.4, "var[scs.1.residual]": 0.8, "var[scs.2.residual]": 1.12}
    truth |= {"shift[scs.2]": 3.5, "var[scs.membership.animal]": 0.15, "membership[scs.stage=late]": 0.3}
    truth["proportion[scs.2]"] = round(infected.mean(), 3)
    return Example(model, table.assign(stage=np.where(late, "late", "early"), scs=score), book.table(), truth)


def uniformity(rng: np.random.Generator, scale: float) -> Example:
    book, sow, table = repeated(rng, scale, "parity", most=6)
    own = book.breeding_values(rng, [[8, 0.5], [0.5, 0.1]]) + correlated(rng, np.diag([3, 0.05]), len(book.year))
    first = (table["parity"] == 1).to_numpy()
    transformed = rng.normal(30 - 3 * first + own[0, sow], np.sqrt(36 * 0.85**first * np.exp(own[1, sow])))
    model = """\
# Yang, Christensen and Sorensen (2011): genes for the uniformity of litter size, on an unknown Box-Cox scale.
# With boxcox = 1, the skewness check fails and the genetic correlation changes its sign.
[[trait]]
formula = "born ~ litter + (1 | id) + animal(id)"
variance = "litter + (1 | id) + animal(id)"
boxcox = true
checks = ["skewness", "kurtosis"]
"""
    data = pd.DataFrame({"id": table["id"], "litter": np.where(first, "first", "later")})
    truth = {"boxcox[born]": 1.6, "var[born.logvar.animal]": 0.1, "var[born.logvar.id]": 0.05}
    truth |= {"cor[born.animal,born.logvar.animal]": 0.5 / 0.8**0.5, "ratio[born.litter=later]": 1 / 0.85}
    truth |= {"var[born.animal]": 8, "var[born.id]": 3, "var[born.residual]": 36 * 0.85, "mean[born]": 29}
    return Example(model, data.assign(born=(1 + 1.6 * transformed.clip(0)) ** (1 / 1.6)), book.table(), truth)
