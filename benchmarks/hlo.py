"""Reading XLA's optimised program: what one cycle launches, and how many bytes its kernels touch."""

import math
import re
from typing import NamedTuple

_FREE = {"after-all", "bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple"}
_COMPUTATION = re.compile(r"^(ENTRY )?%(?P<name>\S+) \(.*?\{\n(?P<body>.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(
    r"%(?P<name>\S+) = (?P<type>.*?) (?P<operation>[a-z][\w-]*)\((?P<operands>[^)]*)\)(?P<attributes>.*)"
)
_ARRAY = re.compile(r"[a-z]+(\d*)\[([\d,]*)\]")
_NAME = re.compile(r"%([\w.-]+)")


class Cost(NamedTuple):
    kernels: int
    bytes: int


class Program:
    def __init__(self, text: str) -> None:
        self._computations = {
            match["name"]: list(_INSTRUCTION.finditer(match["body"])) for match in _COMPUTATION.finditer(text)
        }

    def cycle(self) -> Cost:
        """The cost of one turn of the loop whose body, but not the loop itself, is in the scope "cycle"."""
        loops = (line for lines in self._computations.values() for line in lines if line["operation"] == "while")
        bodies = (_body(loop) for loop in loops if "/cycle/" not in loop["attributes"])
        return self.cost(max(bodies, key=self._lines_in_cycle))

    def _lines_in_cycle(self, computation: str) -> int:
        return sum("/cycle/" in line["attributes"] for line in self._computations[computation])

    def cost(self, computation: str) -> Cost:
        """A loop of unknown length counts once, a branch at its most expensive, and a gathered array as a whole."""
        lines = self._computations[computation]
        sizes = {line["name"]: _bytes(line["type"]) for line in lines}
        kernels = touched = 0
        for line in lines:
            turns = 1
            if line["operation"] in _FREE:
                continue
            if line["operation"] == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', line["attributes"])
                turns = int(known[1]) if known else 1
                cost = self.cost(_body(line))
            elif line["operation"] in ("call", "conditional"):
                callees = [name for name in _NAME.findall(line["attributes"]) if name in self._computations]
                cost = max(map(self.cost, callees))
            else:
                cost = Cost(1, sum(sizes[name] for name in [line["name"], *_NAME.findall(line["operands"])]))
            kernels += turns * cost.kernels
            touched += turns * cost.bytes
        return Cost(kernels, touched)


def _body(loop: re.Match) -> str:
    return re.search(r"body=%([\w.-]+)", loop["attributes"])[1]


def _bytes(type_: str) -> int:
    arrays = _ARRAY.findall(type_)
    return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape))) for bits, shape in arrays)
