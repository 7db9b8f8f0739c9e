"""Common models beyond the papers', simulated on a herdbook of 4,800 records."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

import jaxgen

_PLAIN = "sex + herd + animal(id)"
_GROUPED = "sex + (1 | herd:year) + animal(id)"
_CURVE = "legendre(day, 2, 5, 305)"
_MISSING = 0.3  # of each of five traits but the first


def _variances(trait: str, **values: float) -> dict[str, float]:
    return {f"var[{trait}.{name.replace('_', ':')}]": value for name, value in values.items()}


def _five() -> tuple[list[dict], dict[str, float]]:
    names = [f"y{number}" for number in range(1, 6)]
    truth = {}
    for name, h2 in zip(names, (0.4, 0.3, 0.25, 0.15, 0.1), strict=True):
        truth |= _variances(name, animal=h2, residual=1 - h2)
    for (j, a), (k, b) in combinations(enumerate(names), 2):
        truth |= {f"cor[{a}.animal,{b}.animal]": 0.6 ** (k - j), f"cor[{a}.residual,{b}.residual]": 0.2}
    return [{"formula": f"{name} ~ {_PLAIN}"} for name in names], truth


def _regression() -> tuple[list[dict], dict[str, float]]:
    truth = {"var[y.residual]": 0.4}
    for level in "animal", "id":
        truth |= {f"var[y.{level}]": 0.3, f"var[y.{level}.day_1]": 0.08, f"var[y.{level}.day_2]": 0.03}
    return [{"formula": f"y ~ herd + {_CURVE} + (1 + {_CURVE} | id) + animal(1 + {_CURVE} | id)"}], truth


MODELS = {
    "five_traits": _five(),
    "maternal": (
        [{"formula": f"y ~ {_PLAIN} + maternal(dam) + (1 | dam)"}],
        _variances("y", animal=0.25, maternal=0.15, dam=0.1, residual=0.55) | {"cor[y.animal,y.maternal]": -0.3},
    ),
    "regression": _regression(),
    "ease_weight": (
        [{"formula": f"weight ~ {_GROUPED}"}, {"formula": f"ease ~ {_GROUPED}", "family": "ordinal"}],
        _variances("weight", animal=0.4, herd_year=0.2, residual=0.6)
        | _variances("ease", animal=0.2, herd_year=0.1)
        | {"cor[weight.animal,ease.animal]": 0.6, "cor[weight.residual,ease.residual]": 0.3}
        | {"mean[ease]": -0.5, "threshold[ease.2]": 1.0},
    ),
    "binary": (
        [{"formula": f"y ~ {_GROUPED}", "family": "ordinal"}],
        _variances("y", animal=0.25, herd_year=0.15) | {"mean[y]": -1.0},
    ),
    "counts": (
        [{"formula": f"y ~ {_GROUPED}", "family": "poisson"}],
        _variances("y", animal=0.15, herd_year=0.1, residual=0.3) | {"mean[y]": 1.0},
    ),
    "low_h2": ([{"formula": f"y ~ {_PLAIN}"}], _variances("y", animal=0.01, residual=0.99)),
    "high_h2": ([{"formula": f"y ~ {_PLAIN}"}], _variances("y", animal=0.97, residual=0.03)),
}


def write(name: str, folder: Path, scale: float) -> None:
    traits, truth = MODELS[name]
    records = 5 if name == "regression" else 1
    herdbook = {"births": 600 / records, "herds": 20, "sires": 25 / records**0.5}
    herdbook = {key: max(round(scale * value), 3) for key, value in herdbook.items()} | {"records": records}
    jaxgen.simulate({"trait": traits}, truth, herdbook=herdbook, out=folder)
    if name == "five_traits":
        data = pd.read_csv(folder / "data.csv")
        lost = np.random.default_rng(1).random((len(data), 4)) < _MISSING
        later_traits = ["y2", "y3", "y4", "y5"]
        data[later_traits] = data[later_traits].mask(lost)
        data.to_csv(folder / "data.csv", index=False)
