"""The table of what reading and quality control find in genotypes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

DROPPED = "dropped"
KEPT = "kept"

_COLUMN_TYPES = {"id": str, "marker": str, "finding": str, "value": float, "action": str}


def animal_findings(ids: Any, finding: Any, value: Any, action: str) -> pd.DataFrame:
    """A row for each animal. A finding's text gives its kind, and then any detail after a colon."""
    return _findings(list(ids), [""] * len(ids), finding, value, action)


def marker_findings(names: Any, finding: Any, value: Any, action: str) -> pd.DataFrame:
    return _findings([""] * len(names), list(names), finding, value, action)


def batch_finding(finding: str, value: float, action: str) -> pd.DataFrame:
    return _findings([""], [""], finding, value, action)


def no_findings() -> pd.DataFrame:
    return _findings([], [], "", np.nan, "")


def all_findings(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([no_findings(), *tables], ignore_index=True)


def _findings(ids: list[str], markers: list[str], finding: Any, value: Any, action: str) -> pd.DataFrame:
    columns = {"id": ids, "marker": markers, "finding": finding, "value": value, "action": action}
    return pd.DataFrame(columns).astype(_COLUMN_TYPES)


def shares(counts: np.ndarray, totals: Any) -> np.ndarray:
    """Each count over its total, or 0 where that is 0."""
    return counts / np.maximum(totals, 1)
