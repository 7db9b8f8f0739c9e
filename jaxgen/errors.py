"""The errors that users see, and helpers for wording them."""

import difflib
import re
from collections.abc import Iterable, Sequence


class InputError(Exception):
    """A model, table or option that cannot be used. The message says where, what and how to put it right."""


class SamplingError(Exception):
    """A chain reached a value that is not finite."""


class Stopped(Exception):
    """A run was interrupted or ran out of time, and can be resumed."""


class ConvergenceWarning(UserWarning):
    """A fit ended before its chains met the stop rule."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `name`, or else lists them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(name[:200].casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    return f"Choose from: {listing(list(by_folded.values()), most=20)}." if by_folded else "There are none here."


def printable(text: str) -> str:
    """With control characters spelt out, so that a label from a file cannot command the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def listing(items: Sequence[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
