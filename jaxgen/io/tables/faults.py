"""What is wrong with a table, line by line, so that one run can report all of it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, listing

_SHOWN = 10  # of one fault's different messages
_COLUMNS = ["file", "line", "column", "value", "problem"]


@dataclass(frozen=True)
class Fault:
    """One kind of problem, at each of the `lines` where it occurs. A line's message gives the cause and the cure."""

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
        messages = [*_messages(by_line), *self.others]
        if len(messages) == 1:
            return messages[0]
        count = len(by_line) + len(self.others)
        return "\n- ".join([f"There are {count:,} problems, which 'check --out DIR' writes as a table.", *messages])

    def table(self) -> pd.DataFrame:
        """A row for each problem of each line."""
        others = pd.DataFrame({"problem": self.others}, columns=_COLUMNS, dtype=object)
        return pd.concat([self._by_line()[_COLUMNS], others], ignore_index=True)

    def _by_line(self) -> pd.DataFrame:
        tables = [pd.DataFrame(columns=[*_COLUMNS, "unit", "fault"], dtype=object)]
        for number, fault in enumerate(self.faults):
            place = {"file": fault.file, "unit": fault.unit, "line": fault.lines, "column": fault.column}
            content = {"value": fault.values, "problem": fault.messages, "fault": number}
            tables.append(pd.DataFrame(place | content, dtype=object))
        return pd.concat(tables, ignore_index=True).drop_duplicates(["file", "line", "problem"])


def _messages(by_line: pd.DataFrame) -> Iterator[str]:
    for _, rows in by_line.groupby("fault"):
        file = rows["file"].iloc[0]
        unit = rows["unit"].iloc[0]
        lines = rows["line"].to_numpy()
        which, problems = pd.factorize(rows["problem"])
        for number, problem in enumerate(problems[:_SHOWN]):
            first, *later = lines[which == number]
            also = f" (Also on {unit} {listing(later, most=_SHOWN + 1)}.)" if later else ""
            yield f"{file}, {unit} {first}: {problem}{also}"
        if len(problems) > _SHOWN:
            yield f"{file}: the like on {unit} {listing(lines[which >= _SHOWN].tolist())}."


def raise_any(faults: Iterable[Fault]) -> None:
    if found := list(faults):
        raise BadData(found)


def as_toml(value: Any) -> str:
    """A value as the model file takes it, for a cure that can be pasted there."""
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    names = [name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else as_toml(name) for name in value]
    pairs = [f"{name} = {as_toml(entry)}" for name, entry in zip(names, value.values(), strict=True)]
    return f"{{ {', '.join(pairs)} }}"
