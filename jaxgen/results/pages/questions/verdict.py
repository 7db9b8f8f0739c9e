"""Can these results be used? The verdict weighs every finding of a run."""

from collections.abc import Iterator

from jaxgen.errors import counted
from jaxgen.results.pages.parts.blocks import Finding, Gravity, Verdict
from jaxgen.results.pages.parts.wording import capitalised, in_series, number
from jaxgen.results.pages.questions import genome, outliers
from jaxgen.results.pages.questions.diagnostics import failed_checks
from jaxgen.results.pages.questions.reported_run import ReportedRun

_TITLES = ("These results can be used", "Use these results with care", "Do not rely on these results")
_VAGUE_HERITABILITY = 0.5  # the width of its interval
_MANY_DROPPED = 0.1  # as a share of the records that were used
_SOURCES_OF_VARIANCES = {
    "known": "The variances were held fixed at the model file's values, so the results are only as good as those.",
    "earlier": "The variances were held fixed at an earlier run's estimates.",
    "reml": "The variances were estimated by REML.",
    "laplace": "The variances were estimated by Laplace's method.",
    "em": "The variances were estimated by EM.",
    "mcem": "The variances were estimated by Monte Carlo EM.",
}


def verdict(run: ReportedRun) -> Verdict:
    findings = [*(_of_chains(run) if run.is_fit else _of_equations(run)), *_of_dropped_records(run)]
    doubts = [
        *_warnings(run),
        *failed_checks(run),
        *_vague_heritabilities(run),
        *outliers.doubts(run),
        *genome.doubts(run),
    ]
    return Verdict([*findings, *(Finding(Gravity.care, doubt) for doubt in doubts)], _TITLES)


def _of_chains(run: ReportedRun) -> Iterator[Finding]:
    record = run.record
    chains = f"{counted(record['chains'], 'chain')} of {counted(record['cycles'], 'cycle')}"
    if record["converged"] and not record.get("unfinished"):
        yield Finding(Gravity.good, f"The sampling converged, after {chains}.")
        return
    if record.get("unfinished"):
        yield Finding(Gravity.bad, f"The run is unfinished: it stopped after {chains}.")
    elif modes := record.get("modes"):
        yield Finding(Gravity.bad, modes["finding"])
    else:
        yield Finding(Gravity.bad, f"The sampling had not converged after {chains}, so another run could differ.")
    yield from _advice(run, Gravity.bad)


def _advice(run: ReportedRun, gravity: Gravity) -> Iterator[Finding]:
    """Without the words that the title has already said."""
    for advice in run.result.advice():
        yield Finding(gravity, capitalised(advice.removeprefix(_TITLES[Gravity.bad]).lstrip(";. ")))


def _of_equations(run: ReportedRun) -> Iterator[Finding]:
    record = run.record
    gravity = Gravity.care if record["converged"] else Gravity.bad
    if record["converged"]:
        has_variances = record["method"] != "known" or record["model"]["covariance"] or record["model"]["known"]
        source = _SOURCES_OF_VARIANCES[record["method"]] if has_variances else ""
        yield Finding(Gravity.good, f"The equations were solved. {source}".strip())
    else:
        yield Finding(Gravity.bad, "The search for the solutions did not converge.")
    if modes := record.get("modes"):
        yield Finding(gravity, modes["finding"])
    yield from _advice(run, gravity)
    if "in_place_of" in record:
        text = "EM was asked for, but would have biased the variances, so Laplace's method stands in for it."
        yield Finding(Gravity.care, f"{text} That is approximate too: check the variances with 'jaxgen fit'.")
    if record["standard_errors"] == "none" and run.breeding_values:
        yield Finding(Gravity.care, "No standard errors were asked for, so the breeding values have no accuracies.")


def _warnings(run: ReportedRun) -> Iterator[str]:
    """The run's own, with words for the parameter that one starts with."""
    for warning in run.record["warnings"]:
        name = next((name for name in run.estimates if warning.startswith(f"{name} is ")), None)
        yield warning if name is None else run.words.parameter(name) + warning.removeprefix(name)


def _vague_heritabilities(run: ReportedRun) -> Iterator[str]:
    for trait in run.traits:
        estimate = run.estimates.get(f"h2[{trait}]")
        if estimate and estimate.high - estimate.low > _VAGUE_HERITABILITY:
            ends = f"{number(estimate.low, 1)} to {number(estimate.high, 2)}"
            yield f"The records say little about the heritability of {trait}, which could be anything from {ends}."


def _of_dropped_records(run: ReportedRun) -> Iterator[Finding]:
    """Each of the run's notes on records that it left out starts with their number."""
    notes = [note for note in run.record["dropped"] if note.split()[1:3] == ["records", "of"]]
    if notes:
        dropped = sum(int(note.split()[0].replace(",", "")) for note in notes)
        gravity = Gravity.care if dropped > _MANY_DROPPED * len(run.tables["records"]) else Gravity.good
        yield Finding(gravity, f"Some records were left out: {in_series(notes, 3)}.")
