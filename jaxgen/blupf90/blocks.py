"""A parameter file as its keywords, each with the words that follow it."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jaxgen.errors import InputError
from jaxgen.spec.modelfile import read_file

_KEYWORD = re.compile(
    r"(COMBINE|DATAFILE|SKIP_HEADER|TRAITS|FIELDS_PASSED(?: TO OUTPUT)?|WEIGHTS?(?:\(S\))?|RESIDUAL_VARIANCE|EFFECTS?"
    r"|NESTED|RANDOM(?:_GROUP|_TYPE|_REGRESSION|_RESIDUAL(?:[ _]VALUES)?)?|OPTIONAL|OPTION|FILE(?:_POS)?|SNP_FILE"
    r"|PED_DEPTH|GEN_INT|REC_SEX|UPG_TYPE|INBREEDING|RR_POSITION|\(CO\)VARIANCES(?:_M?PE)?|NUMBER_OF_TRAITS"
    r"|NUMBER_OF_EFFECTS|OBSERVATIONS?(?:\(S\))?)(?:[\s:]+|$)(.*)",
    re.IGNORECASE,
)
_SPELLINGS = ("WEIGHT", "OBSERVATION", "FIELDS_PASSED", "RANDOM_RESIDUAL")


@dataclass
class Block:
    keyword: str
    where: str
    lines: list[list[str]] = field(default_factory=list)

    @property
    def words(self) -> list[str]:
        return [word for line in self.lines for word in line]

    def __str__(self) -> str:
        return f"{' '.join([self.keyword, *self.words]):.200}"

    def problem(self, cure: str) -> InputError:
        return InputError(f"{self.where}: cannot convert '{self}'. {cure}")

    def whole(self, words: list[str] | None = None, count: int | None = None) -> list[int]:
        words = self.words if words is None else words
        if not all(word.isascii() and word.isdecimal() and len(word) < 10 for word in words) or count not in (
            None,
            len(words),
        ):
            raise self.problem(f"It should have {count or 'only'} whole numbers here.")
        return list(map(int, words))

    def matrix(self, size: int) -> np.ndarray:
        try:
            values = np.array([float(word.upper().replace("D", "E")) for word in self.words]).reshape(size, size)
        except ValueError:
            values = np.array(np.nan)
        if not np.isfinite(values).all():
            raise self.problem(f"It should be a full matrix of {size} × {size} numbers.")
        return values

    def path(self, folder: Path) -> Path:
        if len(self.lines) != 1:
            raise self.problem("It should name one file.")
        return folder / " ".join(self.words)


def read_blocks(path: Path) -> list[Block]:
    blocks: list[Block] = []
    for number, line in enumerate(read_file(path, "parameter file").text.splitlines(), 1):
        line = line.partition("#")[0].strip()
        awaits_name = (
            bool(blocks) and blocks[-1].keyword.endswith("FILE") and not blocks[-1].lines and not line.isupper()
        )
        if (found := _KEYWORD.fullmatch(line)) and not awaits_name:
            keyword = next((own for own in _SPELLINGS if found[1].upper().startswith(own)), found[1].upper())
            blocks.append(Block(keyword, f"{path}, line {number}"))
            line = "" if keyword == "EFFECTS" else found[2]
        if line and (not blocks or (blocks[-1].keyword == "OPTION" and blocks[-1].lines)):
            raise InputError(
                f"{path}, line {number}: '{line:.80}' is not a keyword of BLUPF90. Correct it, or put # before it."
            )
        if line:
            blocks[-1].lines.append(line.split())
    return blocks


class Keywords:
    """Some blocks, handed out by keyword. Those never asked for are left over, so that none is dropped silently."""

    def __init__(self, blocks: list[Block], where: str) -> None:
        self.left, self._where = list(blocks), where

    def get(self, keyword: str) -> Block | None:
        block = next((own for own in self.left if own.keyword == keyword), None)
        self.left = [own for own in self.left if own is not block]
        return block if block and block.words else None

    def __getitem__(self, keyword: str) -> Block:
        if (block := self.get(keyword)) is None:
            raise InputError(f"{self._where}: {keyword} is missing or empty. Add it, with its value on the next line.")
        return block

    def all(self, keyword: str) -> list[Block]:
        found = [own for own in self.left if own.keyword == keyword]
        self.left = [own for own in self.left if own.keyword != keyword]
        return found

    def split(self, opening: str) -> list["Keywords"]:
        """Takes out each `opening` with the blocks after it."""
        starts = [at for at, own in enumerate(self.left) if own.keyword == opening]
        groups = [self.left[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False)]
        self.left = self.left[: starts[0]] if starts else self.left
        return [Keywords(own, own[0].where) for own in groups]
