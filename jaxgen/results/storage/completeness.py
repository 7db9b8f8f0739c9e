"""Checks that a run's tables are as long as when they were written. A copy that failed can end anywhere."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from jaxgen.errors import InputError
from jaxgen.spec.model import GENETIC, RESIDUAL

_ENDING_BYTES = 40
Tables = dict[str, pd.DataFrame]


def table_extent(table: pd.DataFrame, path: Path) -> dict[str, Any]:
    """What run.json keeps of a table that has just been written: its number of rows, and how its last line ends.

    Neither changes if the file is saved again with other line endings.
    """
    return {"rows": len(table), "ending": _end_of_last_line(_last_bytes(path))}


def cut_short_error(path: Path, symptom: str) -> InputError:
    return InputError(f"{path} is not whole: {symptom}. Copy it again, or repeat the run.")


def require_whole_last_line(path: Path, extent: dict[str, Any] | None) -> None:
    """Raise if the file is empty or stops in the middle of a line.

    An editor may drop the final line break, which does no harm if the line itself ends as `extent` says.
    """
    last_bytes = _last_bytes(path)
    if not last_bytes:
        raise cut_short_error(path, "it is empty")
    if last_bytes.endswith((b"\n", b"\r")):
        return
    if extent is None or _end_of_last_line(last_bytes) != extent["ending"]:
        raise cut_short_error(path, "it ends in the middle of a line")


def require_all_rows(path: Path, table: pd.DataFrame, extent: dict[str, Any]) -> None:
    if len(table) != extent["rows"]:
        raise cut_short_error(path, f"it has {len(table):,} rows, and the run wrote {extent['rows']:,}")


def _last_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2 * _ENDING_BYTES, 0))
        return file.read()


def _end_of_last_line(last_bytes: bytes) -> str:
    last_line = last_bytes.splitlines()[-1]
    return last_line[-_ENDING_BYTES:].decode(errors="replace")


class _Count(NamedTuple):
    """The `actual` number of `things` in a table, and the least that is `expected` from the other parts of the run."""

    table: str
    things: str
    actual: int
    expected: int


def require_agreement(folder: Path, tables: Tables, run: dict[str, Any], draws: dict[str, xr.Dataset]) -> None:
    """Raise if a table holds less than the other parts of the run imply.

    This serves a run.json that does not count the tables' rows, and covers most of the tables.
    """
    for count in _counts(tables, run, draws):
        if count.actual < count.expected:
            symptom = f"it has {count.actual:,} {count.things}, and the run had {count.expected:,}"
            raise cut_short_error(folder / f"{count.table}.csv", symptom)


def _counts(tables: Tables, run: dict[str, Any], draws: dict[str, xr.Dataset]) -> Iterator[_Count]:
    records = _described_number(run, "Records", r".*?: ([\d,]+) records")
    yield _Count("records", "records", int(tables["records"]["count"].sum()), records)
    yield from _counts_of_animals(tables, run)
    yield from _counts_of_years(tables["trend"])
    yield from _counts_of_levels(tables["effects"], run)
    yield from _counts_of_parameters(tables, run, draws)


def _counts_of_animals(tables: Tables, run: dict[str, Any]) -> Iterator[_Count]:
    animals = len(tables["animals"])
    if GENETIC in run["covariances"]:
        yield _Count("animals", "animals", animals, _described_number(run, "Pedigree", r"([\d,]+) animals of"))
    yield _Count("animals", "animals", animals, tables["breeding_values"]["id"].nunique())

    for component, row_count in _rows_by_component(tables["breeding_values"], run, GENETIC).items():
        yield _Count("breeding_values", f"animals for {component}", row_count, animals)

    for component, rows in tables["probabilities"].groupby("component"):
        # Each animal's probabilities add up to 1.
        yield _Count("probabilities", f"animals for {component}", round(rows["probability"].sum()), animals)
        yield _Count("probabilities", f"rows for {component}", len(rows), animals * rows["category"].nunique())


def _counts_of_years(trend: pd.DataFrame) -> Iterator[_Count]:
    years = trend["level"].nunique()
    for component, rows in trend.groupby("component"):
        yield _Count("trend", f"years for {component}", len(rows), years)


def _counts_of_levels(effects: pd.DataFrame, run: dict[str, Any]) -> Iterator[_Count]:
    for matrix in run["covariances"]:
        if matrix.partition(".")[0] in (GENETIC, RESIDUAL):
            continue
        levels = _described_number(run, "Covariance matrices", rf"{re.escape(matrix)} \(.*\), ([\d,]+) levels")
        for component, row_count in _rows_by_component(effects, run, matrix).items():
            yield _Count("effects", f"levels of {component}", row_count, max(levels, 1))


def _counts_of_parameters(tables: Tables, run: dict[str, Any], draws: dict[str, xr.Dataset]) -> Iterator[_Count]:
    parameters = tables["summary"]["parameter"]
    variances = sum(len(matrix["components"]) for matrix in run["covariances"].values())
    yield _Count("summary", "variances", int(parameters.str.startswith("var[").sum()), variances)
    if draws:
        components = {*tables["breeding_values"]["component"].unique(), *tables["effects"]["component"].unique()}
        yield _Count("summary", "parameters", len(parameters), _parameters_drawn(draws["posterior"], components))
        yield _Count("checks", "checks", len(tables["checks"]), draws["checks"].sizes.get("check", 0))


def _described_number(run: dict[str, Any], section: str, pattern: str) -> int:
    """The sum of the numbers that `pattern` finds in one section of the description of the run's data."""
    lines = run.get("description", {}).get(section, [])
    matches = (re.match(pattern, line) for line in lines)
    return sum(int(match[1].replace(",", "")) for match in matches if match)


def _rows_by_component(table: pd.DataFrame, run: dict[str, Any], matrix: str) -> dict[str, int]:
    """The table's number of rows for each component of a covariance matrix, even where that is 0.

    With breeds, the run has no such matrix and the tables name components otherwise, so those names are used.
    """
    row_counts = table["component"].value_counts()
    if matrix not in run["covariances"]:
        return row_counts.to_dict()
    return {component: row_counts.get(component, 0) for component in run["covariances"][matrix]["components"]}


def _parameters_drawn(posterior: xr.Dataset, components: set[str]) -> int:
    """The number of parameters with draws. Saved effects, which are under their components' names, do not count."""
    saved_effects = {component.replace("/", "_") for component in components}
    return sum(draws[0, 0].size for name, draws in posterior.data_vars.items() if name not in saved_effects)
