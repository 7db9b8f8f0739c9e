"""The worked examples: simulated records with a model file and the true values."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxgen.errors import InputError, suggest
from jaxgen.results.storage.folder import check_destination, staged
from jaxgen.simulation import linear, papers, threshold
from jaxgen.simulation.designs import Example

EXAMPLES: dict[str, Callable[[np.random.Generator, float], Example]] = {
    build.__name__: build
    for build in (
        *(linear.growth, linear.dairy, linear.maternal, linear.sires, linear.traits, linear.curves),
        *(threshold.ease, threshold.ease_t, threshold.ease_herds, threshold.ease_weight),
        *(papers.crossbred, papers.litters, papers.cells, papers.uniformity),
    )
}


def write_example(name: str, folder: Path, overwrite: bool = False, seed: int = 1, scale: float = 1) -> Path:
    """Returns the path of the model file. `scale` multiplies the numbers of animals, sires and herds."""
    if name not in EXAMPLES:
        raise InputError(f"There is no example '{name}'. {suggest(name, EXAMPLES)}")
    example = EXAMPLES[name](np.random.default_rng(seed), scale)
    tables = {name: table for name in ("data", "pedigree") if (table := getattr(example, name)) is not None}
    files = {
        f"{name}.csv": table.to_csv(index=False, float_format="%.5g", lineterminator="\n")
        for name, table in tables.items()
    }
    files["model.toml"] = "".join(f'{name} = "{name}.csv"\n' for name in tables) + f"\n{example.model}"
    files["truth.json"] = json.dumps(example.truth, indent=2) + "\n"
    check_destination(folder, overwrite, inputs=(), names=files)
    with staged(folder, files) as scratch:
        for file, text in files.items():
            (scratch / file).write_text(text, encoding="utf-8")
    return folder / "model.toml"
