"""Whether a run's tables are as long as when they were written. A copy that failed can end anywhere."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from jaxgen.errors import InputError
from jaxgen.spec.model import GENETIC, RESIDUAL

_ENDING = 40  # bytes
Tables = dict[str, pd.DataFrame]


def extent(table: pd.DataFrame, path: Path) -> dict[str, Any]:
    """What run.json keeps of a table that has just been written. It holds for any line endings."""
    return {"rows": len(table), "ending": _ending(_last_bytes(path))}


def cut_short(path: Path, sign: str) -> InputError:
    return InputError(f"{path} is not whole: {sign}. Copy it again, or repeat the run.")


def require_whole_last_line(path: Path, written: dict[str, Any] | None) -> None:
    """An editor may drop the last line's end, which does no harm if the line itself is as it was written."""
    last_bytes = _last_bytes(path)
    if not last_bytes:
        raise cut_short(path, "it is empty")
    if last_bytes.endswith((b"\n", b"\r")):
        return
    if written is None or _ending(last_bytes) != written["ending"]:
        raise cut_short(path, "it ends in the middle of a line")


def require_all_rows(path: Path, table: pd.DataFrame, written: dict[str, Any]) -> None:
    if len(table) != written["rows"]:
        raise cut_short(path, f"it has {len(table):,} rows, and the run wrote {written['rows']:,}")


def _last_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2 * _ENDING, 0))
        return file.read()


def _ending(last_bytes: bytes) -> str:
    return last_bytes.splitlines()[-1][-_ENDING:].decode(errors="replace")


def require_agreement(folder: Path, tables: Tables, run: dict[str, Any], draws: dict[str, xr.Dataset]) -> None:
    """For a run.json that does not count the tables' rows. The rest of the run says what most of them must hold."""
    for name, what, found, expected in _counts(tables, run, draws):
        if found < expected:
            raise cut_short(folder / f"{name}.csv", f"it has {found:,} {what}, and the run had {expected:,}")


def _counts(tables: Tables, run: dict[str, Any], draws: dict[str, xr.Dataset]) -> Iterator[tuple[str, str, int, int]]:
    """A table's name, something to count in it, its count, and the least that it should be."""
    records = _described(run, "Records", r".*?: ([\d,]+) records")
    yield "records", "records", int(tables["records"]["count"].sum()), records

    animals = len(tables["animals"])
    if GENETIC in run["covariances"]:
        yield "animals", "animals", animals, _described(run, "Pedigree", r"([\d,]+) animals of")
    yield "animals", "animals", animals, tables["breeding_values"]["id"].nunique()

    for component, rows in _rows_by_component(tables["breeding_values"], run, GENETIC).items():
        yield "breeding_values", f"animals for {component}", rows, animals
    for component, rows in tables["probabilities"].groupby("component"):
        yield "probabilities", f"animals for {component}", round(rows["probability"].sum()), animals
        yield "probabilities", f"rows for {component}", len(rows), animals * rows["category"].nunique()
    cohorts = tables["trend"]["level"].nunique()
    for component, rows in tables["trend"].groupby("component"):
        yield "trend", f"years for {component}", len(rows), cohorts

    for matrix in run["covariances"]:
        if matrix.partition(".")[0] not in (GENETIC, RESIDUAL):
            levels = _described(run, "Covariance matrices", rf"{re.escape(matrix)} \(.*\), ([\d,]+) levels")
            for component, rows in _rows_by_component(tables["effects"], run, matrix).items():
                yield "effects", f"levels of {component}", rows, max(levels, 1)

    parameters = tables["summary"]["parameter"]
    variances = sum(len(matrix["components"]) for matrix in run["covariances"].values())
    yield "summary", "variances", int(parameters.str.startswith("var[").sum()), variances
    if draws:
        saved = {*tables["breeding_values"]["component"].unique(), *tables["effects"]["component"].unique()}
        yield "summary", "parameters", len(parameters), _parameters_drawn(draws["posterior"], saved)
        yield "checks", "checks", len(tables["checks"]), draws["checks"].sizes.get("check", 0)


def _described(run: dict[str, Any], section: str, pattern: str) -> int:
    """The sum of the numbers that `pattern` finds in the description of the run's data."""
    matches = (re.match(pattern, line) for line in run.get("description", {}).get(section, []))
    return sum(int(match[1].replace(",", "")) for match in matches if match)


def _rows_by_component(table: pd.DataFrame, run: dict[str, Any], matrix: str) -> dict[str, int]:
    """Of the matrix's components, even those that have none. With breeds, tables name the components otherwise."""
    rows = table["component"].value_counts()
    if matrix not in run["covariances"]:
        return rows.to_dict()
    return {component: rows.get(component, 0) for component in run["covariances"][matrix]["components"]}


def _parameters_drawn(posterior: xr.Dataset, components: set[str]) -> int:
    """The draws of saved effects stand beside those of the parameters, under their components' names."""
    saved = {component.replace("/", "_") for component in components}
    return sum(values[0, 0].size for name, values in posterior.data_vars.items() if name not in saved)
