"""Print a table of speeds for the device that JAX finds."""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks import cpu, measure
from benchmarks.cpu import Row
from benchmarks.process import python
from benchmarks.workloads import BLUP, Workload, examples, references

ACCELERATOR_SECONDS = 450
ACCELERATOR_CHAINS = (4, 64, 256)

# Asked in a process of its own, so that this one holds none of an accelerator's memory.
_DEVICE = "import jax, json; d = jax.devices()[0]; print(json.dumps([d.platform, d.device_kind, jax.__version__]))"


def on_accelerator(folders: dict[Workload, Path], platform: str, deadline: float) -> Iterator[Row]:
    """Rows in order of importance, until the time is up."""
    for work, folder in folders.items():
        for chains in ACCELERATOR_CHAINS if work.method != BLUP else ():
            flags = "--device", platform, "--chains", chains, "--warmup", 300, "--cycles", 2000
            try:
                timing = measure.command("fit", folder, *flags, timeout=max(deadline - time.monotonic(), 0.1))
            except subprocess.TimeoutExpired:
                print(f"\nStopped at {work.name} with {chains} chains, after {ACCELERATOR_SECONDS} seconds.")
                return
            yield {
                "workload": work.name,
                "chains": str(chains),
                "ESS/s": f"{timing.speed.ess_per_second:,.0f}",
                "cycles per ESS": f"{timing.speed.cycles / timing.speed.ess:.1f}",
                "compile, s": f"{timing.phases['compile']:.1f}",
                "command, s": f"{timing.command_seconds:.1f}",
            }


def show(rows: Iterable[Row]) -> None:
    for at, row in enumerate(rows):
        for line in ([*row], ["---"] * len(row), [*row.values()])[2 if at else 0 :]:
            print(f"| {' | '.join(line)} |", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="the workloads to run; by default the reference ones")
    default = Path(__file__).resolve().parents[2] / "shared"
    parser.add_argument("--reference", type=Path, default=default, help="the folder with yardstick/ and data/")
    parser.add_argument("--lanes", type=int, default=1, help="programs to run at once, each on a core of its own")
    arguments, deadline = parser.parse_args(), time.monotonic() + ACCELERATOR_SECONDS

    standard = references(arguments.reference) if arguments.reference.is_dir() else examples()
    known = {work.name: work for work in standard + examples()}
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(known)}")
    platform, kind, version = json.loads(python("-c", _DEVICE).output)
    print(f"{kind}, jax {version}{'' if arguments.reference.is_dir() else '; no reference folder, so no peers'}\n")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {work: Path(scratch, work.name) for work in [known[name] for name in arguments.names] or standard}
        for work, folder in folders.items():
            folder.mkdir()
            work.write(folder)
        if platform != "cpu":
            return show(on_accelerator(folders, platform, deadline))
        for table in cpu.tables(folders, arguments.reference, arguments.lanes):
            show(table)


main()
