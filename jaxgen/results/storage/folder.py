"""A run's folder: which files it holds, and when they may be replaced."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from jaxgen.errors import InputError
from jaxgen.results.storage.locks import take_lock

Folder = str | os.PathLike[str]

TABLES = ("summary", "breeding_values", "animals", "probabilities", "effects", "records", "trend")
DRAWS, RECORD, REPORT, CHECKPOINT = "posterior.nc", "run.json", "report.html", "checkpoint.npz"
PREPARED = "prepared.pickle"
# The record is the last, so that it marks a whole run.
FILES = (*(f"{name}.csv" for name in (*TABLES, "checks", "tests")), DRAWS, REPORT, RECORD)


def check_destination(folder: Path, overwrite: bool, inputs: Iterable[str], names: Iterable[str]) -> None:
    """Raise unless these files can be written there without losing anything unasked."""
    existing = [folder / name for name in names if os.path.lexists(folder / name)]
    for path in existing:
        if any(Path(source).exists() and path.exists() and path.samefile(source) for source in inputs):
            raise InputError(
                f"{path} is one of the model's inputs, and the results would replace it. Choose another folder."
            )
    if existing and not overwrite:
        resuming = " To go on with its run, use --resume." * (folder / CHECKPOINT in existing)
        raise InputError(
            f"{folder} already holds {existing[0].name}. Choose another folder, or ask for it to be replaced "
            f"(--overwrite, or overwrite=True in Python).{resuming}"
        )
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {folder}: {nearest} is not a folder that you may write in. Choose another.")


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        cure = "Make room, or choose another folder."
        if (folder / CHECKPOINT).exists():
            cure = "What it held is unharmed. Make room, and a fit then goes on from its checkpoint with --resume."
        raise InputError(f"Cannot write to {folder}: {reason}. {cure}") from None


@contextmanager
def locked(folder: Path, name: str = ".lock", wait: bool = False) -> Iterator[None]:
    """The lock does not outlive its process. Its holder may take it again."""
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = take_lock(folder.resolve() / name, wait)
        except filelock.Timeout:
            raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def claimed(folder: Path, overwrite: bool, inputs: list[str]) -> Iterator[None]:
    """A run's folder, for this run alone, without what a killed one left half written."""
    check_destination(folder, True, inputs, FILES)
    with locked(folder):
        check_destination(folder, overwrite, inputs, (*FILES, CHECKPOINT, PREPARED))
        for scratch in folder.glob(".writing-*/"):
            shutil.rmtree(scratch, ignore_errors=True)
        yield


@contextmanager
def staged(folder: Path, names: Iterable[str] = FILES) -> Iterator[Path]:
    """A scratch folder whose files replace those of `folder` once all are written, so a failure spoils nothing."""
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as scratch:
            yield Path(scratch)
            if RECORD in names:
                (folder / RECORD).unlink(missing_ok=True)
            for name in names:
                if Path(scratch, name).exists():
                    Path(scratch, name).replace(folder / name)
                else:
                    (folder / name).unlink(missing_ok=True)
