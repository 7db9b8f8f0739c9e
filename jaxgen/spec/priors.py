"""The sections of a model that give the priors of covariance matrices and of single parameters."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from jaxgen.spec.section import Section
from jaxgen.spec.values import MatrixSource, MatrixTable, MatrixValue, listed


class InverseWishartSpec(Section):
    """Density ∝ |G|^−(df+p+1)/2 exp(−tr(scale G⁻¹)/2). A single number stands for that multiple of the identity."""

    scale: MatrixValue
    df: PositiveFloat


class HalfTSpec(Section):
    """Half-t standard deviations, with one scale for all components or one for each."""

    scale: Annotated[list[PositiveFloat], BeforeValidator(listed)]
    df: PositiveFloat = 2


class PriorSpec(Section):
    """The prior of a covariance matrix: exactly one of these three."""

    inverse_wishart: InverseWishartSpec | None = None
    half_t: HalfTSpec | None = None
    flat: bool = False

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        is_stated = [self.inverse_wishart is not None, self.half_t is not None, self.flat]
        if sum(is_stated) != 1:
            raise ValueError('give one of inverse_wishart = { scale, df }, half_t = { scale, df } or "flat".')
        return self


class Covariance(Section):
    """One covariance matrix: its `known` value, or the `prior` and the `structure` under which it is estimated.

    `order` names the rows of any matrix written here, and `zero` lists the pairs of components whose covariance is 0.
    The term's levels may be related by a matrix of `relationships`, or by its `inverse`.
    """

    known: MatrixValue | None = None
    prior: PriorSpec | None = None
    order: list[str] | None = None
    structure: Literal["unstructured", "diagonal"] = "unstructured"
    zero: list[tuple[str, str]] = Field(default_factory=list)
    inverse: MatrixTable = None
    relationships: MatrixTable = None

    @property
    def matrix_key(self) -> str:
        """The key under which the levels' relationships are given, if they are."""
        return "inverse" if self.relationships is None else "relationships"

    @property
    def matrix(self) -> MatrixSource | None:
        """The table of the levels' relationships or of their inverse, whichever is given."""
        return self.relationships or self.inverse

    @field_validator("prior", mode="before")
    @classmethod
    def _named_prior(cls, prior: Any) -> Any:
        """A bare name such as "flat" stands for `{ flat = true }`."""
        return {prior: True} if isinstance(prior, str) else prior

    @field_validator("zero", mode="before")
    @classmethod
    def _one_pair(cls, zero: Any) -> Any:
        """A single pair needs no list around it."""
        is_one_pair = isinstance(zero, list | tuple) and len(zero) > 0 and isinstance(zero[0], str)
        return [zero] if is_one_pair else zero

    @model_validator(mode="after")
    def _known_or_estimated(self) -> Self:
        if self.inverse and self.relationships:
            raise ValueError("'relationships' and 'inverse' say the same. Remove one.")
        if self.known is not None and self.prior is not None:
            raise ValueError("a known covariance has no prior. Remove 'known' or 'prior'.")
        if self.known is not None and (self.zero or self.structure == "diagonal"):
            raise ValueError("a known covariance holds its own zeros. Remove 'structure' and 'zero'.")
        return self


class NormalSpec(Section):
    mean: float
    sd: PositiveFloat


class GammaSpec(Section):
    shape: PositiveFloat
    rate: PositiveFloat


class InverseGammaSpec(Section):
    shape: PositiveFloat
    scale: PositiveFloat


class UniformSpec(Section):
    lower: float
    upper: float

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.lower >= self.upper:
            raise ValueError(f"lower = {self.lower:g} is not below upper = {self.upper:g}. Swap or widen them.")
        return self


class BetaSpec(Section):
    a: PositiveFloat
    b: PositiveFloat


class HalfTOfRootSpec(Section):
    """A half-t prior on the square root of a variance."""

    scale: PositiveFloat
    df: PositiveFloat = 2


class ParameterPriorSpec(Section):
    """The prior of one parameter. `lognormal` describes its logarithm, and `half_t` the root of a variance."""

    normal: NormalSpec | None = None
    lognormal: NormalSpec | None = None
    gamma: GammaSpec | None = None
    inverse_gamma: InverseGammaSpec | None = None
    uniform: UniformSpec | None = None
    beta: BetaSpec | None = None
    half_t: HalfTOfRootSpec | None = None

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            distributions = ", ".join(type(self).model_fields)
            raise ValueError(f"give one of {distributions}, as in {{ gamma = {{ shape, rate }} }}.")
        return self

    @property
    def chosen(self) -> tuple[str, dict[str, float]]:
        """The distribution's name and its two parameters by name."""
        return next(iter(self.model_dump(exclude_none=True).items()))
