"""A run's folder: which files it holds, and when they may be replaced."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxgen.errors import InputError

TABLES = ("summary", "breeding_values", "animals", "probabilities", "effects", "records", "trend")
DRAWS, RECORD = "posterior.nc", "run.json"
FILES = (
    *(f"{name}.csv" for name in (*TABLES, "checks", "tests")),
    DRAWS,
    RECORD,
)  # the record last: it marks a whole run


def check_destination(folder: Path, overwrite: bool, inputs: Iterable[str], names: Iterable[str] = FILES) -> None:
    """Raise unless these files can be written there without losing anything unasked."""
    existing = [folder / name for name in names if os.path.lexists(folder / name)]
    for path in existing:
        if any(Path(source).exists() and path.exists() and path.samefile(source) for source in inputs):
            raise InputError(
                f"{path} is one of the model's inputs, and the results would replace it. Choose another folder."
            )
    if existing and not overwrite:
        raise InputError(
            f"{folder} already holds {existing[0].name}. Choose another folder, or ask for it to be replaced "
            "(--overwrite, or overwrite=True in Python)."
        )
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {folder}: {nearest} is not a folder that you may write in. Choose another.")


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files replace those of `folder` once all are written, so a failure spoils no run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as scratch:
            yield Path(scratch)
            (folder / RECORD).unlink(missing_ok=True)
            for name in FILES:
                if Path(scratch, name).exists():
                    Path(scratch, name).replace(folder / name)
                else:
                    (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror or error}. Make room, or choose another folder."
        ) from None
