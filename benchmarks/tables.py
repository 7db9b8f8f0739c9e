"""Markdown tables, printed a row at a time."""

from collections.abc import Iterable

Row = dict[str, str]


def show(rows: Iterable[Row]) -> None:
    for at, row in enumerate(rows):
        for line in ([*row], ["---"] * len(row), [*row.values()])[2 if at else 0 :]:
            print(f"| {' | '.join(line)} |", flush=True)
    print()
