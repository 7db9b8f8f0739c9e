"""The token stream that the formula and arithmetic parsers share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from jaxgen.errors import InputError

MAX_LENGTH = 10_000
MAX_NESTING = 20
_MAX_QUOTED = 200  # characters of the text that an error repeats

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
        tokens = [Token(str(match.lastgroup), match[0], match.start()) for match in re.finditer(pattern, text)]
        self._text = text
        self._depth = 0
        self._unread = [Token("end", "", len(text)), *reversed(tokens)]  # a stack, with the next token last

    @property
    def next(self) -> Token:
        return self._unread[-1]

    def accept(self, *signs: str) -> str | None:
        """Take the next token and return its text if it is one of these signs."""
        if self.next.kind == "sign" and self.next.text in signs:
            return self._unread.pop().text
        return None

    def expect(self, sign: str) -> None:
        """Take the next token, which must be this sign."""
        if not self.accept(sign):
            self.expected(f"'{sign}'")

    def take(self, kind: str, wanted: str) -> str:
        """Take the next token, which must be of this kind, and return its text. An error describes it as `wanted`."""
        if self.next.kind != kind:
            self.expected(wanted)
        return self._unread.pop().text

    def holds(self, sign: str) -> bool:
        """Whether `sign` comes before the bracket that is open now closes, and not inside a deeper one."""
        depth = 0
        for token in reversed(self._unread):
            if token.text == "(":
                depth += 1
            elif token.text == ")":
                depth -= 1
            if depth < 0:
                return False
            if depth == 0 and token.text == sign:
                return True
        return False

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Count one level of a parser's recursion, and refuse text that goes too deep."""
        self._depth += 1
        if self._depth > MAX_NESTING:
            self.fail(f"it is nested more than {MAX_NESTING} deep. Write it with fewer brackets.")
        yield
        self._depth -= 1

    def expected(self, wanted: str) -> NoReturn:
        """Refuse the text because its next token is not what was `wanted`."""
        actual = f"'{self.next.text}' at character {self.next.start + 1}" if self.next.text else "the end"
        self.fail(f"expected {wanted}, but found {actual}.")

    def fail(self, reason: str) -> NoReturn:
        quoted = self._text if len(self._text) <= _MAX_QUOTED else self._text[:_MAX_QUOTED] + "..."
        raise InputError(f"cannot read '{quoted}': {reason}")
