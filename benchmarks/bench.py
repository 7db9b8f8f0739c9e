"""A folder of workloads at their sizes, which remembers what has been measured on them."""

import pickle
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks.workloads import Workload

Measurement = TypeVar("Measurement")


@dataclass(frozen=True)
class Bench:
    root: Path
    reference: Path

    def folder(self, work: Workload, scale: float = 1) -> Path:
        """The folder of a workload at a scale. Its data are written when it is first asked for."""
        folder = self.root / f"{work.name}-{scale:g}"
        if not folder.is_dir():
            unfinished = folder.with_name(f"{folder.name}-unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            work.write(unfinished, scale)
            unfinished.rename(folder)
        return folder

    def once(self, name: str, work: Workload, scale: float, measure: Callable[[Path], Measurement]) -> Measurement:
        """A measurement in a workload's folder, which is made only if the folder does not hold it under this name."""
        file = self.folder(work, scale) / f"{name}.pickle"
        if not file.exists():
            file.write_bytes(pickle.dumps(measure(file.parent)))
        return pickle.loads(file.read_bytes())
