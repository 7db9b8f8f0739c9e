"""The models that are timed."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.process import python
from jaxgen.simulation.examples import EXAMPLES, write_example

BLUP = "blup"
REFERENCE = Path(__file__).resolve().parents[2] / "shared"


@dataclass(frozen=True)
class Workload:
    """`write` puts a model.toml and its data in a folder. `baseline` holds the single-site sampler's options.

    With a `method`, `solve` is timed too. A BLUP workload is only solved.
    """

    name: str
    write: Callable[[Path], object]
    baseline: str = ""
    peers: tuple[str, ...] = ()
    method: str = ""


def _milk(reference: Path, folder: Path) -> None:
    records = pd.read_csv(reference / "data/milk/data.csv")
    records.assign(logdim=np.log(records["dim"])).to_csv(folder / "data.csv", index=False)
    shutil.copyfile(reference / "data/milk/pedigree.csv", folder / "pedigree.csv")
    formula = "milk ~ factor(lact) + log(dim) + (1 | herd) + (1 | id) + animal(id)"
    (folder / "model.toml").write_text(
        f'data = "data.csv"\npedigree = "pedigree.csv"\n[[trait]]\nformula = "{formula}"\n'
    )


def _national(reference: Path, folder: Path) -> None:
    python("-B", reference / "yardstick/workloads.py", "national", folder)
    known = "".join(f'"{name}" = {value}\n' for name, value in json.loads((folder / "truth.json").read_text()).items())
    (folder / "model.toml").write_text(f"{(folder / 'model.toml').read_text()}\n[known]\n{known}")


def examples() -> list[Workload]:
    return [Workload(f"example-{name}", partial(write_example, name)) for name in EXAMPLES]


def references(reference: Path) -> list[Workload]:
    """In order of importance."""

    def yardstick(name: str, **keys: object) -> Workload:
        return Workload(name, partial(python, "-B", reference / "yardstick/workloads.py", name), **keys)

    milk = "--response milk --factors lact --covariates logdim --random herd id --animal id --cycles 400000"
    return [
        yardstick(
            "gain", baseline="--response gain --factors sex --random cg --animal id --cycles 60000", method="reml"
        ),
        Workload("milk", partial(_milk, reference), milk),
        yardstick("calving", peers=("NUTS", "MCMCglmm"), method="laplace"),
        yardstick("calving_herds", peers=("NUTS", "MCMCglmm")),
        yardstick("t_link", peers=("NUTS", "NUTS lent")),
        *(yardstick(name, peers=("NUTS",)) for name in ("crossbred", "litters", "cells", "uniformity")),
        Workload("national", partial(_national, reference), method=BLUP),
    ]
