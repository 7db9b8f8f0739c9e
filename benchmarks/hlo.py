"""Reading XLA's optimised program: what one cycle launches, and how many bytes its kernels touch."""

import math
import re
from typing import NamedTuple

_FREE = {"after-all", "bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple"}
_COMPUTATION = re.compile(r"^(ENTRY )?%(?P<name>\S+) \(.*?\{\n(?P<body>.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(
    r"%(?P<name>\S+) = (?P<type>.*?) (?P<operation>[a-z][\w-]*)\((?P<operands>[^)]*)\)(?P<rest>.*)"
)
_ARRAY = re.compile(r"[a-z]+(\d*)\[([\d,]*)\]")
_NAME = re.compile(r"%([\w.-]+)")


class Cost(NamedTuple):
    kernels: int
    bytes: int


class Program:
    def __init__(self, text: str) -> None:
        self._computations = {
            found["name"]: list(_INSTRUCTION.finditer(found["body"])) for found in _COMPUTATION.finditer(text)
        }

    def cycle(self) -> Cost:
        """Of one turn of the loop whose body, but not the loop itself, is in the scope "cycle"."""
        loops = (line for lines in self._computations.values() for line in lines if line["operation"] == "while")
        bodies = (_body(loop) for loop in loops if "/cycle/" not in loop["rest"])
        return self.cost(max(bodies, key=self._lines_in_cycle))

    def _lines_in_cycle(self, computation: str) -> int:
        return sum("/cycle/" in line["rest"] for line in self._computations[computation])

    def cost(self, computation: str) -> Cost:
        """A loop of unknown length counts once, and a branch at its dearest. Even a gathered array counts whole."""
        lines = self._computations[computation]
        sizes = {line["name"]: _bytes(line["type"]) for line in lines}
        kernels = touched = 0
        for line in lines:
            turns = 1
            if line["operation"] in _FREE:
                continue
            if line["operation"] == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', line["rest"])
                turns, each = int(known[1]) if known else 1, self.cost(_body(line))
            elif line["operation"] in ("call", "conditional"):
                each = max(self.cost(name) for name in _NAME.findall(line["rest"]) if name in self._computations)
            else:
                each = Cost(1, sum(sizes[name] for name in [line["name"], *_NAME.findall(line["operands"])]))
            kernels += turns * each.kernels
            touched += turns * each.bytes
        return Cost(kernels, touched)


def _body(loop: re.Match) -> str:
    return re.search(r"body=%([\w.-]+)", loop["rest"])[1]


def _bytes(type_: str) -> int:
    arrays = _ARRAY.findall(type_)
    return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape))) for bits, shape in arrays)
