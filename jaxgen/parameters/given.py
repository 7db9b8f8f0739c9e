"""Parameters by name, in the user's units: the truth of a simulation, or the estimates of an earlier run."""

from collections.abc import Mapping

import numpy as np

from jaxgen.errors import InputError


class GivenValues:
    """Hands out values by name, and notes in `lacking` those that are absent, so that one message can list them all.

    Unless it is `strict`, a parameter that has a default may be absent.
    """

    def __init__(self, values: Mapping[str, float], source: str, strict: bool) -> None:
        self.values = values
        self.source = source
        self.lacking: list[str] = []
        self._strict = strict

    def find(self, *names: str) -> float | None:
        """The value under the first of these names that has one."""
        return next((self.values[name] for name in names if name in self.values), None)

    def __call__(self, *names: str, default: float | None = None, above: float = -np.inf) -> float:
        """A parameter's value, which must be finite and `above` its limit. One that is lacking gets a stand-in."""
        value = self.find(*names)
        if value is not None:
            if not above < value < np.inf:
                raise self.problem(f"{names[0]} = {value:g} is not above {above:g}. Correct it.")
            return value
        if default is None or self._strict:
            self.lacking.append(names[0])
        return max(above, 0) + 0.5 if default is None else default

    def problem(self, reason: str) -> InputError:
        return InputError(f"{self.source}: {reason}")
