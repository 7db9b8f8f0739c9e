"""Reading checkpoints of earlier formats as the present one."""

import json
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxgen.estimands.effects.report import RecordedDraw
from jaxgen.mcmc.checkpoints.file import named_leaves
from jaxgen.mcmc.mode_watch import ModeHistory
from jaxgen.mcmc.summaries.extremes import Extremes, needs_compacting
from jaxgen.mcmc.summaries.moments import RunningMoments, Sums

_MOMENTS_1 = "history.moments"
_RENAMED_IN_FORMAT_4 = {"looks": "recorded_draws", "phantoms": "pseudo_records", "shape": "parameters"}


class _UnderPresentNames(Mapping[str, np.ndarray]):
    """The arrays of formats 1 to 3. Each is read from the file only when it is asked for."""

    def __init__(self, stored: Any) -> None:
        self._stored = stored
        self._stored_names = {_present_name(name): name for name in stored}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._stored[self._stored_names[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored_names)

    def __len__(self) -> int:
        return len(self._stored_names)


def _present_name(stored_name: str) -> str:
    return ".".join(_RENAMED_IN_FORMAT_4.get(field, field) for field in stored_name.split("."))


def migrated(stored: Any, recorded_draw: RecordedDraw) -> Mapping[str, np.ndarray]:
    written = json.loads(stored["header"].item())["format"]
    arrays = stored if written > 3 else _UnderPresentNames(stored)
    if written < 2:
        arrays = _as_format_2(arrays, recorded_draw)
    if written < 3:
        arrays = _as_format_3(arrays, recorded_draw)
    return arrays


def _as_format_2(stored: Any, recorded_draw: RecordedDraw) -> Mapping[str, np.ndarray]:
    checks = {name.replace(".moments", ""): stored[name] for name in stored if name.startswith(f"{_MOMENTS_1}.checks")}
    return ChainMap(named_leaves({"moments": _moments_of_format_1(stored, recorded_draw)}), checks, stored)


def _as_format_3(stored: Any, recorded_draw: RecordedDraw) -> Mapping[str, np.ndarray]:
    """Format 2 held every run's largest ratios in full, and did not follow the modes of mixtures."""
    superchains = sum(name.endswith(".extremes.largest") and name.startswith("moments.") for name in stored)
    changed = jax.tree.map(np.asarray, named_leaves({"history": {"modes": ModeHistory()}}))
    if needs_compacting(superchains, recorded_draw.pointwise.size):
        changed |= named_leaves(
            {"moments": [{"extremes": _compacted(stored, superchain)} for superchain in range(superchains)]}
        )
    return ChainMap(changed, stored)


def _compacted(stored: Any, superchain: int) -> Extremes:
    fields = {name: stored[f"moments.{superchain}.extremes.{name}"] for name in Extremes._fields if name != "origin"}
    extremes = Extremes(**fields, origin=None)
    return extremes.compacted(origin=np.maximum(extremes.largest[:, 0], extremes.recent[:, 0]))


def _moments_of_format_1(stored: Any, recorded_draw: RecordedDraw) -> list[RunningMoments]:
    """Format 1 held plain sums, and those of ended batches for all superchains together.

    Each superchain gets its share.
    """
    recorded_draws, open_looks = stored[f"{_MOMENTS_1}.recorded_draws"], stored[f"{_MOMENTS_1}.batch_looks"]
    superchains, ended_looks = len(recorded_draws), recorded_draws - open_looks

    def joined(field: str, template: Any, rows: int) -> np.ndarray:
        parts = [stored[f"{_MOMENTS_1}.{field}.{name}"] for name in named_leaves(template)]
        return np.hstack([part.reshape(rows, part.size // rows) for part in parts])

    ended_sums, squares, batch_squares = (
        joined(name, recorded_draw.effects, 1) for name in ("sums", "squares", "batch_squares")
    )
    open_sums = joined("batch_sums", recorded_draw.effects, superchains)
    averages = joined("totals", recorded_draw.averages, superchains) / np.maximum(recorded_draws, 1)[:, None]

    # The new origin is each effect's mean, as the working precision holds it.
    all_sums = ended_sums + open_sums.sum(axis=0)
    origin = (all_sums / max(recorded_draws.sum(), 1)).astype(recorded_draw.pointwise.dtype).astype(float)
    squares += origin * (recorded_draws.sum() * origin - 2 * all_sums)
    batch_squares += origin * (ended_looks.sum() * origin - 2 * ended_sums)
    ended_sums -= ended_looks.sum() * origin
    open_sums -= open_looks[:, None] * origin

    share = (ended_looks / max(ended_looks.sum(), 1))[:, None]
    no_change = np.zeros_like(averages)
    largest = np.swapaxes(stored[f"{_MOMENTS_1}.extremes.largest"], 1, 2)[:, ::-1]
    extremes = Extremes.empty(superchains, largest.shape[1], largest.shape[2], largest.dtype)
    moments = RunningMoments(
        origin=np.hstack([np.repeat(origin, superchains, axis=0), averages]),
        in_batch=Sums(open_looks, np.hstack([open_sums, no_change]), np.zeros_like(open_sums)),
        earlier=Sums(
            ended_looks,
            np.hstack([share * ended_sums, no_change]),
            np.repeat(squares / superchains, superchains, axis=0),
        ),
        batches=np.full(superchains, stored[f"{_MOMENTS_1}.batches"] // superchains),
        batch_squares=share * batch_squares,
        extremes=extremes._replace(largest=largest, dropped_earlier=stored[f"{_MOMENTS_1}.extremes.others"]),
    )
    return [moments.slot(superchain) for superchain in range(superchains)]
