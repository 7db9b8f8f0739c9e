"""One measurement of jaxgen or of a peer."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.process import python, run

_DISPERSION = ("var", "cov", "threshold", "nu", "alpha", "ratio")
_HAS_MCMCGLMM = 'requireNamespace("MCMCglmm")'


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
    record, summary = (
        json.loads((folder / "run/run.json").read_text()),
        pd.read_csv(folder / "run/summary.csv", index_col=0),
    )
    ess = summary.loc[summary.index.str.split("[").str[0].isin(_DISPERSION), "ess_bulk"]
    speed = Speed(
        ess.min() / record["seconds"]["sample"], record["chains"] * record["cycles"] / ess.min(), ess.idxmin()
    )
    return Timing(speed, done.seconds, record["seconds"]["compile"])


def baseline(reference: Path, folder: Path, options: str) -> Speed:
    found = json.loads(python("-B", reference / "yardstick/single_site.py", folder, *options.split(), cores=1).output)
    slowest = min(found["variances"], key=lambda name: found["variances"][name]["ess"])
    return Speed(found["ess_per_cpu_second"], found["cycles_per_ess"], slowest)


def peer(name: str, workload: str, folder: Path) -> Speed | None:
    """None if the peer is not installed."""
    here = Path(__file__).parent
    if name.startswith("NUTS") and find_spec("numpyro"):
        done = python(here / "peers/nuts.py", workload, folder, *name.split()[1:], cores=1)
    elif name == "MCMCglmm" and shutil.which("Rscript") and "TRUE" in run("Rscript", "-e", _HAS_MCMCGLMM).output:
        done = run("Rscript", here / "peers/mcmcglmm.R", folder, 45, cores=1)
    else:
        return None
    found = json.loads(done.output.splitlines()[-1])
    return Speed(found["ess"] / found["seconds"], found["cycles"] / found["ess"], found["slowest"])
