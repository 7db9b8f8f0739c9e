"""A parameter file as its keywords, each with the values that follow it."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxgen.errors import InputError
from jaxgen.spec.modelfile import MAX_FILE_BYTES

_KEYWORD = re.compile(
    r"(COMBINE|DATAFILE|SKIP_HEADER|TRAITS|FIELDS_PASSED(?: TO OUTPUT)?|WEIGHTS?(?:\(S\))?|RESIDUAL_VARIANCE|EFFECTS?"
    r"|NESTED|RANDOM(?:_GROUP|_TYPE|_REGRESSION|_RESIDUAL(?:[ _]VALUES)?)?|OPTIONAL|OPTION|FILE(?:_POS)?|SNP_FILE"
    r"|PED_DEPTH|GEN_INT|REC_SEX|UPG_TYPE|INBREEDING|FIXED_REGRESSION|RR_POSITION|\(CO\)VARIANCES(?:_M?PE)?"
    r"|NUMBER_OF_TRAITS|NUMBER_OF_EFFECTS|OBSERVATIONS?(?:\(S\))?)(?:[\s:]+|$)(.*)",
    re.IGNORECASE,
)
_SEVERAL_SPELLINGS = ("WEIGHT", "OBSERVATION", "FIELDS_PASSED", "RANDOM_RESIDUAL")
_FOLLOWED_BY_TEXT = (
    "DATAFILE",
    "FILE",
    "SNP_FILE",
    "RANDOM",
    "RANDOM_TYPE",
    "OPTIONAL",
    "UPG_TYPE",
    "INBREEDING",
    "RANDOM_REGRESSION",
    "FIXED_REGRESSION",
)
_WHOLE_NUMBER = re.compile(r"[0-9]{1,9}")


class Line(NamedTuple):
    number: int
    words: list[str]


@dataclass
class Block:
    """A keyword, which stands on line `number` of the parameter file, and its lines of values."""

    keyword: str
    file: Path
    number: int
    lines: list[Line] = field(default_factory=list)

    @property
    def where(self) -> str:
        return f"{self.file}, line {self.number}"

    @property
    def words(self) -> list[str]:
        return [word for line in self.lines for word in line.words]

    @property
    def choice(self) -> str:
        """The first value, in lower case."""
        return self.words[0].lower()

    def __str__(self) -> str:
        return f"{' '.join([self.keyword, *self.words]):.200}"

    def problem(self, reason: str) -> InputError:
        return InputError(f"{self.where}: cannot convert '{self}'. {reason}")

    def by_line(self) -> list["Block"]:
        """A block for each line of values, so that a problem can name that line."""
        return [Block(self.keyword, self.file, line.number, [line]) for line in self.lines]

    def whole_numbers(self, words: list[str] | None = None, count: int | None = None) -> list[int]:
        """Of these `words`, or else of all."""
        if words is None:
            words = self.words
        if not all(map(is_whole_number, words)) or count not in (None, len(words)):
            raise self.problem(f"It should have {count or 'only'} whole numbers here.")
        return [int(word) for word in words]

    def whole_number(self) -> int:
        return self.whole_numbers(count=1)[0]

    def numbers(self, words: list[str]) -> np.ndarray:
        values = np.array([_fortran_number(word) for word in words])
        if not np.isfinite(values).all():
            raise self.problem(f"'{words[np.isfinite(values).argmin()]:.80}' is not a number. Correct it.")
        return values

    def matrix(self, size: int) -> np.ndarray:
        values = self.numbers(self.words)
        if len(values) != size**2:
            raise self.problem(f"It should be a full matrix of {size} × {size} numbers.")
        return values.reshape(size, size)

    def path(self) -> Path:
        if len(self.lines) != 1:
            raise self.problem("It should name one file.")
        return self.file.parent / " ".join(self.words)


def is_whole_number(word: str) -> bool:
    return bool(_WHOLE_NUMBER.fullmatch(word))


def _fortran_number(word: str) -> float:
    """Fortran may write an exponent with D. What is no number gives NaN."""
    try:
        return float(word.upper().replace("D", "E"))
    except ValueError:
        return np.nan


def read_blocks(path: Path) -> list[Block]:
    blocks: list[Block] = []
    awaits_text = False  # which may look like a keyword, as 'file' does after INBREEDING
    for number, full_line in enumerate(_text_of(path).split("\n"), 1):
        line = full_line.partition("#")[0].strip()
        keyword = _KEYWORD.fullmatch(line)
        if keyword and (keyword[1].isupper() or not awaits_text):
            blocks.append(Block(_usual_spelling(keyword[1]), path, number))
            values = "" if blocks[-1].keyword == "EFFECTS" else keyword[2]  # renumf90 writes headings there
            awaits_text = blocks[-1].keyword in _FOLLOWED_BY_TEXT and not values
        elif line and not (blocks and _can_follow(blocks[-1], line)):
            after = f", or a value that {blocks[-1].keyword} takes" if blocks else ""
            raise InputError(
                f"{path}, line {number}: '{line:.80}' is not a keyword of BLUPF90 that jaxgen knows{after}. "
                "Correct it, or put # before it."
            )
        else:
            values = line
            awaits_text = awaits_text and full_line.lstrip().startswith("#")
        if values:
            blocks[-1].lines.append(Line(number, values.split()))
    return blocks


def _text_of(path: Path) -> str:
    """Comments come in any encoding, so bytes that are not UTF-8 do not stop the reading."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too long for a parameter file. Is it the data?")
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read the parameter file {path}: {error.strerror}. Check the path.") from None


def _usual_spelling(keyword: str) -> str:
    keyword = keyword.upper()
    return next((usual for usual in _SEVERAL_SPELLINGS if keyword.startswith(usual)), keyword)


def _can_follow(block: Block, line: str) -> bool:
    """Whether a line can be one of the block's values. Text can only be the first."""
    if block.keyword == "OPTION":
        return not block.lines
    starts_with_a_number = line[0] in "0123456789+-."
    return starts_with_a_number or (block.keyword in _FOLLOWED_BY_TEXT and not block.lines)


class Keywords:
    """Some blocks, handed out by keyword. Those never asked for stay in `left`, so that none is dropped in silence."""

    def __init__(self, blocks: list[Block], where: str) -> None:
        self.left = list(blocks)
        self._where = where

    def take_all(self, keyword: str) -> list[Block]:
        found = [block for block in self.left if block.keyword == keyword]
        self.left = [block for block in self.left if block.keyword != keyword]
        return found

    def optional(self, keyword: str) -> Block | None:
        """A keyword without a value counts as absent."""
        found = self.take_all(keyword)
        if len(found) > 1:
            raise found[1].problem(f"{keyword} is already given on line {found[0].number}. Keep one of the two.")
        return found[0] if found and found[0].words else None

    def required(self, keyword: str) -> Block:
        block = self.optional(keyword)
        if block is None:
            raise InputError(f"{self._where}: {keyword} is missing or empty. Add it, with its value on the next line.")
        return block

    def take_sections(self, opening: str) -> list["Keywords"]:
        """Each `opening` keyword, with the blocks that come before the next."""
        starts = [at for at, block in enumerate(self.left) if block.keyword == opening]
        sections = [self.left[start:end] for start, end in pairwise([*starts, len(self.left)])]
        if starts:
            self.left = self.left[: starts[0]]
        return [Keywords(section, section[0].where) for section in sections]
