"""Bayesian genetic evaluation in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxgen import theory
    from jaxgen.commands.fit import check, fit
    from jaxgen.commands.posterior import Posterior
    from jaxgen.commands.predict import predict
    from jaxgen.commands.report import report
    from jaxgen.commands.simulate import simulate
    from jaxgen.commands.solve import solve
    from jaxgen.commands.sweep import sweep
    from jaxgen.commands.validate import validate
    from jaxgen.errors import ConvergenceWarning, InputError, SamplingError, Stopped
    from jaxgen.results.comparison import Comparison, compare
    from jaxgen.results.fit import Fit
    from jaxgen.results.loading import load
    from jaxgen.results.prediction import Prediction
    from jaxgen.results.solution import Solution
    from jaxgen.results.validation import Validation
    from jaxgen.spec.mcmc import Mcmc
    from jaxgen.spec.model import Model
    from jaxgen.spec.priors import Covariance
    from jaxgen.spec.trait import Trait

__version__ = "0.2.0"

__all__ = [
    "Comparison",
    "ConvergenceWarning",
    "Covariance",
    "Fit",
    "InputError",
    "Mcmc",
    "Model",
    "Posterior",
    "Prediction",
    "SamplingError",
    "Solution",
    "Stopped",
    "Trait",
    "Validation",
    "check",
    "compare",
    "fit",
    "load",
    "predict",
    "report",
    "simulate",
    "solve",
    "sweep",
    "theory",
    "validate",
]

# The modules that hold the public names. A name is sought in each in turn, so the quickest to import come first.
_MODULES = (
    "errors",
    "spec.model",
    "results.loading",
    "results.comparison",
    "commands.predict",
    "commands.fit",
    "commands.solve",
    "commands.report",
    "commands.validate",
    "commands.posterior",
    "commands.simulate",
    "commands.sweep",
)


def __getattr__(name: str) -> Any:
    """Names are imported on first use, so that `jaxgen --help` does not wait for JAX."""
    if name == "theory":
        return import_module("jaxgen.theory")
    if name not in __all__:
        raise AttributeError(f"module 'jaxgen' has no attribute '{name}'")
    return next(getattr(module, name) for path in _MODULES if hasattr(module := import_module(f"jaxgen.{path}"), name))


def __dir__() -> list[str]:
    return __all__
