"""Finding a model's columns among a table's headings."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from jaxgen.errors import InputError, listing

Wanted = Mapping[str, Sequence[str]]
"""For each column, the headings that it may have, best first."""

_SPACING = re.compile(r"[\s_.-]")


def _labelled(*names: str) -> tuple[str, ...]:
    """The names, and then the likes of 'sire id' and 'id sire'."""
    words = ("id", "no", "nr", "number", "tag")
    return (
        *names,
        *(f"{name} {word}" for name in names for word in words if name != word),
        *(f"id {name}" for name in names if name != "id"),
    )


ANIMAL_HEADINGS: Wanted = {
    "id": _labelled("id", "animal", "individual"),
    "sire": _labelled("sire", "father"),
    "dam": _labelled("dam", "mother"),
    "mgs": _labelled("mgs", "maternal grandsire"),
}


def fold(heading: str) -> str:
    return unicodedata.normalize("NFC", heading).strip().lstrip("#").strip().casefold()


def squeeze(heading: str) -> str:
    """Birth Weight, birth_weight and R's birth.weight are one heading."""
    return _SPACING.sub("", fold(heading))


class ColumnFinder:
    """Matches wanted columns to headings, in any letter case and spacing. `given` stands in for a header."""

    def __init__(self, wanted: Wanted, optional: Sequence[str], given: list[str] | None) -> None:
        self.wanted = wanted
        self.optional = optional
        self.given = given
        self._squeezed = [set(map(squeeze, headings)) for headings in wanted.values()]

    def fit(self, fields: list[str]) -> int:
        """How well a line would serve as the table's first."""
        if self.given:
            return len(self.given) <= len(fields) and not any(fields[len(self.given) :])
        return self.count_among(fields)

    def count_among(self, fields: list[str]) -> int:
        """How many of the wanted columns these fields name."""
        squeezed = set(map(squeeze, fields))
        return sum(not squeezed.isdisjoint(headings) for headings in self._squeezed)

    def places(self, header: list[str], where: str) -> dict[str, int]:
        places = {}
        for name, headings in self.wanted.items():
            found = _matching(header, headings)
            if len(found) > 1:
                raise InputError(f"{where}: {len(found)} columns are called '{header[found[0]]}'. Rename all but one.")
            if found:
                places[name] = found[0]
        if absent := [f"'{self.wanted[name][0]}'" for name in self.wanted if name not in (*places, *self.optional)]:
            raise InputError(
                f"{where}: there is no column {' or '.join(absent)} among {listing(header, most=30)}. Correct the "
                "name, or use 'columns' to map it to a heading or to name the columns of a file without a header."
            )
        return places


def _matching(header: list[str], headings: Sequence[str]) -> list[int]:
    """The places of the closest match."""
    for spelling, candidates in (str.strip, headings[:1]), (fold, headings), (squeeze, headings):
        fields = list(map(spelling, header))
        for heading in map(spelling, candidates):
            if heading in fields:
                return [at for at, field in enumerate(fields) if field == heading]
    return []


def has_row_names(header: list[str], rows: list[list[str]], are_quoted: bool, separator: str) -> bool:
    """Whether each of a file's first rows begins with a name that has no heading, as R's write.table leaves it.

    A decimal comma between commas also makes a field too many, so there the names must be in quotes.
    """
    if not rows or any(len(row) != len(header) + 1 for row in rows) or not any(row[-1].strip() for row in rows):
        return False
    names = [row[0] for row in rows]
    are_numbered = all(name.isdecimal() for name in names) and separator != ","
    return len(set(names)) == len(names) and (are_quoted or are_numbered)


def is_like_a_header(first: list[str], rows: list[list[str]]) -> bool:
    """Whether a row has a word of its own above each column of numbers or of IDs with digits."""
    rows = [row for row in rows if len(row) == len(first) and row != first]
    below = {field.strip() for row in rows for field in row}
    words = [field.strip() for field in first]
    verdicts = []
    for word, *fields in zip(words, *rows, strict=True):
        filled = [field for field in fields if field.strip() not in ("", "NA", ".")]
        if filled and all(re.search(r"\d", field) for field in filled):
            are_numbers = not any(re.search(r"[^\W\d_]", field) for field in filled)
            is_word = re.match(r"[^\W\d]", word) and (are_numbers or not re.search(r"\d", word))
            verdicts.append(bool(is_word) and word != "NA" and word not in below and words.count(word) == 1)
    return bool(verdicts) and all(verdicts)
