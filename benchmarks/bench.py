"""A folder of workloads at their sizes, which remembers what has been measured on them."""

import pickle
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks.workloads import Workload

Found = TypeVar("Found")


@dataclass(frozen=True)
class Bench:
    root: Path
    reference: Path

    def folder(self, work: Workload, scale: float = 1) -> Path:
        """With its data written."""
        folder = self.root / f"{work.name}-{scale:g}"
        if not folder.is_dir():
            shutil.rmtree(unfinished := folder.with_name(f"{folder.name}-unfinished"), ignore_errors=True)
            unfinished.mkdir(parents=True)
            work.write(unfinished, scale)
            unfinished.rename(folder)
        return folder

    def once(self, name: str, work: Workload, scale: float, measure: Callable[[Path], Found]) -> Found:
        file = self.folder(work, scale) / f"{name}.pickle"
        if not file.exists():
            file.write_bytes(pickle.dumps(measure(file.parent)))
        return pickle.loads(file.read_bytes())
