"""Print a table of speeds for the device that JAX finds."""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import accelerator, cpu, extras
from benchmarks.bench import Bench
from benchmarks.process import lanes, python
from benchmarks.tables import Row, show
from benchmarks.workloads import REFERENCE, Workload, references, simulated

# Asked in a separate process, so that this one holds none of an accelerator's memory.
_DEVICE = "import jax, json; d = jax.devices()[0]; print(json.dumps([d.platform, d.device_kind, jax.__version__]))"
_ON_TWO_CORES = ("gain", "milk")


def on_cpu(bench: Bench, works: list[Workload], scales: list[float], at_once: int) -> None:
    """Print the tables of sampling, of solving, and of two cores against one."""

    def measured(work: Workload) -> list[tuple]:
        sizes = [scale for scale in sorted(scales) if scale <= work.largest]
        by_size = zip(sizes, cpu.jaxgen_figures(bench, work, sizes), cpu.peers(bench, work, sizes), strict=True)
        return [(work, scale, figures, peers) for scale, figures, peers in by_size]

    def solving_row(work: Workload) -> Row:
        return bench.once("solve", work, 1, partial(extras.solving, work, fits[work]))

    def sampling_seconds(work: Workload, cores: int) -> float:
        measure = partial(extras.sampling_seconds, fits[work])
        with lanes(1, cores) as pool:
            return pool.submit(bench.once, f"cores-{cores}", work, 1, measure).result()

    def two_cores_row(work: Workload) -> Row:
        speed_up = sampling_seconds(work, 1) / sampling_seconds(work, 2)
        return {"workload": work.name, "two cores against one": f"{speed_up:.2f}"}

    with lanes(at_once) as pool:
        rows = [row for rows_of_work in pool.map(measured, works) for row in rows_of_work]
        show(cpu.row(*row) for row in rows)
        fits = {work: figures for work, scale, figures, _ in rows if scale == 1}
        show(pool.map(solving_row, [work for work in fits if work.method]))
    show(two_cores_row(work) for work in fits if work.name in _ON_TWO_CORES)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="the workloads to run; by default all")
    parser.add_argument("--scales", nargs="+", type=float, help="the sizes: by default 1, and on a CPU also 0.1")
    parser.add_argument("--reference", type=Path, default=REFERENCE, help="the folder with yardstick/ and data/")
    parser.add_argument("--lanes", type=int, default=1, help="programs to run at once, each on a separate core")
    parser.add_argument("--chains", action="store_true", help="the table of an accelerator, even on a CPU")
    parser.add_argument("--seconds", type=float, default=180, help="the time for the table of an accelerator")
    parser.add_argument("--keep", type=Path, help="a folder for the data and the figures, from which a run goes on")
    arguments = parser.parse_args()

    with_references = references(arguments.reference) if arguments.reference.is_dir() else []
    known = {work.name: work for work in with_references + simulated()}
    unknown = set(arguments.names) - set(known)
    if unknown:
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(known)}")
    works = [known[name] for name in arguments.names or known]
    platform, kind, version = json.loads(python("-c", _DEVICE).output)
    print(f"{kind}, jax {version}{'' if arguments.reference.is_dir() else '; no reference folder'}\n")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(arguments.keep or scratch).absolute(), arguments.reference)
        if platform == "cpu" and not arguments.chains:
            return on_cpu(bench, works, arguments.scales or [0.1, 1], arguments.lanes)
        show(accelerator.table(bench, accelerator.jobs(works, arguments.scales or [1]), arguments.seconds))


if __name__ == "__main__":
    main()
