"""Worked examples of calving ease, after the chapters of Kizilkaya's thesis (2002)."""

import numpy as np
import pandas as pd

from jaxgen.simulation.designs import Example, calves, calves_by_bulls, group_effects, herd_years
from jaxgen.simulation.herdbook import multivariate_normal

_CATEGORIES = ["easy", "assisted", "hard", "surgery"]
_CALVING_EASE_MODEL = """\
# {heading}
[[trait]]
formula = "ease ~ sex + (1 | herd:year) + sire(sire) + mgs(mgs)"
family = "ordinal"
categories = ["easy", "assisted", "hard", "surgery"]
"""


def ease(rng: np.random.Generator, scale: float) -> Example:
    heading = "Chapter 2: calving ease by a threshold model, with direct and maternal effects."
    return _calving_ease(rng, scale, heading, is_heteroskedastic=False)


def ease_herds(rng: np.random.Generator, scale: float) -> Example:
    heading = "Chapter 4: the residual variance of calving ease differs by sex and by herd."
    return _calving_ease(rng, scale, heading, is_heteroskedastic=True)


def _calving_ease(rng: np.random.Generator, scale: float, heading: str, is_heteroskedastic: bool) -> Example:
    """Scores under a sire and maternal-grandsire threshold model. The `heading` opens the model file."""
    model = _CALVING_EASE_MODEL.format(heading=heading)
    truth = {
        "var[ease.sire]": 0.1,
        "var[ease.mgs]": 0.065,
        "cov[ease.sire,ease.mgs]": 0.045,
        "var[ease.herd:year]": 0.2,
        "threshold[ease.2]": 1.2,
        "threshold[ease.3]": 2,
    }
    table, pedigree, genetic_effects = calves_by_bulls(rng, scale, [[0.1, 0.045], [0.045, 0.065]])
    male = (table["sex"] == "M").to_numpy()
    residual_variance = np.ones(len(table))
    if is_heteroskedastic:
        model += 'variance = "sex + scaling(herd)"\n'
        truth |= {"ratio[ease.sex=M]": 1.45, "alpha[ease.herd]": 4}
        herd = pd.factorize(table["herd"])[0]
        herd_gamma = rng.gamma(4, size=herd.max() + 1)[herd]  # 3 over it is a scaling factor with a mean of 1
        residual_variance = 1.45**male * 3 / herd_gamma
    herd_year = group_effects(rng, 0.2, herd_years(table))
    residual = np.sqrt(residual_variance) * rng.standard_normal(len(table))

    liability = 0.5 * male - 0.2 + herd_year + genetic_effects + residual
    thresholds = [0, 1.2, 2]
    category = np.array(_CATEGORIES)[np.searchsorted(thresholds, liability)]
    return Example(model, table.assign(ease=category), pedigree, truth)


_EASE_T_MODEL = """\
# Chapter 3: a t link, which lets some calvings be far harder or easier than expected. The records are counts.
# Fit it again without `tails`, and choose between the two runs with `jaxgen compare`.
[[trait]]
formula = "ease ~ 1 + (1 | sire)"
family = "ordinal"
tails = "t"
count = "count"
"""


def ease_t(rng: np.random.Generator, scale: float) -> Example:
    calves_per_sire = 100
    sire = np.repeat(np.arange(round(200 * scale)), calves_per_sire)
    liability = group_effects(rng, 0.1, sire) + rng.standard_t(4, len(sire))
    thresholds = [-0.5, 1, 2]
    score = 1 + np.searchsorted(thresholds, liability)

    calvings = pd.DataFrame({"sire": [f"S{number + 1}" for number in sire], "ease": score})
    counts = calvings.value_counts(sort=False).reset_index()
    # Thresholds are reported as distances from the first.
    truth = {"var[ease.sire]": 0.1, "nu[ease]": 4, "threshold[ease.2]": 1.5, "threshold[ease.3]": 2.5}
    return Example(_EASE_T_MODEL, counts, None, truth)


_EASE_WEIGHT_MODEL = """\
# Calving ease together with birth weight, which was recorded for most calves.
[[trait]]
formula = "ease ~ sex + animal(id)"
family = "ordinal"

[[trait]]
formula = "birth ~ sex + animal(id)"
"""


def ease_weight(rng: np.random.Generator, scale: float) -> Example:
    book, calf, table = calves(rng, scale)
    breeding_values = book.breeding_values(rng, [[0.3, 0.9], [0.9, 8]])[:, calf]
    residuals = multivariate_normal(rng, [[1, 1.4], [1.4, 12]], len(calf))
    ease_deviation, birth_deviation = breeding_values + residuals
    is_weighed = rng.random(len(calf)) < 0.8

    liability = 0.5 * book.male[calf] - 0.4 + ease_deviation
    thresholds = [0, 1.2]
    score = 1 + np.searchsorted(thresholds, liability)
    birth = 36 + 3 * book.male[calf] + birth_deviation
    data = table.assign(ease=score, birth=np.where(is_weighed, birth, np.nan))
    truth = {
        "var[ease.animal]": 0.3,
        "var[birth.animal]": 8,
        "cov[ease.animal,birth.animal]": 0.9,
        "var[birth.residual]": 12,
        "cov[ease.residual,birth.residual]": 1.4,
        "threshold[ease.2]": 1.2,
    }
    return Example(_EASE_WEIGHT_MODEL, data, book.table(), truth)
