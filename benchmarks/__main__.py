"""Print a table of speeds for the device that JAX finds."""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import accelerator, cpu, extras
from benchmarks.bench import Bench
from benchmarks.process import lanes, python
from benchmarks.tables import show
from benchmarks.workloads import REFERENCE, Workload, references, simulated

# Asked in a process of its own, so that this one holds none of an accelerator's memory.
_DEVICE = "import jax, json; d = jax.devices()[0]; print(json.dumps([d.platform, d.device_kind, jax.__version__]))"
_ON_TWO_CORES = ("gain", "milk")


def on_cpu(bench: Bench, works: list[Workload], scales: list[float], at_once: int) -> None:
    def measured(work: Workload) -> list[tuple]:
        sizes = [scale for scale in sorted(scales) if scale <= work.largest]
        return [
            (work, *each)
            for each in zip(sizes, cpu.own(bench, work, sizes), cpu.peers(bench, work, sizes), strict=True)
        ]

    with lanes(at_once) as pool:
        rows = [row for own in pool.map(measured, works) for row in own]
        show(cpu.row(*row) for row in rows)
        fits = {work: own for work, scale, own, _ in rows if scale == 1}
        solved = [work for work in fits if work.method]
        show(pool.map(lambda w: bench.once("solve", w, 1, partial(extras.solving, w, fits[w])), solved))

    def seconds(work: Workload, cores: int) -> float:
        with lanes(1, cores) as pool:
            return pool.submit(
                bench.once, f"cores-{cores}", work, 1, partial(extras.sampling_seconds, fits[work])
            ).result()

    twice = [work for work in fits if work.name in _ON_TWO_CORES]
    show({"workload": w.name, "two cores against one": f"{seconds(w, 1) / seconds(w, 2):.2f}"} for w in twice)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="the workloads to run; by default all")
    parser.add_argument("--scales", nargs="+", type=float, help="the sizes: by default 1, and on a CPU also 0.1")
    parser.add_argument("--reference", type=Path, default=REFERENCE, help="the folder with yardstick/ and data/")
    parser.add_argument("--lanes", type=int, default=1, help="programs to run at once, each on a core of its own")
    parser.add_argument("--chains", action="store_true", help="the table of an accelerator, even on a CPU")
    parser.add_argument("--seconds", type=float, default=180, help="the time for the table of an accelerator")
    parser.add_argument("--keep", type=Path, help="a folder for the data and the figures, from which a run goes on")
    arguments = parser.parse_args()

    known = {work.name: work for work in references(arguments.reference) * arguments.reference.is_dir() + simulated()}
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(known)}")
    works = [known[name] for name in arguments.names or known]
    platform, kind, version = json.loads(python("-c", _DEVICE).output)
    print(f"{kind}, jax {version}{'' if arguments.reference.is_dir() else '; no reference folder'}\n")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(arguments.keep or scratch).absolute(), arguments.reference)
        if platform == "cpu" and not arguments.chains:
            return on_cpu(bench, works, arguments.scales or [0.1, 1], arguments.lanes)
        show(accelerator.table(bench, accelerator.jobs(works, arguments.scales or [1]), arguments.seconds))


main()
