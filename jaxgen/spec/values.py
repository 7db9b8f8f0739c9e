"""Kinds of value that several sections of a model take."""

import os
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_serializer, field_validator, model_validator

from jaxgen.errors import InputError, suggest
from jaxgen.spec.section import Section

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_LAYOUT_KEYS = {"path", "columns", "missing", "encoding", "skip", "sheet"}


def listed(value: Any) -> Any:
    """A single name or number as a list of one, and an array as a list."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return [value] if isinstance(value, str | int | float) else value


def _as_matrix(value: Any) -> Any:
    """A single number as a 1 × 1 matrix, and an array as a list of rows."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return [[value]] if isinstance(value, int | float) else value


Names = Annotated[list[str], BeforeValidator(listed)]
MatrixValue = Annotated[list[list[float]], BeforeValidator(_as_matrix)]


def checked_by_parsing(text: str, parse: Callable[[str], object]) -> str:
    """The text, if `parse` can read it. If not, a ValueError, to which pydantic adds the key's path."""
    try:
        parse(text)
    except InputError as error:
        raise ValueError(str(error)) from None
    return text


class Source(Section):
    """A table: a file's path or a data frame, with what is needed to read it.

    `missing` lists the values that stand for no value, and `keep` those that are real however odd they look, for all
    columns or by column. `allow` turns off some of the table's `CHECKS`.
    """

    path: Any
    columns: list[str] | dict[str, str] | None = None
    missing: Names | dict[str, Names] = Field(default_factory=list)
    keep: Names | dict[str, Names] = Field(default_factory=list)
    allow: Names = Field(default_factory=list)
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    skip: int = Field(default=0, ge=0)
    sheet: str | None = None

    CHECKS: ClassVar[tuple[str, ...]] = ("outliers", "repeated_rows")

    @field_validator("allow")
    @classmethod
    def _known_checks(cls, allowed: list[str]) -> list[str]:
        for name in allowed:
            if name not in cls.CHECKS:
                raise ValueError(f"this table has no check '{name}'. {suggest(name, cls.CHECKS)}")
        return allowed

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(f"there is no encoding '{encoding:.80}'. Give one like \"cp1250\".") from None
        return encoding

    @model_validator(mode="after")
    def _keys_are_honoured(self) -> Self:
        # A data frame takes the same keys as a Parquet file.
        name = self.path.lower() if isinstance(self.path, str) else PARQUET[0]
        if self.sheet is not None and not name.endswith(WORKBOOKS):
            raise ValueError("only a spreadsheet has a 'sheet'. Remove it.")
        if self.encoding and name.endswith((*PARQUET, *WORKBOOKS)):
            raise ValueError("only a text file has an 'encoding'. Remove it.")
        if self.skip and name.endswith(PARQUET):
            raise ValueError("only text and spreadsheets have lines to 'skip'. Remove it.")
        return self

    def moved_to(self, path: Any) -> Self:
        """The source of a tidy copy of the table, which needs none of the keys that describe a file's layout."""
        return type(self)(path=path, **self.model_dump(exclude_defaults=True, exclude=_LAYOUT_KEYS))

    @field_validator("path")
    @classmethod
    def _file_or_frame(cls, path: Any) -> Any:
        if isinstance(path, str | os.PathLike):
            return os.fspath(path)
        if isinstance(path, dict) or hasattr(path, "__arrow_c_stream__"):
            return path
        raise ValueError(f"{path!r:.80} is neither a file's path nor a data frame.")

    @field_serializer("path")
    def _describe(self, path: Any) -> str:
        return path if isinstance(path, str) else "<data frame>"


class PedigreeSource(Source):
    """The table of a pedigree. With `unlisted = "founders"`, the animals that records name need no row in it."""

    unlisted: Literal["founders"] | None = None

    CHECKS = ("both_sexes", "birth_order")


class MatrixSource(Source):
    """The table of a relationship matrix or its inverse. Its values are not screened."""

    CHECKS = ()

    @field_validator("keep")
    @classmethod
    def _nothing_to_keep(cls, keep: Any) -> Any:
        if keep:
            raise ValueError("all the values of a matrix are kept. Remove it.")
        return keep


def _source(value: Any) -> Any:
    """A bare path or data frame stands for `{ path = ... }`."""
    if value is None or isinstance(value, Source) or _is_section(value):
        return value
    return {"path": value}


def _is_section(value: Any) -> bool:
    """Whether a value holds the keys of a `Source`. Any other dict is a data frame, given as its columns."""
    if not isinstance(value, dict):
        return False
    return not value or "path" in value or any(isinstance(entry, str) for entry in value.values())


TableValue = Annotated[Source, BeforeValidator(_source)]
PedigreeTable = Annotated[PedigreeSource | None, BeforeValidator(_source)]
MatrixTable = Annotated[MatrixSource | None, BeforeValidator(_source)]
