"""The outcome of each of the families that `spec.trait.FAMILIES` names."""

from jaxgen.families.interface import Outcome
from jaxgen.families.outcomes.gaussian import Gaussian
from jaxgen.families.outcomes.ordinal import Ordinal
from jaxgen.families.outcomes.poisson import Poisson

OUTCOMES: dict[str, type[Outcome]] = {
    "gaussian": Gaussian,
    "mixture": Gaussian,
    "ordinal": Ordinal,
    "poisson": Poisson,
}
