"""The keys of a model, as the text of a model file."""

import json
import textwrap
from typing import Any

from jaxgen.errors import printable

ModelKeys = dict[str, Any]
"""The keys of a model file, or of one table within it, with their values."""

_COMMENT_WIDTH = 110


def model_text(keys: ModelKeys, comments: list[str]) -> str:
    """TOML as a person would lay it out: the comments, and then a line for each key."""
    lines = []
    for comment in comments:
        lines += [f"# {line}" for line in textwrap.wrap(printable(comment), _COMMENT_WIDTH)]
    top_level = {key: value for key, value in keys.items() if key not in ("trait", "covariance")}
    lines += _assignments(top_level)
    for trait in keys["trait"]:
        lines += ["", "[[trait]]", *_assignments(trait)]
    for name, matrix in keys["covariance"].items():
        lines += ["", f"[covariance.{_toml_value(name)}]", *_assignments(matrix)]
    return "\n".join(lines) + "\n"


def _assignments(keys: ModelKeys) -> list[str]:
    return [f"{_toml_key(key)} = {_toml_value(value)}" for key, value in keys.items()]


def _toml_key(key: str) -> str:
    needs_no_quotes = key.isascii() and key.isidentifier()
    return key if needs_no_quotes else _toml_value(key)


def _toml_value(value: Any) -> str:
    """A dictionary becomes an inline table. Strings, numbers and lists are written in TOML as they are in JSON."""
    if isinstance(value, dict):
        return "{ " + ", ".join(_assignments(value)) + " }"
    return json.dumps(value, ensure_ascii=False)
