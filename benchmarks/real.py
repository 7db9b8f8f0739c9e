"""The real data sets. A smaller one is a share of the families, and a larger one is unrelated copies."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tomli_w


class Real(NamedTuple):
    """`labels` are the columns that name animals and groups. A share keeps whole groups of the first."""

    traits: list[dict[str, str]]
    labels: list[str]


SETS = {
    "milk": Real([{"formula": "milk ~ factor(lact) + log(dim) + (1 | herd) + (1 | id) + animal(id)"}], ["id", "herd"]),
    "bluetit": Real(
        [{"formula": f"{trait} ~ sex + animal(id) + (1 | fosternest)"} for trait in ("tarsus", "back")],
        ["dam", "id", "fosternest"],
    ),
    "mastitis": Real([{"formula": "mastitis ~ sire(sire) + (1 | herd)", "family": "ordinal"}], ["id", "sire", "herd"]),
    "foulley_calving": Real(
        [{"formula": "score ~ sex * age", "variance": "sex + age", "family": "ordinal", "count": "count"}], []
    ),
}


def _copies(table: pd.DataFrame, labels: list[str], count: int) -> pd.DataFrame:
    return pd.concat(table.assign(**{name: f"c{k}-" + table[name] for name in labels}) for k in range(count))


def write(data: Path, name: str, folder: Path, scale: float) -> None:
    traits, labels = SETS[name]
    copies = max(round(scale), 1)
    model = {"data": "data.csv"}
    records = pd.read_csv(data / name / "data.csv", dtype=dict.fromkeys(labels, str))
    if "dim" in records:
        records["logdim"] = np.log(records["dim"])
    if not labels:
        records["count"] = np.ceil(scale * records["count"]).astype(int)
    else:
        kept = records[labels[0]].drop_duplicates().sample(frac=min(scale, 1), random_state=1)
        records = _copies(records[records[labels[0]].isin(kept)], labels, copies)
        model["pedigree"] = "pedigree.csv"
        pedigree = pd.read_csv(data / name / "pedigree.csv", dtype=str)
        _copies(pedigree, list(pedigree), copies).to_csv(folder / "pedigree.csv", index=False)
    records.to_csv(folder / "data.csv", index=False)
    (folder / "model.toml").write_text(tomli_w.dumps(model | {"trait": traits}))
