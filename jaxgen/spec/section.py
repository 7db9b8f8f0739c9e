"""The base of every section of a model: its keys are checked once, however it was written."""

from contextvars import ContextVar
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from jaxgen.errors import InputError, suggest

_nested = ContextVar("nested", default=False)


class KeyProblem(InputError):
    """A bad key or value. `path` leads to it through the model's sections."""

    def __init__(self, path: tuple[str | int, ...], reason: str) -> None:
        where = ".".join(step for step in path if isinstance(step, str))
        super().__init__(f"{where}: {reason}" if where else reason)
        self.path = path


class _UnknownKey(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        super().__init__(f"there is no such key. {suggest(key, known)}")
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)

    def __init__(self, /, **keys: Any) -> None:
        outermost, token = not _nested.get(), _nested.set(True)
        try:
            super().__init__(**keys)
        except ValidationError as error:
            if outermost:
                raise _first_problem(error) from None
            raise  # pydantic prefixes the path
        finally:
            _nested.reset(token)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, keys: Any) -> Any:
        for key in keys if isinstance(keys, dict) else ():
            if key not in cls.model_fields:
                raise _UnknownKey(str(key), list(cls.model_fields))
        return keys


def _first_problem(error: ValidationError) -> KeyProblem:
    problem = error.errors()[0]
    # pydantic puts the names of a union's types into the path.
    path = tuple(step for step in problem["loc"] if "[" not in str(step) and step not in ("float", "int", "str"))
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, _UnknownKey):
        return KeyProblem((*path, cause.key), str(cause))
    if cause is not None:
        return KeyProblem(path, str(cause))
    if problem["type"] == "missing":
        return KeyProblem(path, "this key is missing. Add it.")
    wanted = "it should be a table of keys" if problem["type"] == "model_type" else problem["msg"]
    return KeyProblem(path, f"{problem['input']!r:.80} will not do: {wanted.replace('Input', 'it', 1)}.")
