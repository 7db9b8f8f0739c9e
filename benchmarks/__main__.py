"""Print a table of speeds for the device that JAX finds."""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import measure
from benchmarks.process import python
from benchmarks.workloads import Workload, workloads

ACCELERATOR_SECONDS = 450
ACCELERATOR_CHAINS = (4, 64, 256)

# Asked in a process of its own, so that this one holds none of an accelerator's memory.
_DEVICE = "import jax, json; d = jax.devices()[0]; print(json.dumps([d.platform, d.device_kind, jax.__version__]))"

Row = dict[str, str]


def on_cpu(work: Workload, folder: Path, reference: Path) -> Row:
    cold, cached = (measure.fit(folder, cores=1) for _ in range(2))
    one, two = (measure.fit(folder, "--ess", 4000, cores=cores).speed for cores in (1, 2))
    row = {
        "workload": work.name,
        "ESS/s, one core": f"{one.ess_per_second:,.0f}",
        "cycles per ESS": f"{one.cycles_per_ess:.1f}",
        "two cores": f"{two.ess_per_second / one.ess_per_second:.2f}×",
        "first fit, s": f"{cold.command_seconds:.1f}",
        "second fit, s": f"{cached.command_seconds:.1f}",
    }
    peers = {"single-site": measure.baseline(reference, folder, work.baseline)} if work.baseline else {}
    peers |= {name: measure.peer(name, work.name, folder) for name in work.peers}
    ratios = (
        f"{one.ess_per_second / speed.ess_per_second:.3g}× {name} ({speed.ess_per_second:,.1f})"
        if speed
        else f"no {name}"
        for name, speed in peers.items()
    )
    return row | {"against peers (their ESS/s)": "; ".join(ratios)}


def on_accelerator(folders: dict[str, Path], platform: str, deadline: float) -> Iterator[Row]:
    """Rows in order of importance, until the time is up."""
    for name, folder in folders.items():
        for chains in ACCELERATOR_CHAINS:
            flags = "--device", platform, "--chains", chains, "--warmup", 300, "--cycles", 2000
            try:
                timing = measure.fit(folder, *flags, timeout=max(deadline - time.monotonic(), 0.1))
            except subprocess.TimeoutExpired:
                print(f"\nStopped at {name} with {chains} chains, after {ACCELERATOR_SECONDS} seconds.")
                return
            yield {
                "workload": name,
                "chains": str(chains),
                "ESS/s": f"{timing.speed.ess_per_second:,.0f}",
                "cycles per ESS": f"{timing.speed.cycles_per_ess:.1f}",
                "compile, s": f"{timing.compile_seconds:.1f}",
                "command, s": f"{timing.command_seconds:.1f}",
            }


def show(rows: Iterator[Row]) -> None:
    for at, row in enumerate(rows):
        for line in ([*row], ["---"] * len(row), [*row.values()])[2 if at else 0 :]:
            print(f"| {' | '.join(line)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="the workloads to run; all by default")
    default = Path(__file__).resolve().parents[2] / "shared"
    parser.add_argument("--reference", type=Path, default=default, help="the folder with yardstick/ and data/")
    arguments, deadline = parser.parse_args(), time.monotonic() + ACCELERATOR_SECONDS

    known = {work.name: work for work in workloads(arguments.reference)}
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(known)}")
    platform, kind, version = json.loads(python("-c", _DEVICE).output)
    print(f"{kind}, jax {version}{'' if arguments.reference.is_dir() else '; no reference folder, so no peers'}\n")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, name) for name in arguments.names or known}
        for name, folder in folders.items():
            folder.mkdir()
            known[name].write(folder)
        if platform == "cpu":
            show(on_cpu(known[name], folder, arguments.reference) for name, folder in folders.items())
        else:
            show(on_accelerator(folders, platform, deadline))


main()
