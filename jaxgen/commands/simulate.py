"""`simulate`: the way from a model and true values to new records."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from jaxgen.errors import InputError
from jaxgen.problem.reuse.estimates import carried_over
from jaxgen.results.storage.files import write_table
from jaxgen.results.storage.folder import Folder, check_destination, staged
from jaxgen.simulation.records import Simulated
from jaxgen.simulation.simulator import Simulator
from jaxgen.simulation.templates import generated_tables, own_tables, resolve_for_simulation
from jaxgen.simulation.truth import TruthLike, read_truth
from jaxgen.spec.model import Model
from jaxgen.spec.modelfile import ModelLike
from jaxgen.spec.study import Herd

_FILES = ("data.csv", "pedigree.csv", "model.toml", "truth.json", "merit.csv", "true_effects.csv", "liabilities.csv")


def simulate(
    model: ModelLike,
    truth: TruthLike,
    *,
    herdbook: dict[str, Any] | None = None,
    seed: int = 1,
    out: Folder | None = None,
    overwrite: bool = False,
    **keys: Any,
) -> Simulated:
    """Draw new records on the model's own design or, given the keys of a `herdbook`, on a generated one.

    `truth` maps parameters' names to values, or is a JSON file that does, or an earlier run.
    """
    values, source, earlier = read_truth(truth)
    rng = np.random.default_rng(seed)
    resolved = resolve_for_simulation(model, herdbook is not None, **keys)
    if earlier:
        resolved = earlier.imposed_on(resolved)
    if out is not None:
        inputs = [own.path for own in resolved.sources if isinstance(own.path, str)]
        named = [str(own) for own in (model, truth) if isinstance(own, str | Path) and len(str(own)) < 250]
        check_destination(Path(out).expanduser(), overwrite, inputs + named, _FILES)
    tables = own_tables([resolved]) if herdbook is None else generated_tables([resolved], Herd(**herdbook), values, rng)
    simulator = Simulator(resolved, tables, [*values, *resolved.prior, *resolved.known], source, earlier)
    if earlier:
        values = carried_over(simulator.problem, earlier, takes_all=True, is_generated=herdbook is not None)
    simulated = simulator.draw(values, rng, is_rough=earlier is not None)
    if out is not None:
        _write(simulated, resolved, Path(out).expanduser())
    return simulated


def _write(simulated: Simulated, model: Model, folder: Path) -> None:
    """The records and pedigree are input, so their labels stay exactly as they are."""
    keys = model.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    for name, section in model.covariance.items():
        if section.matrix and not isinstance(section.matrix.path, str):
            raise InputError(f"The matrix of '{name}' is a data frame, which a model file cannot name. Give a file.")
        if section.matrix:
            keys["covariance"][name][section.matrix_key]["path"] = str(Path(section.matrix.path).absolute())
    tables: dict[str, pd.DataFrame | None] = {"data": simulated.data, "pedigree": simulated.pedigree}
    truth = {name: value for name, value in simulated.truth.items() if np.isfinite(value)}
    with staged(folder, _FILES) as scratch:
        for name, table in tables.items():
            if table is not None:
                table.to_csv(scratch / f"{name}.csv", index=False, float_format="%.9g", lineterminator="\n")
                source = getattr(model, name).moved_to(f"{name}.csv").model_dump(exclude_defaults=True)
                keys[name] = source if len(source) > 1 else source["path"]
        (scratch / "model.toml").write_text(tomli_w.dumps(keys), encoding="utf-8")
        (scratch / "truth.json").write_text(json.dumps(truth, indent=2) + "\n", encoding="utf-8")
        if len(simulated.merit):
            write_table(simulated.merit.reset_index(), scratch / "merit.csv")
        write_table(simulated.effects, scratch / "true_effects.csv")
        write_table(simulated.liabilities, scratch / "liabilities.csv")
