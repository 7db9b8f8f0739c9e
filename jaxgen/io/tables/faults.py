"""What is wrong with a table, line by line, so that one run can report all of it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, listing

_MOST_SHOWN = 10  # of one fault's different messages
_COLUMNS = ["file", "line", "column", "value", "problem"]
_BARE_TOML_KEY = re.compile(r"[A-Za-z0-9_-]+")


@dataclass(frozen=True)
class Fault:
    """One kind of problem, at each of the `lines` where it occurs. A line's message gives the cause and the cure.

    `unit` is what messages call a line: "line" in a text file, and "row" elsewhere.
    """

    file: str
    unit: str
    lines: np.ndarray
    column: str
    values: np.ndarray
    messages: np.ndarray


FaultHandler = Callable[[Iterable[Fault]], None]
"""What a reader does with the faults that it finds. If this returns, the reader goes on as well as it can."""


class BadData(InputError):
    """Faults of tables, and `others`, which are messages that belong to no line. What was found twice is told once."""

    def __init__(self, faults: Sequence[Fault], others: Sequence[str] = ()) -> None:
        super().__init__(faults, others)
        self.faults = faults
        self.others = list(dict.fromkeys(others))

    def __str__(self) -> str:
        by_line = self._by_line()
        messages: list[str] = []
        for _, lines_of_fault in by_line.groupby("fault"):
            messages += _messages_of_one_fault(lines_of_fault)
        messages += self.others
        if len(messages) == 1:
            return messages[0]
        count = len(by_line) + len(self.others)
        return "\n- ".join([f"There are {count:,} problems, which 'check --out DIR' writes as a table.", *messages])

    def table(self) -> pd.DataFrame:
        """A table with a row for each problem of each line."""
        others = pd.DataFrame({"problem": self.others}, columns=_COLUMNS, dtype=object)
        return pd.concat([self._by_line()[_COLUMNS], others], ignore_index=True)

    def _by_line(self) -> pd.DataFrame:
        tables = [pd.DataFrame(columns=[*_COLUMNS, "unit", "fault"], dtype=object)]
        for fault_index, fault in enumerate(self.faults):
            columns = {
                "file": fault.file,
                "unit": fault.unit,
                "line": fault.lines,
                "column": fault.column,
                "value": fault.values,
                "problem": fault.messages,
                "fault": fault_index,
            }
            tables.append(pd.DataFrame(columns, dtype=object))
        return pd.concat(tables, ignore_index=True).drop_duplicates(["file", "line", "problem"])


def _messages_of_one_fault(by_line: pd.DataFrame) -> Iterator[str]:
    """Each of the fault's first few messages with its lines, and then just the lines of the remainder."""
    file = by_line["file"].iloc[0]
    unit = by_line["unit"].iloc[0]
    lines = by_line["line"].to_numpy()
    problem_of_line, problems = pd.factorize(by_line["problem"])
    for problem_index, problem in enumerate(problems[:_MOST_SHOWN]):
        first_line, *later_lines = lines[problem_of_line == problem_index]
        message = f"{file}, {unit} {first_line}: {problem}"
        if later_lines:
            message += f" (Also on {unit} {listing(later_lines, most=_MOST_SHOWN + 1)}.)"
        yield message
    if len(problems) > _MOST_SHOWN:
        remaining_lines = lines[problem_of_line >= _MOST_SHOWN].tolist()
        yield f"{file}: the like on {unit} {listing(remaining_lines)}."


def raise_any(faults: Iterable[Fault]) -> None:
    """Raise one error for all these faults, if there are any."""
    faults = list(faults)
    if faults:
        raise BadData(faults)


def as_toml(value: Any) -> str:
    """A value as the model file takes it, for a cure that can be pasted there."""
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    pairs = [f"{_as_toml_key(key)} = {as_toml(entry)}" for key, entry in value.items()]
    return f"{{ {', '.join(pairs)} }}"


def _as_toml_key(key: str) -> str:
    return key if _BARE_TOML_KEY.fullmatch(key) else as_toml(key)
