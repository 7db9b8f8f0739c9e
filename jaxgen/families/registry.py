"""The outcome of each of the families that `spec.trait.FAMILIES` names."""

from jaxgen.families.continuous import Continuous
from jaxgen.families.ordinal import Ordinal
from jaxgen.families.outcome import Outcome
from jaxgen.families.poisson import Poisson

OUTCOMES: dict[str, type[Outcome]] = {
    "gaussian": Continuous,
    "mixture": Continuous,
    "ordinal": Ordinal,
    "poisson": Poisson,
}
