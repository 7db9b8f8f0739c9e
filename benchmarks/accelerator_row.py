"""One row of the accelerator's table, in a separate process: accelerator_row FOLDER OPTION LOCK RESULT.

Rows read and compile at the same time. Each is then timed alone, since the others would disturb both host and device.
"""

import fcntl
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO
from unittest import mock

import jax
import numpy as np

from benchmarks.measure import DISPERSION
from jaxgen.mcmc.chains import chunk
from jaxgen.mcmc.chains.chains import Chains
from jaxgen.mcmc.chains.placement import default_chains, place
from jaxgen.mcmc.convergence.diagnostics import diagnose
from jaxgen.mcmc.run import Runner, run_together
from jaxgen.moves.tiles import gauss_seidel
from jaxgen.problem.problem import Problem, read_problem
from jaxgen.results.tables.summary import summary_table
from jaxgen.runtime import devices, hardware

_TIMED_SECONDS, _TIMED_CYCLES = 2, (100, 4000)
_MOST_SECONDS = 100  # of the run to convergence
_CHAINS_JUDGED_TOGETHER = 16


def _patch(module: object, name: str, value: object) -> None:
    """Replace a name in one of jaxgen's modules for good. It fails if there is no such name."""
    mock.patch.object(module, name, value).start()


OPTIONS: dict[str, Callable[[], object]] = {
    "default": lambda: None,
    "chains-first": lambda: _patch(chunk, "side_by_side", lambda function: jax.vmap(function, -1, -1)),
    "host-loops": lambda: devices._GPU_OPTIONS.update(xla_gpu_enable_command_buffer="FUSION,CUBLAS,CUBLASLT"),
    "barriers": lambda: _patch(hardware, "on_cpu", lambda: True),  # which only `unfused` looks up there
    "looped-tiles": lambda: _patch(gauss_seidel, "_MOST_UNROLLED", 0),
}
"""Each undoes one choice that the sampler makes on a GPU. A number in its place is a number of chains."""


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            began = time.perf_counter()
            result = function(*arguments)
            self.seconds += time.perf_counter() - began
            return result

        return timed


def _to_convergence(problem: Problem, chains: Chains) -> dict[str, Any]:
    runner = Runner(problem, chains)
    deadline = time.monotonic() + _MOST_SECONDS
    for _ in run_together([runner], chains):
        if runner.is_sampling and runner.history.draws.cycles and time.monotonic() > deadline:
            break
    run = runner.result()
    summary = summary_table(run.parameters).set_index("parameter").dropna()
    return {
        "converged": bool(run.converged) and not runner.remaining,
        "cycles": run.warmup + run.cycles,
        "seconds": sum(runner.history.seconds.values()),
        "means": summary["mean"].to_dict(),
        "errors": summary["mcse"].to_dict(),
    }


def _steady_speed(problem: Problem, chains: Chains, cycles: int) -> dict[str, float]:
    """The speed of a further run of the chains, with recorded draws and decisions. The ESS is ArviZ's, as on a CPU."""
    runner = Runner(problem.with_mcmc(warmup=0, cycles=cycles, thin=1), chains)
    host = Stopwatch()
    runner.decide()
    runner.take = host.around(runner.take)
    runner.decide = host.around(runner.decide)
    chains._progress = host.around(chains._progress)
    for _ in run_together([runner], chains):
        pass
    seconds = runner.history.seconds["sample"]
    count = problem.model.mcmc.chains
    parameters = runner.result().parameters
    draws = np.array([values for name, values in parameters.items() if name.split("[")[0] in DISPERSION])
    groups = np.array_split(draws, math.ceil(count / _CHAINS_JUDGED_TOGETHER), axis=1)
    ess = sum(diagnose(group).ess_bulk for group in groups)
    return {
        "chain_cycle": seconds / (count * cycles),
        "host": host.seconds / (count * cycles),
        "ess_per_second": np.nanmin(ess) / seconds,
    }


def measure(folder: Path, option: str, lock: TextIO) -> dict[str, Any]:
    began = time.perf_counter()
    available = jax.devices()
    OPTIONS.get(option, OPTIONS["default"])()
    problem = read_problem(folder / "model.toml")
    problem = problem.with_mcmc(chains=int(option) if option.isdecimal() else default_chains(problem, available))
    chains = Chains([problem], place(problem, "float32", available))
    ready = time.perf_counter()
    chains.compile()
    row = {"chains": problem.model.mcmc.chains, "reading": ready - began, "compiling": time.perf_counter() - ready}
    if option == "cpu":  # a reference for the means, which does not wait to be timed
        return row | _to_convergence(problem, chains)
    fcntl.flock(lock, fcntl.LOCK_EX)
    row |= _to_convergence(problem, chains)
    cycles = int(np.clip(_TIMED_SECONDS * row["cycles"] / row["seconds"], *_TIMED_CYCLES))
    return row | _steady_speed(problem, chains, cycles)


if __name__ == "__main__":
    folder, option, lock, result = sys.argv[1:]
    with Path(lock).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        Path(result).write_text(json.dumps(measure(Path(folder), option, file)))
