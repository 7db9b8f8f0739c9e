"""One measurement of jaxgen or of the single-site baseline."""

import json
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.process import python

_DISPERSION = ("var", "cov", "threshold", "nu", "alpha", "ratio")


class Speed(NamedTuple):
    """Of the slowest dispersion parameter, after warm-up."""

    ess_per_second: float
    cycles_per_ess: float
    slowest: str


class Timing(NamedTuple):
    speed: Speed
    command_seconds: float
    compile_seconds: float


def fit(folder: Path, *flags: object, **options: object) -> Timing:
    """Time `jaxgen fit`. The folder has a compilation cache of its own, so its first fit is a cold one."""
    words = "-m", "jaxgen", "fit", folder / "model.toml", "--out", folder / "run", "--overwrite", "--quiet", *flags
    done = python(*words, allowed=(0, 3), JAX_COMPILATION_CACHE_DIR=str(folder / "compiled"), **options)
    run, summary = (
        json.loads((folder / "run/run.json").read_text()),
        pd.read_csv(folder / "run/summary.csv", index_col=0),
    )
    ess = summary.loc[summary.index.str.split("[").str[0].isin(_DISPERSION), "ess_bulk"]
    speed = Speed(ess.min() / run["seconds"]["sample"], run["chains"] * run["cycles"] / ess.min(), ess.idxmin())
    return Timing(speed, done.seconds, run["seconds"]["compile"])


def baseline(reference: Path, folder: Path, options: str) -> Speed:
    found = json.loads(python("-B", reference / "yardstick/single_site.py", folder, *options.split(), cores=1).output)
    slowest = min(found["variances"], key=lambda name: found["variances"][name]["ess"])
    return Speed(found["ess_per_cpu_second"], found["cycles_per_ess"], slowest)
