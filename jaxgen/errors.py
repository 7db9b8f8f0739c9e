"""The errors that users see, and helpers for wording them."""

import difflib
import re
from collections.abc import Iterable, Sequence

_MOST_CHARACTERS_COMPARED = 200
_MOST_CHOICES_LISTED = 20
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but the tab and the new line


class InputError(Exception):
    """A model, table or option that cannot be used. The message says where, what and how to put it right."""


class SamplingError(Exception):
    """A chain reached a value that is not finite."""


class Stopped(Exception):
    """A run was interrupted or ran out of time, and can be resumed."""


class ConvergenceWarning(UserWarning):
    """A fit ended before its chains met the stop rule."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `name`, or lists the choices if none is near."""
    by_lower_case = {choice.casefold(): choice for choice in choices}
    if not by_lower_case:
        return "There are none here."
    nearest = difflib.get_close_matches(name[:_MOST_CHARACTERS_COMPARED].casefold(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Choose from: {listing(list(by_lower_case.values()), most=_MOST_CHOICES_LISTED)}."


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that a label from a file cannot command the terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0]).strip("'"), text)


def listing(items: Sequence[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: float, noun: str) -> str:
    """Like '1 record' or '2,400 records'."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"
