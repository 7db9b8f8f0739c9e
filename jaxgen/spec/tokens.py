"""The token stream that the formula and arithmetic parsers share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from jaxgen.errors import InputError

MAX_LENGTH = 10_000
MAX_NESTING = 20

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


class Token(NamedTuple):
    kind: str  # name, number, sign or end
    text: str
    start: int


class Tokens:
    """Names, numbers and signs, read from left to right. `name` is the pattern of a name."""

    def __init__(self, text: str, name: str) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"'{text[:40]}...' has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
        pattern = rf"(?P<name>{name})|(?P<number>{NUMBER})|(?P<sign>\*\*|\S)"
        found = [Token(str(match.lastgroup), match[0], match.start()) for match in re.finditer(pattern, text)]
        self._text, self._depth = text, 0
        self._rest = [Token("end", "", len(text)), *reversed(found)]

    @property
    def next(self) -> Token:
        return self._rest[-1]

    def accept(self, *signs: str) -> str | None:
        """Take the next token if it is one of these signs."""
        return self._rest.pop().text if self.next.kind == "sign" and self.next.text in signs else None

    def expect(self, sign: str) -> None:
        if not self.accept(sign):
            self.expected(f"'{sign}'")

    def take(self, kind: str, wanted: str) -> str:
        if self.next.kind != kind:
            self.expected(wanted)
        return self._rest.pop().text

    def holds(self, sign: str) -> bool:
        """Whether `sign` comes before the bracket that is open now closes, and not inside a deeper one."""
        depth = 0
        for token in reversed(self._rest):
            depth += (token.text == "(") - (token.text == ")")
            if depth < 0 or (depth == 0 and token.text == sign):
                return depth == 0
        return False

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self.fail(f"it is nested more than {MAX_NESTING} deep. Write it with fewer brackets.")
        yield
        self._depth -= 1

    def expected(self, wanted: str) -> NoReturn:
        found = f"'{self.next.text}' at character {self.next.start + 1}" if self.next.text else "the end"
        self.fail(f"expected {wanted}, but found {found}.")

    def fail(self, reason: str) -> NoReturn:
        shown = self._text if len(self._text) <= 200 else self._text[:200] + "..."
        raise InputError(f"cannot read '{shown}': {reason}")
