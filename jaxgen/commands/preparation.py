"""Reading a model's data and planning its sampler, which a resumed run of a large model does not do again.

What was prepared is kept in the run's folder as a pickle. Loading a pickle can run code, and a folder may have come
from anyone. So it is loaded only if a receipt in the user's own cache shows that this user wrote these very bytes,
from the same model, files and program. Otherwise the data are simply read again.
"""

import hashlib
import pickle
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from jaxgen.mcmc.checkpoints.checkpoint import EXTENDING, digest
from jaxgen.moves.move import Cycle
from jaxgen.problem.problem import Problem
from jaxgen.results.storage.folder import PREPARED
from jaxgen.runtime.devices import cache_folder
from jaxgen.spec.model import Model

_WORTH_KEEPING = 5e6  # bytes of input, which take about a second to read
_ROOM = 3  # times its own size must stay free, for the checkpoint and the results
_LIBRARIES = ("equinox", "numpy", "pandas", "pyarrow", "pydantic", "scipy")


class Prepared(NamedTuple):
    """`identity` is that of the run's checkpoint."""

    problem: Problem
    cycle: Cycle
    identity: dict[str, Any]

    def plan(self, problem: Problem) -> Cycle:
        """Stands in for planning."""
        return self.cycle


class Store:
    """The prepared model of one run. Small files and data frames are always read afresh."""

    def __init__(self, folder: Path, model: Model, precision: str) -> None:
        self._file, self._model = folder / PREPARED, model
        self._receipt = cache_folder() / "receipts" / digest([str(folder.resolve())])
        self._inputs = None
        with suppress(OSError):  # the reader has a better message for a file that is missing
            self._inputs = _fingerprint(model, precision)

    def load(self) -> Prepared | None:
        try:
            receipt, stored = self._receipt.read_text(), self._file.read_bytes()
        except OSError:
            return None
        if receipt != f"{self._inputs} {hashlib.sha256(stored).hexdigest()}":
            return None
        prepared: Prepared = pickle.loads(stored)
        model = prepared.problem.model.model_copy(update={"mcmc": self._model.mcmc})
        return prepared._replace(problem=replace(prepared.problem, model=model))

    def save(self, prepared: Prepared) -> None:
        """A run can do without it, so it is left out where the next checkpoint may need the room."""
        self.clear()
        if self._inputs is None:
            return
        try:
            with self._file.open("xb") as file:
                stream = _Hashed(file)
                pickle.dump(prepared, stream, pickle.HIGHEST_PROTOCOL)
            self._receipt.parent.mkdir(parents=True, exist_ok=True)
            self._receipt.write_text(f"{self._inputs} {stream.digest.hexdigest()}")
            has_room = shutil.disk_usage(self._file).free > _ROOM * self._file.stat().st_size
        except OSError:
            has_room = False
        if not has_room:
            self.clear()

    def clear(self) -> None:
        with suppress(OSError):
            self._file.unlink(missing_ok=True)
            self._receipt.unlink(missing_ok=True)


class _Hashed:
    """A file that keeps the digest of what is written to it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.digest = file, hashlib.sha256()

    def write(self, data: Any) -> int:
        data = pickle.PickleBuffer(data).raw()
        self.digest.update(data)
        return self._file.write(data)


def _fingerprint(model: Model, precision: str) -> str | None:
    if not all(isinstance(source.path, str) for source in model.sources):
        return None
    inputs = [Path(source.path).expanduser().absolute() for source in model.sources]
    if sum(path.stat().st_size for path in inputs) < _WORTH_KEEPING:
        return None
    program = sorted(Path(__file__).parents[1].rglob("*.py"))
    keys = model.model_dump(mode="json", exclude={"mcmc"})
    settings = model.mcmc.model_dump(mode="json", exclude={*EXTENDING, "chains"})
    versions = [sys.version, *map(version, _LIBRARIES)]
    return digest([keys, settings, precision, versions, list(map(str, inputs)), *map(_content, inputs + program)])


def _content(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
