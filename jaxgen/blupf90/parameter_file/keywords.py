"""Looking up the blocks of a parameter file by keyword."""

from itertools import pairwise

from jaxgen.blupf90.parameter_file.blocks import KeywordBlock
from jaxgen.errors import InputError


class Keywords:
    """The blocks of a parameter file, or of one section of it. Each can be taken once.

    Those that are never taken stay in `unused`, so that none is dropped in silence.
    """

    def __init__(self, blocks: list[KeywordBlock], location: str) -> None:
        self.unused = list(blocks)
        self._location = location

    def take_all(self, keyword: str) -> list[KeywordBlock]:
        """Take a keyword that may stand any number of times."""
        matching = [block for block in self.unused if block.keyword == keyword]
        self.unused = [block for block in self.unused if block.keyword != keyword]
        return matching

    def optional(self, keyword: str) -> KeywordBlock | None:
        """Take a keyword that may stand once. Without a value, it counts as absent."""
        matching = self.take_all(keyword)
        if not matching:
            return None
        block, *repeats = matching
        if repeats:
            raise repeats[0].error(f"{keyword} is already given on line {block.line_number}. Keep one of the two.")
        return block if block.words else None

    def required(self, keyword: str) -> KeywordBlock:
        """Take a keyword that must stand once, with a value."""
        block = self.optional(keyword)
        if block is None:
            raise InputError(
                f"{self._location}: {keyword} is missing or empty. Add it, with its value on the next line."
            )
        return block

    def take_sections(self, opening: str) -> list["Keywords"]:
        """Take each `opening` keyword, together with the blocks between it and the next."""
        starts = [index for index, block in enumerate(self.unused) if block.keyword == opening]
        sections = [self.unused[start:end] for start, end in pairwise([*starts, len(self.unused)])]
        if starts:
            self.unused = self.unused[: starts[0]]
        return [Keywords(section, section[0].location) for section in sections]
