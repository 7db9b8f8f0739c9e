"""The base of every section of a model: its keys are checked once, however it was written."""

from contextvars import ContextVar
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from jaxgen.errors import InputError, suggest

_is_inside_section = ContextVar("is_inside_section", default=False)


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
    """A frozen table of keys. The outermost section turns pydantic's errors into one `KeyProblem` with a full path."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)

    def __init__(self, /, **keys: Any) -> None:
        is_outermost = not _is_inside_section.get()
        reset_token = _is_inside_section.set(True)
        try:
            super().__init__(**keys)
        except ValidationError as error:
            if is_outermost:
                raise _first_problem(error) from None
            raise  # pydantic prefixes the path
        finally:
            _is_inside_section.reset(reset_token)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        for key in keys:
            if key not in cls.model_fields:
                raise _UnknownKey(str(key), list(cls.model_fields))
        return keys


def _first_problem(error: ValidationError) -> KeyProblem:
    """The first of pydantic's complaints, in the words of a model file."""
    problem = error.errors()[0]
    path = tuple(step for step in problem["loc"] if not _is_type_name(step))
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, _UnknownKey):
        return KeyProblem((*path, cause.key), str(cause))
    if cause is not None:
        return KeyProblem(path, str(cause))
    if problem["type"] == "missing":
        return KeyProblem(path, "this key is missing. Add it.")
    wanted = "it should be a table of keys" if problem["type"] == "model_type" else problem["msg"]
    return KeyProblem(path, f"{problem['input']!r:.80} will not do: {wanted.replace('Input', 'it', 1)}.")


def _is_type_name(step: str | int) -> bool:
    """Whether a step of an error's path is the name of one of a union's types, which pydantic puts among the keys."""
    return "[" in str(step) or step in ("float", "int", "str")
