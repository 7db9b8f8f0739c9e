"""The models that are timed."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.process import python
from jaxgen.simulation.examples import EXAMPLES, write_example


@dataclass(frozen=True)
class Workload:
    """`write` puts a model.toml and its data in a folder. `baseline` holds the single-site sampler's options."""

    name: str
    write: Callable[[Path], object]
    baseline: str = ""
    peers: tuple[str, ...] = ()


def _milk(reference: Path, folder: Path) -> None:
    records = pd.read_csv(reference / "data/milk/data.csv")
    records.assign(logdim=np.log(records["dim"])).to_csv(folder / "data.csv", index=False)
    shutil.copyfile(reference / "data/milk/pedigree.csv", folder / "pedigree.csv")
    formula = "milk ~ factor(lact) + log(dim) + (1 | herd) + (1 | id) + animal(id)"
    (folder / "model.toml").write_text(
        f'data = "data.csv"\npedigree = "pedigree.csv"\n[[trait]]\nformula = "{formula}"\n'
    )


def workloads(reference: Path) -> list[Workload]:
    """The reference workloads, if their folder is there, and then the worked examples."""
    examples = [Workload(name, partial(write_example, name)) for name in EXAMPLES]
    if not reference.is_dir():
        return examples

    def yardstick(name: str, baseline: str = "", peers: tuple[str, ...] = ()) -> Workload:
        return Workload(name, partial(python, "-B", reference / "yardstick/workloads.py", name), baseline, peers)

    milk = "--response milk --factors lact --covariates logdim --random herd id --animal id --cycles 400000"
    return [
        yardstick("gain", "--response gain --factors sex --random cg --animal id --cycles 60000"),
        Workload("milk", partial(_milk, reference), milk),
        yardstick("calving", peers=("NUTS", "MCMCglmm")),
        yardstick("calving_herds", peers=("NUTS", "MCMCglmm")),
        yardstick("t_link", peers=("NUTS", "NUTS lent")),
        *examples,
    ]
