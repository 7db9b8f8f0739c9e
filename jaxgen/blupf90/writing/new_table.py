"""The tables that had to be made for a converted model. Saving one never replaces a file."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from jaxgen.errors import InputError


@dataclass(frozen=True)
class NewTable:
    """A table that is not yet saved. Until it is, it stands among a model's keys in place of a path.

    `kind`, such as 'records' or 'pedigree', goes into the name of its file.
    """

    kind: str
    frame: pd.DataFrame
    made_from: Path

    def save(self, parameter_path: Path) -> Path:
        """Save it beside the parameter file, or else in the current folder, and return its path."""
        content = self.frame.to_csv(index=False, lineterminator="\n").encode()
        stem = f"{parameter_path.name}.{self.kind}"
        for folder in parameter_path.parent.absolute(), Path.cwd():
            try:
                return _save_under_a_free_name(content, folder, stem)
            except OSError as error:
                reason = error.strerror
        raise InputError(
            f"The model needs a new table, and {stem}.csv cannot be written beside {parameter_path} or in the current "
            f"folder: {reason}. Run the command in a folder that you can write to."
        )


def _save_under_a_free_name(content: bytes, folder: Path, stem: str) -> Path:
    """Try stem.csv, stem-2.csv and so on. A file that already holds exactly this content serves again."""
    path = folder / f"{stem}.csv"
    number = 1
    while not _is_free(path):
        if _holds(path, content):
            return path
        number += 1
        path = folder / f"{stem}-{number}.csv"
    _create(path, content)
    return path


def _is_free(path: Path) -> bool:
    return not path.exists() and not path.is_symlink()


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


def _create(path: Path, content: bytes) -> None:
    """Write a file that must not exist yet. If the writing fails, no part of it is left behind."""
    file = path.open("xb")
    try:
        with file:
            file.write(content)
    except OSError:
        path.unlink()
        raise
