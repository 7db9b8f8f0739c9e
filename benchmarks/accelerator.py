"""The table for a GPU or TPU: each workload to convergence, its speed, and whether it agrees with the CPU."""

import json
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from benchmarks.bench import Bench
from benchmarks.process import python
from benchmarks.tables import Row
from benchmarks.workloads import Workload
from jaxgen.runtime.cores import cores, spans

FIRST = ("national", "gain", "calving", "milk")
CPU, DEFAULT = "cpu", "default"
_ALTERNATIVES = {
    "gain": ("chains-first", "host-loops", "barriers", "looped-tiles"),
    "calving": ("chains-first", "host-loops", "barriers", "looped-tiles"),
    "national": ("chains-first", "4"),
}
_CORES_FOR_A_ROW = 2
_WITHOUT_A_MEAN = ("nu[", "alpha[", "cv[")
_COLUMNS = ("chains", "reading, s", "compiling, s", "converging, s", "a chain-cycle, µs", "of which host", "ESS/s")

Figures = dict[str, Any]


class Job(NamedTuple):
    work: Workload
    scale: float
    option: str


def jobs(works: list[Workload], scales: list[float]) -> list[Job]:
    """The most valuable first: the first workloads with their references on the CPU, their options, then the others."""
    named = {work.name: work for work in works}
    first = [named[name] for name in FIRST if name in named]
    others = [work for work in works if work not in first]

    def plain(works: list[Workload]) -> list[Job]:
        on_device = [Job(work, scale, DEFAULT) for work in works for scale in scales]
        return on_device + [Job(work, 1, CPU) for work in works if 1 in scales]

    alternatives = [
        Job(work, 1, option) for work in first for option in _ALTERNATIVES.get(work.name, ()) if 1 in scales
    ]
    return [*plain(first), *alternatives, *plain(others)]


def table(bench: Bench, wanted: list[Job], seconds: float) -> Iterator[Row]:
    """A row that fails or runs out of time says so, and a later run in the same folder tries it again."""
    deadline = time.monotonic() + seconds
    folder_locks = defaultdict(threading.Lock)

    def figures(job: Job) -> Figures | str:
        try:
            if time.monotonic() < deadline:
                with folder_locks[job.work, job.scale]:
                    bench.folder(job.work, job.scale)
            return _measured(bench, job, deadline)
        except subprocess.TimeoutExpired:
            return "out of time"
        except RuntimeError as error:
            return f"failed: {str(error).strip().splitlines()[-1][:100]}"

    # Rows go in waves, since one that began to compile would keep all the others from being timed.
    outcomes: dict[Job, Figures | str] = {}
    at_once = max(cores() // _CORES_FOR_A_ROW, 1)
    with ThreadPoolExecutor(at_once) as pool:
        for span in spans(len(wanted), at_once):
            wave = wanted[span]
            outcomes |= zip(wave, pool.map(figures, wave), strict=True)
    for job, outcome in outcomes.items():
        on_cpu = None if job.option == CPU else outcomes.get(job._replace(option=CPU))
        yield _row(job, outcome, on_cpu)


def _measured(bench: Bench, job: Job, deadline: float) -> Figures | str:
    result = bench.root / f"{job.work.name}-{job.scale:g}-{job.option}.json"
    if not result.exists():
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            return "out of time"
        # Rows share the device, so none may take all its memory at the start.
        environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        if job.option == CPU:
            environment["JAX_PLATFORMS"] = CPU
        arguments = bench.folder(job.work, job.scale), job.option, bench.root / "device.lock", result
        python("-m", "benchmarks.accelerator_row", *arguments, timeout=seconds_left, **environment)
    return json.loads(result.read_text())


def disagreement(first: Figures, second: Figures) -> float:
    """The largest difference of a posterior mean, as a share of what Monte Carlo error allows."""
    names = [name for name in first["means"].keys() & second["means"].keys() if not name.startswith(_WITHOUT_A_MEAN)]
    z = [(first["means"][n] - second["means"][n]) / np.hypot(first["errors"][n], second["errors"][n]) for n in names]
    return np.abs(z).max() / stats.norm.isf(0.001 / (2 * len(z)))


def _row(job: Job, figures: Figures | str, on_cpu: Figures | str | None) -> Row:
    row = {"workload": job.work.name, "size": f"{job.scale:g}", "option": job.option}
    if isinstance(figures, str):
        return row | dict.fromkeys(_COLUMNS, "") | {"disagreement": figures}
    units = {"chain_cycle": 1e6, "host": 1e6, "ess_per_second": 1}
    speeds = [figures.get(name, np.nan) * unit for name, unit in units.items()]
    cells = (
        str(figures["chains"]),
        f"{figures['reading']:.1f}",
        f"{figures['compiling']:.0f}",
        f"{'' if figures['converged'] else '>'}{figures['seconds']:.1f}",
        *("" if np.isnan(speed) else _three_digits(speed) for speed in speeds),
    )
    apart = f"{disagreement(figures, on_cpu):.2f}" if isinstance(on_cpu, dict) else ""
    return row | dict(zip(_COLUMNS, cells, strict=True)) | {"disagreement": apart}


def _three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"
