"""Finding a model's columns among a table's headings."""

from collections.abc import Mapping, Sequence

from jaxgen.errors import InputError, listing

Wanted = Mapping[str, Sequence[str]]
"""For each column, the headings that it may have, best first."""


def fold(heading: str) -> str:
    return heading.strip().lstrip("#").strip().casefold()


class ColumnFinder:
    """Matches wanted columns to headings, in any letter case. `given` stands in for a header."""

    def __init__(self, wanted: Wanted, optional: Sequence[str], given: list[str] | None) -> None:
        self.wanted, self.optional, self.given = wanted, optional, given

    def fit(self, fields: list[str]) -> int:
        """How well a line would serve as the table's first."""
        if self.given:
            return len(self.given) <= len(fields) and not any(fields[len(self.given) :])
        folded = set(map(fold, fields))
        return sum(any(fold(heading) in folded for heading in headings) for headings in self.wanted.values())

    def places(self, header: list[str], where: str) -> dict[str, int]:
        places = {}
        for name, headings in self.wanted.items():
            candidates = [[at for at, field in enumerate(header) if field.strip() == h] for h in headings[:1]]
            candidates += [[at for at, field in enumerate(header) if fold(field) == fold(h)] for h in headings]
            found = next(filter(None, candidates), [])
            if len(found) > 1:
                raise InputError(f"{where}: {len(found)} columns are called '{header[found[0]]}'. Rename all but one.")
            if found:
                places[name] = found[0]
            elif name not in self.optional:
                raise InputError(
                    f"{where}: there is no column '{headings[0]}' among {listing(header, most=30)}. Correct the name, "
                    "or use 'columns' to map it to a heading or to name the columns of a file without a header."
                )
        return places
