"""Worked examples of calving ease, after the chapters of Kizilkaya's thesis (2002)."""

import numpy as np
import pandas as pd

from jaxgen.simulation.designs import Example, by_bulls, calves, shared
from jaxgen.simulation.herdbook import correlated


def _calving_ease(rng: np.random.Generator, scale: float, heading: str, spread: bool) -> Example:
    data, pedigree, group, genes = by_bulls(rng, scale, [[0.1, 0.045], [0.045, 0.065]])
    male, herd = (data["sex"] == "M").to_numpy(), pd.factorize(data["herd"])[0]
    variance = 1.45**male * 3 / rng.gamma(4, size=herd.max() + 1)[herd] if spread else 1
    liability = 0.5 * male - 0.2 + shared(rng, 0.2, group) + genes + np.sqrt(variance) * rng.standard_normal(len(data))
    data["ease"] = np.array(["easy", "assisted", "hard", "surgery"])[np.searchsorted([0, 1.2, 2], liability)]
    model = f"""\
# {heading}
[[trait]]
formula = "ease ~ sex + (1 | herd:year) + sire(sire) + mgs(mgs)"
family = "ordinal"
categories = ["easy", "assisted", "hard", "surgery"]
"""
    truth = {"var[ease.sire]": 0.1, "var[ease.mgs]": 0.065, "cov[ease.sire,ease.mgs]": 0.045}
    truth |= {"var[ease.herd:year]": 0.2, "threshold[ease.2]": 1.2, "threshold[ease.3]": 2}
    if spread:
        model += 'variance = "sex + scaling(herd)"\n'
        truth |= {"ratio[ease.sex=M]": 1.45, "alpha[ease.herd]": 4}
    return Example(model, data, pedigree, truth)


def ease(rng: np.random.Generator, scale: float) -> Example:
    return _calving_ease(
        rng, scale, "Chapter 2: calving ease by a threshold model, with direct and maternal effects.", False
    )


def ease_herds(rng: np.random.Generator, scale: float) -> Example:
    return _calving_ease(
        rng, scale, "Chapter 4: the residual variance of calving ease differs by sex and by herd.", True
    )


def ease_t(rng: np.random.Generator, scale: float) -> Example:
    sire = np.repeat(np.arange(round(200 * scale)), 100)
    score = 1 + np.searchsorted([-0.5, 1, 2], shared(rng, 0.1, sire) + rng.standard_t(4, len(sire)))
    data = pd.DataFrame({"sire": [f"S{own + 1}" for own in sire], "ease": score}).value_counts(sort=False).reset_index()
    model = """\
# Chapter 3: a t link, which lets some calvings be far harder or easier than expected. The records are counts.
# Fit it again without `tails`, and choose between the two runs with `jaxgen compare`.
[[trait]]
formula = "ease ~ 1 + (1 | sire)"
family = "ordinal"
tails = "t"
count = "count"
"""
    return Example(
        model, data, None, {"var[ease.sire]": 0.1, "nu[ease]": 4, "threshold[ease.2]": 1.5, "threshold[ease.3]": 2.5}
    )


def ease_weight(rng: np.random.Generator, scale: float) -> Example:
    book, calf, table, _ = calves(rng, scale)
    own = book.breeding_values(rng, [[0.3, 0.9], [0.9, 8]])[:, calf] + correlated(rng, [[1, 1.4], [1.4, 12]], len(calf))
    score = 1 + np.searchsorted([0, 1.2], 0.5 * book.male[calf] - 0.4 + own[0])
    birth = 36 + 3 * book.male[calf] + own[1]
    model = """\
# Calving ease together with birth weight, which was recorded for most calves.
[[trait]]
formula = "ease ~ sex + animal(id)"
family = "ordinal"

[[trait]]
formula = "birth ~ sex + animal(id)"
"""
    data = table.assign(ease=score, birth=np.where(rng.random(len(calf)) < 0.8, birth, np.nan))
    truth = {"var[ease.animal]": 0.3, "var[birth.animal]": 8, "cov[ease.animal,birth.animal]": 0.9}
    truth |= {"var[birth.residual]": 12, "cov[ease.residual,birth.residual]": 1.4, "threshold[ease.2]": 1.2}
    return Example(model, data, book.table(), truth)
