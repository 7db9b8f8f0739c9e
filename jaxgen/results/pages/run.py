"""The report of a fit or of a solved run."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from jaxgen.results.pages.page import PageSection, render

_GENETIC = r"(h2|repeatability|cor_direct_maternal|genetic_variance)|.*\.(animal|maternal|sire|mgs|direct)\b"
_MOST_ANIMALS, _AT_EACH_END, _OUTLIERS = 3000, 200, 25
_NOTES = {
    "traces": "Chains that have converged overlap, and show no drift.",
    "posteriors": "Posteriors, with their priors dashed. Where the two look alike, the records say little.",
    "trend": "The mean breeding value of the animals of each year or generation.",
    "outliers": "The records that the model expects least. A small weight means that a record counts for little.",
    "herd_variances": "How each level multiplies the residual variance.",
    "categories": "For a record with average fixed effects.",
    "membership": "Records near 0 or 1 are classified with confidence.",
    "checks": "A p-value near 0 or 1, with a distribution far from the line, means that the model misfits.",
}
_TITLES = {"trend": "Genetic trend", "categories": "Category probabilities", "membership": "Mixture membership"}
_TITLES |= {"checks": "Predictive checks"}


def headline(run: Any) -> Iterator[PageSection]:
    title = "These results can be used" if run.converged else "Do not rely on these results"
    yield PageSection(
        title, [run.verdict(), *run.advice(), *run.run["warnings"]], mood="good" if run.converged else "bad"
    )
    table, note = run.intervals()
    is_genetic = table["parameter"].str.match(_GENETIC)
    ratios_first = table[is_genetic].sort_values(
        "parameter", key=lambda name: ~name.str.match("h2|repeat"), kind="stable"
    )
    for title, own in ("Genetic parameters", ratios_first), ("Other parameters", table[~is_genetic]):
        if len(own):
            yield PageSection(title if is_genetic.any() else "Parameters", [note] * bool(note), table=own)
            note = ""


def report(run: Any) -> str:
    from jaxgen.results.pages.plots import PLOTS  # here, since Matplotlib takes half a second

    tables, sections = {"outliers": _outliers(run), "checks": run.tables.get("checks")}, list(headline(run))
    for name, draw in PLOTS.items():
        if (figure := draw(run)) is not None:
            title = _TITLES.get(name, name.replace("_", " ").capitalize())
            sections.append(PageSection(title, [_NOTES[name]], figure, tables.get(name)))
        if name == "trend":
            sections += _top_animals(run)
    traits = run.tables["records"]["trait"].unique()
    return render(f"jaxgen: {', '.join(traits)}", [*sections, *_inputs(run.run)])


def _top_animals(run: Any) -> Iterator[PageSection]:
    values, animals = run.tables["breeding_values"], run.tables["animals"]
    if not len(values):
        return
    count = min(_AT_EACH_END, max(_MOST_ANIMALS * len(animals) // (2 * len(values)), 1))
    groups = (own for _, own in values["mean"].groupby(values["component"], sort=False))
    rows = pd.unique(
        pd.concat(part for own in groups for part in (own.nlargest(count), own.nsmallest(count)[::-1])).index
    )
    facts = animals.iloc[rows % len(animals)][["progeny", "inbreeding"]].set_axis(rows)
    text = f"The {count} highest and lowest of each component. Click a heading to sort. breeding_values.csv has all."
    yield PageSection("Top animals", [text], table=values.loc[rows].drop(columns="mcse").join(facts))


def _outliers(run: Any) -> pd.DataFrame:
    records = run.tables["records"]
    surprise = -records["log_cpo"] if "log_cpo" in records else records["residual"].abs()
    each = max(_OUTLIERS // records["trait"].nunique(), 3)
    rows = surprise.groupby(records["trait"], sort=False).nlargest(each).index.get_level_values(-1)
    return records.loc[rows].filter(["row", "trait", "observed", "fitted", "residual", "outlier_weight", "log_cpo"])


def _inputs(record: dict[str, Any]) -> Iterator[PageSection]:
    lines = [("Formula", trait["formula"]) for trait in record["model"]["trait"]]
    lines += [(title, line) for title, own in record["description"].items() for line in own]
    versions = ", ".join(f"{name} {own}" for name, own in record["versions"].items())
    lines.append(
        (
            "Run",
            f"{sum(record['seconds'].values()):,.0f} s on {record['device_kind']}, seed {record['seed']}; {versions}",
        )
    )
    yield PageSection("Data, pedigree and model", table=pd.DataFrame(lines, columns=["part", "as it was read"]))
