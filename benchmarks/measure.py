"""One measurement of jaxgen or of a peer."""

import json
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd

from benchmarks.process import python, run
from benchmarks.workloads import MCMCGLMM, NUTS, SINGLE_SITE, Workload

DISPERSION = ("var", "cov", "threshold", "nu", "alpha", "ratio", "boxcox", "shift", "proportion", "lambda")
_HAS_MCMCGLMM = 'cat(requireNamespace("MCMCglmm"))'
_IN_PYTHON = "import jaxgen, sys; jaxgen.fit(sys.argv[1], seed=2, quiet=True).summary().to_csv(sys.argv[2])"
_MCMCGLMM_SECONDS, _PATIENCE = 25, 90
_STOPPED = 4


class Speed(NamedTuple):
    """Of the slowest dispersion parameter, after warm-up. NUTS counts its gradients as cycles."""

    ess: float
    seconds: float
    cycles: int
    slowest: str
    is_estimated: bool = False

    @property
    def ess_per_second(self) -> float:
        return self.ess / self.seconds

    def mixing_like(self, other: Self) -> Self:
        return self._replace(ess=self.cycles * other.ess / other.cycles, is_estimated=True)


class Timing(NamedTuple):
    command_seconds: float
    phases: dict[str, float]
    speed: Speed | None
    peak_bytes: int
    converged: bool


def command(verb: str, folder: Path, *flags: object, out: str = "", **options: object) -> Timing:
    """Time `jaxgen fit` or `jaxgen solve`. The folder has a compilation cache of its own, so its first run is cold.

    A fit that `--max-time` stops is then brought to its end, which is timed for its cold compilation alone.
    """
    results = folder / (out or verb)
    words = "-m", "jaxgen", verb, folder / "model.toml", "--out", results, "--quiet"
    done = python(*words, "--overwrite", *flags, allowed=(0, 3, _STOPPED), **_cache(folder), **options)
    if done.status == _STOPPED:
        python(*words, "--resume", "--cycles", 20, allowed=(0, 3), JAX_ENABLE_COMPILATION_CACHE="false")
    record = json.loads((results / "run.json").read_text())
    speed = _speed(results, record) if verb == "fit" else None
    return Timing(done.seconds, record["seconds"], speed, done.peak_bytes, done.status == 0)


def _cache(folder: Path) -> dict[str, str]:
    return {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1"}


def _speed(results: Path, record: dict) -> Speed:
    summary = pd.read_csv(results / "summary.csv", index_col=0)
    ess = summary.loc[summary.index.str.split("[").str[0].isin(DISPERSION), "ess_bulk"]
    slowest = ess.fillna(float("inf")).idxmin()
    return Speed(ess[slowest], record["seconds"]["sample"], record["chains"] * record["cycles"], slowest)


def in_python(folder: Path) -> float:
    """The seconds of a script that imports jaxgen, fits with another seed and prints the summary."""
    return python("-c", _IN_PYTHON, folder / "model.toml", folder / "summary.csv", **_cache(folder)).seconds


def peer(name: str, work: Workload, folder: Path, scale: float, reference: Path) -> Speed | str:
    """Or why there is no figure."""
    if name == SINGLE_SITE and reference.is_dir():
        return _single_site(reference, folder, work.baseline, work.cycles[(scale >= 1) + (scale > 1)])
    if name == NUTS and find_spec("numpyro"):
        done = python("-m", "benchmarks.peers.nuts", work.name, folder, scale)
    elif name == MCMCGLMM and shutil.which("Rscript") and "TRUE" in run("Rscript", "-e", _HAS_MCMCGLMM).output:
        script, seconds = Path(__file__).parent / "peers/mcmcglmm.R", _MCMCGLMM_SECONDS * (1 if scale == 1 else 0.4)
        try:
            done = run(
                "Rscript", script, work.name, folder, seconds, timeout=_PATIENCE if scale <= 1 else _PATIENCE / 2
            )
        except subprocess.TimeoutExpired:
            return "out of time"
    else:
        return "not installed"
    found = json.loads(done.output.splitlines()[-1])
    return Speed(*(found[field] for field in Speed._fields[:4]))


def _single_site(reference: Path, folder: Path, options: str, cycles: int) -> Speed:
    found = json.loads(
        python("-B", reference / "yardstick/single_site.py", folder, *options.split(), "--cycles", cycles).output
    )
    slowest = min(found["variances"], key=lambda name: found["variances"][name]["ess"])
    ess = found["variances"][slowest]["ess"]
    return Speed(ess, ess / found["ess_per_cpu_second"], round(ess * found["cycles_per_ess"]), slowest)


def scipy_blup(folder: Path) -> float:
    return json.loads(python("-m", "benchmarks.peers.blup", folder).output)["seconds"]
