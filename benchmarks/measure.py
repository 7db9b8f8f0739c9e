"""One measurement of jaxgen or of a peer."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.process import python, run

_DISPERSION = ("var", "cov", "threshold", "nu", "alpha", "ratio", "boxcox", "shift", "proportion", "lambda")
_HAS_MCMCGLMM = 'requireNamespace("MCMCglmm")'


class Speed(NamedTuple):
    """Of the slowest dispersion parameter, after warm-up."""

    ess: float
    seconds: float
    cycles: int
    slowest: str

    @property
    def ess_per_second(self) -> float:
        return self.ess / self.seconds


class Timing(NamedTuple):
    command_seconds: float
    phases: dict[str, float]
    speed: Speed | None
    peak_bytes: int


def command(verb: str, folder: Path, *flags: object, out: str = "", **options: object) -> Timing:
    """Time `jaxgen fit` or `jaxgen solve`. The folder has a compilation cache of its own, so its first run is cold."""
    words = (
        "-m",
        "jaxgen",
        verb,
        folder / "model.toml",
        "--out",
        folder / (out or verb),
        "--overwrite",
        "--quiet",
        *flags,
    )
    done = python(*words, allowed=(0, 3), JAX_COMPILATION_CACHE_DIR=str(folder / "compiled"), **options)
    record = json.loads((folder / (out or verb) / "run.json").read_text())
    if verb != "fit":
        return Timing(done.seconds, record["seconds"], None, done.peak_bytes)
    summary = pd.read_csv(folder / (out or verb) / "summary.csv", index_col=0)
    ess = summary.loc[summary.index.str.split("[").str[0].isin(_DISPERSION), "ess_bulk"]
    slowest = ess.fillna(float("inf")).idxmin()
    speed = Speed(ess[slowest], record["seconds"]["sample"], record["chains"] * record["cycles"], slowest)
    return Timing(done.seconds, record["seconds"], speed, done.peak_bytes)


def baseline(reference: Path, folder: Path, options: str) -> Speed:
    found = json.loads(python("-B", reference / "yardstick/single_site.py", folder, *options.split()).output)
    slowest = min(found["variances"], key=lambda name: found["variances"][name]["ess"])
    ess = found["variances"][slowest]["ess"]
    return Speed(ess, ess / found["ess_per_cpu_second"], round(ess * found["cycles_per_ess"]), slowest)


def peer(name: str, workload: str, folder: Path) -> Speed | None:
    """None if the peer is not installed."""
    if name.startswith("NUTS") and find_spec("numpyro"):
        done = python("-m", "benchmarks.peers.nuts", workload, folder, *name.split()[1:])
    elif name == "MCMCglmm" and shutil.which("Rscript") and "TRUE" in run("Rscript", "-e", _HAS_MCMCGLMM).output:
        done = run("Rscript", Path(__file__).parent / "peers/mcmcglmm.R", folder, 30)
    else:
        return None
    (folder / f"{name}.json").write_text(last := done.output.splitlines()[-1])
    found = json.loads(last)
    return Speed(*(found[field] for field in Speed._fields))


def scipy_blup(folder: Path) -> float:
    return json.loads(python("-m", "benchmarks.peers.blup", folder).output)["seconds"]
