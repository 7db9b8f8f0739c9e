"""Print a table of speeds for the device that JAX finds."""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks import accelerator, cpu
from benchmarks.process import python
from benchmarks.tables import show
from benchmarks.workloads import REFERENCE, examples, references

# Asked in a process of its own, so that this one holds none of an accelerator's memory.
_DEVICE = "import jax, json; d = jax.devices()[0]; print(json.dumps([d.platform, d.device_kind, jax.__version__]))"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="the workloads to run; by default the reference ones")
    parser.add_argument("--reference", type=Path, default=REFERENCE, help="the folder with yardstick/ and data/")
    parser.add_argument("--lanes", type=int, default=1, help="programs to run at once, each on a core of its own")
    parser.add_argument("--chains", action="store_true", help="the table of an accelerator, even on a CPU")
    parser.add_argument("--keep", type=Path, help="a new folder for the data and the runs, which otherwise are deleted")
    arguments, deadline = parser.parse_args(), time.monotonic() + accelerator.SECONDS

    standard = references(arguments.reference) if arguments.reference.is_dir() else examples()
    known = {work.name: work for work in standard + examples()}
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(known)}")
    platform, kind, version = json.loads(python("-c", _DEVICE).output)
    print(f"{kind}, jax {version}{'' if arguments.reference.is_dir() else '; no reference folder, so no peers'}\n")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {
            work: Path(arguments.keep or scratch, work.name).absolute()
            for work in [known[name] for name in arguments.names] or standard
        }
        for work, folder in folders.items():
            folder.mkdir(parents=True)
            work.write(folder)
        if platform != "cpu" or arguments.chains:
            return show(accelerator.table(folders, platform, deadline))
        for table in cpu.tables(folders, arguments.reference, arguments.lanes):
            show(table)


main()
