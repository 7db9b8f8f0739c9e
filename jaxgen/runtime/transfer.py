"""Putting arrays on a device, in the working precision."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np


class Leading(eqx.Module):
    """Stands for the index 0, 1, ..., count − 1, with which a gather or a scatter is a mere slice."""

    count: int = eqx.field(static=True)


def elided(array: np.ndarray) -> np.ndarray | Leading:
    is_index = array.ndim == 1 and array.dtype.kind == "i"
    return Leading(len(array)) if is_index and np.array_equal(array, np.arange(len(array))) else array


def map_once(function: Callable[[Any], Any], tree: Any) -> Any:
    """An array that stands in two places is still one afterwards."""
    found = {key: function(leaf) for key, leaf in {id(leaf): leaf for leaf in jax.tree.leaves(tree)}.items()}
    return jax.tree.map(lambda leaf: found[id(leaf)], tree)


def cast(tree: Any, precision: str) -> Any:
    """To the working types, on the host."""
    types = {"f": precision, "i": "int32", "b": "bool", "u": "uint32"}
    return map_once(lambda x: elided(np.asarray(x, types[np.asarray(x).dtype.kind], order="C")), tree)


def put(tree: Any, precision: str, device: Any) -> Any:
    return map_once(lambda x: jax.device_put(x, device), cast(tree, precision))
