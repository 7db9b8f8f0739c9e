"""The arithmetic of `[derived]`: parsed into a postfix program, never executed as code."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgen.errors import suggest
from jaxgen.spec.tokens import Tokens

_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_FUNCTIONS = {"sqrt": np.sqrt, "log": np.log, "exp": np.exp, "abs": np.abs}


@dataclass(frozen=True)
class Expression:
    """Numbers, parameter names and operations in postfix order."""

    steps: tuple[float | str | np.ufunc, ...]

    @property
    def names(self) -> list[str]:
        return [step for step in self.steps if isinstance(step, str)]

    def evaluate(self, parameters: Mapping[str, np.ndarray]) -> Any:
        stack: list[Any] = []
        with np.errstate(all="ignore"):
            for step in self.steps:
                if isinstance(step, np.ufunc):
                    stack[-step.nin :] = [step(*stack[-step.nin :])]
                else:
                    stack.append(parameters[step] if isinstance(step, str) else step)
        return stack[0]


def parse_expression(text: str) -> Expression:
    parser = _Parser(text)
    parser.sum()
    parser.tokens.take("end", "one of + - * / ^")
    return Expression(tuple(parser.steps))


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = Tokens(text, name=r"[^\W\d]\w*(?:\[[^\[\]]*\])?")
        self.steps: list[float | str | np.ufunc] = []

    def sum(self) -> None:
        self._product()
        while sign := self.tokens.accept("+", "-"):
            self._product()
            self.steps.append(_OPERATORS[sign])

    def _product(self) -> None:
        self._power()
        while sign := self.tokens.accept("*", "/"):
            self._power()
            self.steps.append(_OPERATORS[sign])

    def _power(self) -> None:
        with self.tokens.nested():
            if self.tokens.accept("-"):
                self._power()
                self.steps.append(np.negative)
                return
            self._atom()
            if self.tokens.accept("^", "**"):
                self._power()
                self.steps.append(np.power)

    def _atom(self) -> None:
        if self.tokens.next.kind == "number":
            self.steps.append(float(self.tokens.take("number", "a number")))
        elif self.tokens.accept("("):
            self.sum()
            self.tokens.expect(")")
        else:
            self._name(self.tokens.take("name", "a parameter or a number"))

    def _name(self, name: str) -> None:
        if not self.tokens.accept("("):
            self.steps.append(",".join(part.strip() for part in name.split(",")))
            return
        if name not in _FUNCTIONS:
            self.tokens.fail(f"there is no function '{name}'. {suggest(name, _FUNCTIONS)}")
        self.sum()
        self.tokens.expect(")")
        self.steps.append(_FUNCTIONS[name])
