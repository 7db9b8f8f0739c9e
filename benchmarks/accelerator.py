"""The table for a GPU or TPU: 4 to 256 chains, against one core of the same machine, and whether they agree."""

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks import measure
from benchmarks.measure import Timing
from benchmarks.process import lanes
from benchmarks.tables import Row
from benchmarks.workloads import BLUP, Workload
from jaxgen.sampler.devices import cores

SECONDS = 450
_CYCLES = {4: 1000, 32: 500, 256: 250}  # by the number of chains
_NATIONAL_CYCLES = 60


def _fit(work: Workload, folder: Path, platform: str, chains: int, deadline: float) -> Timing | None:
    """None if the time runs out."""
    cycles = _NATIONAL_CYCLES if work.method == BLUP else _CYCLES[chains]
    flags = "--device", platform, "--chains", chains, "--warmup", min(cycles, 300), "--cycles", cycles
    try:
        return measure.command(
            "fit", folder, *flags, out=f"{platform}-{chains}", timeout=max(deadline - time.monotonic(), 0.1)
        )
    except subprocess.TimeoutExpired:
        return None


def disagreement(first: Path, second: Path) -> float:
    """The largest difference of a posterior mean, as a share of what Monte Carlo error allows."""
    one, other = (pd.read_csv(own / "summary.csv", index_col=0).dropna().query("mcse < inf") for own in (first, second))
    z = ((one["mean"] - other["mean"]) / np.hypot(one["mcse"], other["mcse"])).dropna()
    z = z[~z.index.str.match(r"(nu|alpha|cv)\[")]  # they have no mean
    return z.abs().max() / stats.norm.isf(0.001 / (2 * len(z))) if len(z) else np.nan


def table(folders: dict[Workload, Path], platform: str, deadline: float) -> Iterator[Row]:
    """The CPU's runs take other cores meanwhile. Every workload comes once before any comes twice."""
    with lanes(max(cores() // 2, 1)) as pool, ThreadPoolExecutor(1) as device:
        on_cpu: dict[Workload, Future] = {
            w: pool.submit(_fit, w, own, "cpu", 4, deadline) for w, own in folders.items()
        }
        jobs = [(work, chains) for chains in (256, 4, 32) for work in folders if work.method != BLUP or chains == 4]
        runs = [device.submit(_fit, work, folders[work], platform, chains, deadline) for work, chains in jobs]
        for (work, chains), run in zip(jobs, runs, strict=True):
            yield _row(work, folders[work], f"{platform}-{chains}", run.result(), on_cpu[work].result())


def _row(work: Workload, folder: Path, name: str, timing: Timing | None, cpu: Timing | None) -> Row:
    row = {"workload": work.name, "run": name}
    columns = ["a chain-cycle, ms", "ESS/s", "times a core's", "compiling, s", "command, s", "disagreement (under 1)"]
    if timing is None:
        return row | dict.fromkeys(columns, "out of time")
    speed = timing.speed
    figures = [
        1e3 * speed.seconds / speed.cycles,
        speed.ess_per_second,
        cpu and speed.ess_per_second / cpu.speed.ess_per_second,
    ]
    figures += [timing.phases["compile"], timing.command_seconds, cpu and disagreement(folder / name, folder / "cpu-4")]
    return row | {column: "" if own is None else f"{own:.3g}" for column, own in zip(columns, figures, strict=True)}
