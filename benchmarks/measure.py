"""One measurement of jaxgen or of a peer."""

import json
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd

from benchmarks.process import Finished, python, run
from benchmarks.workloads import MCMCGLMM, NUTS, SINGLE_SITE, Workload

DISPERSION = ("var", "cov", "threshold", "nu", "alpha", "ratio", "boxcox", "shift", "proportion", "lambda", "rho")
_IN_PYTHON = "import jaxgen, sys; jaxgen.fit(sys.argv[1], seed=2, quiet=True).summary().to_csv(sys.argv[2])"
_ENOUGH_ESS = 400
_MCMCGLMM_SECONDS = 25
_MCMCGLMM_TIMEOUT = 90  # seconds
_SINGLE_SITE_CHAINS = 2
_NUTS_SEEDS = 3
_TRUSTED_NUTS_ESS = 100
_NOT_CONVERGED, _STOPPED = 3, 4  # exit statuses


class Speed(NamedTuple):
    """The mixing of the slowest dispersion parameter, after warm-up. NUTS counts its gradients as cycles.

    A peer's `starting_seconds` are those that it takes before it samples: to read, to compile and to warm up.
    """

    ess: float
    seconds: float
    cycles: int
    slowest: str
    is_estimated: bool = False
    starting_seconds: float = 0

    @property
    def ess_per_second(self) -> float:
        return self.ess / self.seconds

    @property
    def seconds_to_converge(self) -> float:
        """How long a peer's whole command would take, if it stopped at the ESS that `jaxgen fit` stops at."""
        return self.starting_seconds + _ENOUGH_ESS / self.ess_per_second

    def mixing_like(self, other: Self) -> Self:
        return self._replace(ess=self.cycles * other.ess / other.cycles, is_estimated=True)


class Timing(NamedTuple):
    command_seconds: float
    phases: dict[str, float]
    speed: Speed | None
    peak_bytes: int
    converged: bool


def command(verb: str, folder: Path, *flags: object, out: str = "", **options: object) -> Timing:
    """Time `jaxgen fit` or `jaxgen solve`. Each folder has its compilation cache, so its first run is cold.

    A fit that `--max-time` stops is then brought to its end, which is timed for its cold compilation alone.
    """
    results = folder / (out or verb)
    words = "-m", "jaxgen", verb, folder / "model.toml", "--out", results, "--quiet"
    finished = python(*words, "--overwrite", *flags, allowed=(0, _NOT_CONVERGED, _STOPPED), **_cache(folder), **options)
    if finished.status == _STOPPED:
        python(*words, "--resume", "--cycles", 20, allowed=(0, _NOT_CONVERGED), JAX_ENABLE_COMPILATION_CACHE="false")
    record = json.loads((results / "run.json").read_text())
    speed = _speed(results, record) if verb == "fit" else None
    return Timing(finished.seconds, record["seconds"], speed, finished.peak_bytes, finished.status == 0)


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
    """A peer's speed on a workload, or why there is no figure."""
    if name == SINGLE_SITE and reference.is_dir():
        return _single_site(reference, folder, work.baseline, work.baseline_cycles(scale))
    if name == NUTS and find_spec("numpyro"):
        return _nuts(work, folder, scale)
    if name == MCMCGLMM and has_r_package(MCMCGLMM):
        return _mcmcglmm(work, folder, scale)
    return "not installed"


def _nuts(work: Workload, folder: Path, scale: float) -> Speed:
    """A small ESS may come of an unlucky warm-up. Further seeds are then tried, and the fastest counts."""
    speeds = []
    for seed in range(_NUTS_SEEDS):
        speed = _reported_speed(python("-m", "benchmarks.peers.nuts", work.name, folder, scale, seed))
        speeds.append(speed)
        is_only_timed = speed.ess == 0
        if is_only_timed or speed.ess >= _TRUSTED_NUTS_ESS:
            break
    return max(speeds, key=lambda speed: speed.ess_per_second)


def _mcmcglmm(work: Workload, folder: Path, scale: float) -> Speed | str:
    script = Path(__file__).parent / "peers/mcmcglmm.R"
    seconds = _MCMCGLMM_SECONDS * (1 if scale == 1 else 0.4)
    timeout = _MCMCGLMM_TIMEOUT if scale <= 1 else _MCMCGLMM_TIMEOUT / 2
    try:
        return _reported_speed(run("Rscript", script, work.name, folder, seconds, timeout=timeout))
    except subprocess.TimeoutExpired:
        return "out of time"


def _reported_speed(finished: Finished) -> Speed:
    report = json.loads(finished.output.splitlines()[-1])
    starting_seconds = finished.seconds - report.get("running", report["seconds"])
    return Speed(
        report["ess"], report["seconds"], report["cycles"], report["slowest"], starting_seconds=starting_seconds
    )


def has_r_package(name: str) -> bool:
    return bool(shutil.which("Rscript")) and "TRUE" in run("Rscript", "-e", f'cat(requireNamespace("{name}"))').output


def _single_site(reference: Path, folder: Path, options: str, cycles: int) -> Speed:
    finished = python("-B", reference / "yardstick/single_site.py", folder, *options.split(), "--cycles", cycles)
    report = json.loads(finished.output)
    slowest = min(report["variances"], key=lambda name: report["variances"][name]["ess"])
    ess = report["variances"][slowest]["ess"]
    seconds = ess / report["ess_per_cpu_second"]
    starting_seconds = finished.seconds - _SINGLE_SITE_CHAINS * cycles * report["ms_per_cycle"] / 1000
    return Speed(ess, seconds, round(ess * report["cycles_per_ess"]), slowest, starting_seconds=starting_seconds)


def scipy_blup(folder: Path) -> float:
    return json.loads(python("-m", "benchmarks.peers.blup", folder).output)["seconds"]
