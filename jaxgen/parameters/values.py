"""The values of a family's or a relationship's parameters, as a chain holds them."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax

from jaxgen.linalg.arrays import Data


@jax.tree_util.register_pytree_with_keys_class
class ParameterValues(Mapping[str, Data]):
    """One vector for each set of parameters, read as `values.thresholds` or as `values[key]`.

    The vectors keep the order in which their sets were declared, which is their order in a trace. Several draws may be
    stacked along leading axes.
    """

    def __init__(self, **vectors: Data) -> None:
        self.__dict__.update(vectors)

    def __getitem__(self, key: str) -> Data:
        return self.__dict__[key]

    def __getattr__(self, key: str) -> Data:
        raise AttributeError(f"there is no set of parameters '{key}', only {list(self)}")

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dict__)

    def __len__(self) -> int:
        return len(self.__dict__)

    def __repr__(self) -> str:
        return f"ParameterValues({self.__dict__})"

    def replace(self, **vectors: Data) -> Self:
        return type(self)(**self.__dict__ | vectors)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Data]], tuple[str, ...]]:
        return [(jax.tree_util.GetAttrKey(key), vector) for key, vector in self.items()], tuple(self)

    @classmethod
    def tree_unflatten(cls, keys: tuple[str, ...], vectors: list[Data]) -> Self:
        return cls(**dict(zip(keys, vectors, strict=True)))
