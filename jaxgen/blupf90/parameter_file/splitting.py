"""Splitting the text of a parameter file into its keywords, each with the values that follow it."""

import re
from pathlib import Path

from jaxgen.blupf90.parameter_file.blocks import KeywordBlock, ValueLine
from jaxgen.errors import InputError
from jaxgen.spec.modelfile import MAX_FILE_BYTES

_KEYWORD_LINE = re.compile(
    r"(?P<keyword>"
    r"COMBINE|DATAFILE|SKIP_HEADER|TRAITS|FIELDS_PASSED(?: TO OUTPUT)?|WEIGHTS?(?:\(S\))?|RESIDUAL_VARIANCE|EFFECTS?"
    r"|NESTED|RANDOM(?:_GROUP|_TYPE|_REGRESSION|_RESIDUAL(?:[ _]VALUES)?)?|OPTIONAL|OPTION|FILE(?:_POS)?|SNP_FILE"
    r"|PED_DEPTH|GEN_INT|REC_SEX|UPG_TYPE|INBREEDING|FIXED_REGRESSION|RR_POSITION|\(CO\)VARIANCES(?:_M?PE)?"
    r"|NUMBER_OF_TRAITS|NUMBER_OF_EFFECTS|OBSERVATIONS?(?:\(S\))?"
    r")(?:[\s:]+|$)(?P<values>.*)",
    re.IGNORECASE,
)
_WITH_SEVERAL_SPELLINGS = ("WEIGHT", "OBSERVATION", "FIELDS_PASSED", "RANDOM_RESIDUAL")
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


def read_blocks(path: Path) -> list[KeywordBlock]:
    """The keywords of a parameter file, in order.

    A keyword may be in lower case, except where text is awaited: there 'file', as after INBREEDING, is a value.
    """
    blocks: list[KeywordBlock] = []
    awaits_text = False
    for line_number, full_line in enumerate(_read_text(path).split("\n"), 1):
        if full_line.lstrip().startswith("#"):
            continue
        line = full_line.partition("#")[0].strip()
        match = _KEYWORD_LINE.fullmatch(line)
        if match and (match["keyword"].isupper() or not awaits_text):
            block = _new_block(match, path, line_number)
            blocks.append(block)
            awaits_text = block.keyword in _FOLLOWED_BY_TEXT and not block.lines
            continue

        awaits_text = False
        if not line:
            continue
        if not blocks or not _can_be_values(line, blocks[-1]):
            or_a_value = f", or a value that {blocks[-1].keyword} takes" if blocks else ""
            raise InputError(
                f"{path}, line {line_number}: '{line:.80}' is not a keyword of BLUPF90 that jaxgen knows{or_a_value}. "
                "Correct it, or put # before it."
            )
        blocks[-1].lines.append(ValueLine(line_number, line.split()))
    return blocks


def _read_text(path: Path) -> str:
    """Comments come in any encoding, so bytes that are not UTF-8 do not stop the reading."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too long for a parameter file. Is it the data?")
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read the parameter file {path}: {error.strerror}. Check the path.") from None


def _new_block(match: re.Match[str], path: Path, line_number: int) -> KeywordBlock:
    """The block that a keyword opens, with any values that stand on the same line."""
    block = KeywordBlock(_usual_spelling(match["keyword"]), path, line_number)
    has_headings = block.keyword == "EFFECTS"  # renumf90 writes them beside this keyword
    if match["values"] and not has_headings:
        block.lines.append(ValueLine(line_number, match["values"].split()))
    return block


def _usual_spelling(keyword: str) -> str:
    keyword = keyword.upper()
    for usual in _WITH_SEVERAL_SPELLINGS:
        if keyword.startswith(usual):
            return usual
    return keyword


def _can_be_values(line: str, block: KeywordBlock) -> bool:
    """Whether a line can continue the block. Numbers may fill many lines, but text only the first."""
    is_first_line = not block.lines
    if block.keyword == "OPTION":
        return is_first_line
    starts_with_a_number = line[0] in "0123456789+-."
    return starts_with_a_number or (block.keyword in _FOLLOWED_BY_TEXT and is_first_line)
