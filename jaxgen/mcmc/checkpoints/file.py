"""The file of a checkpoint: named arrays and a JSON header, and never any code."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxgen.errors import InputError

CHECKPOINT_FORMAT = 4
AFRESH = "Or start afresh: in another folder, or with --overwrite in place of --resume."


def named_leaves(tree: Any) -> dict[str, Any]:
    """Each array under the names of the fields that lead to it, so renaming a field changes the format."""
    paths = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in paths}


def write_checkpoint(path: Path, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """The old one stays until the new one is whole and on the disk."""
    partial = path.with_name(f".writing-{path.name}")
    try:
        with partial.open("wb") as file:
            np.savez(file, header=json.dumps({"format": CHECKPOINT_FORMAT} | header), **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    try:
        with np.load(path) as stored:
            yield stored
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a whole checkpoint ({error}). Restore it from a copy. {AFRESH}") from None


def read_header(path: Path) -> dict[str, Any]:
    with opened(path) as stored:
        header = json.loads(stored["header"].item())
        if header["format"] not in range(1, CHECKPOINT_FORMAT + 1):
            raise InputError(
                f"{path} has format {header['format']}, and this jaxgen reads up to {CHECKPOINT_FORMAT}. "
                "Upgrade jaxgen."
            )
        return header


def belongs(path: Path, identity: dict[str, Any] | None) -> bool:
    try:
        return read_header(path)["identity"] == identity
    except InputError:
        return False
