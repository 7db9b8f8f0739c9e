"""Does the model fit, and how was the run made? What a statistician wants is folded away here."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxgen.errors import counted
from jaxgen.results.pages.parts.blocks import (
    Answer,
    Block,
    Cell,
    Code,
    Figures,
    Folded,
    Note,
    PageSection,
    PageTable,
    estimate_cells,
)
from jaxgen.results.pages.parts.charts import Charts, Panel
from jaxgen.results.pages.parts.marks import ORANGE, Bars, DashedLine, Mark, ThinLine, series_colour
from jaxgen.results.pages.parts.thinning import evenly, histogram
from jaxgen.results.pages.parts.wording import in_series, number, p_value, with_decimals
from jaxgen.results.pages.questions.reported_run import ReportedRun

_MOST_CHAINS = 4
_MOST_DRAWS = 300  # on a trace
_MISFIT = 0.01  # the chance in the two tails of a predictive check, beyond which it fails
_SIGNIFICANT = 0.05

# Matches the parameters that follow from others, whose plots say as much, and the fixed effects, which may be many.
_SELDOM_PLOTTED = r"h2|co?v\[|\w+_variance|cor_direct|(var|cor)\[.*\.direct|coef\[|response"
_LONG_TAILED = ("nu[", "alpha[")
_CHAINS_LEGEND = (
    "The estimates come from several chains of random draws. The effective sample size (ESS) is the number of "
    "independent draws that they are worth, and should be {ess:,.0f} or more. R-hat compares the chains, and should be "
    "1.01 or less. The mean and SD are those of the draws."
)


def failed_checks(run: ReportedRun) -> Iterator[str]:
    checks = run.table("checks")
    for name, observed, replicated, share in checks.reindex(
        columns=["check", "observed", "replicated", "p_value"]
    ).values:
        if _has_failed(share):
            figures = f"is {number(observed, 2)}, where the model would give {number(replicated, 2)}"
            yield f"The model does not fit. {run.words.parameter(name)} {figures}."


def _has_failed(share: float) -> bool:
    return min(share, 1 - share) < _MISFIT / 2


def model_fit(run: ReportedRun) -> PageSection:
    """A fit's predictive checks."""
    checks = run.table("checks")
    if not len(checks):
        return PageSection("Fit", "", [])
    rows: list[list[Cell]] = [
        [
            run.words.parameter(name),
            *(Figures(number(figure, 2)) for figure in (observed, replicated, share)),
            "misfit" if _has_failed(share) else "fits",
        ]
        for name, observed, replicated, share in checks[["check", "observed", "replicated", "p_value"]].values
    ]
    blocks = [
        Answer(list(failed_checks(run)) or ["The records look like those that the model would give, in every check."]),
        PageTable(["Check", "Real records", "Simulated records", "p-value", "Finding"], rows, file="checks.csv"),
        Note("Each check compares the real records with ones that the model simulates. A p-value near 0 or 1 fails."),
        Folded("The checks' draws", [Charts(check_panels(run))]),
    ]
    return PageSection("Fit", "Does the model fit the records?", blocks)


def significance(run: ReportedRun) -> PageSection:
    """A solved run's Wald tests of its fixed terms, and likelihood-ratio tests of its variances."""
    fixed = run.table("wald").reindex(columns=["trait", "term", "p_value", "statistic", "note"]).values
    of_terms = [_Test(f"Effect of {term} on {trait}", *figures) for trait, term, *figures in fixed]
    random = run.table("tests").reindex(columns=["parameter", "p_value", "statistic"]).values
    of_variances = [_Test(run.words.parameter(name), *figures) for name, *figures in random]
    blocks: list[Block] = []
    if of_terms or of_variances:
        blocks = [
            Answer(_tests_in_words([*of_terms, *of_variances])),
            _tests_table(of_terms, "Fixed terms, by Wald's test", "wald.csv"),
            _tests_table(of_variances, "Variances, by likelihood ratios", "tests.csv"),
            Note("A p-value is the chance of so large an estimate if the term were 0. Below 0.05 is beyond chance."),
        ]
    return PageSection("Tests", "Which terms matter?", blocks)


class _Test(NamedTuple):
    subject: str
    probability: float
    statistic: float
    note: str = ""


def _tests_in_words(tests: list[_Test]) -> Iterator[str]:
    clear = [f"the {test.subject[0].lower()}{test.subject[1:]}" for test in tests if test.probability < _SIGNIFICANT]
    yield f"Of {counted(len(tests), 'test')}, {len(clear) or 'none'} found more than chance would give."
    if clear:
        yield f"The records show {in_series(clear, 4)}."


def _tests_table(tests: list[_Test], caption: str, file: str) -> PageTable:
    rows: list[list[Cell]] = []
    for test in tests:
        finding = "yes" if test.probability < _SIGNIFICANT else "no"
        if np.isnan(test.probability):
            finding = "not tested"
        figures = map(Figures, [p_value(test.probability), number(test.statistic)])
        rows.append([test.subject, ": ".join(filter(None, [finding, test.note])), *figures])
    return PageTable(["Term", "Beyond chance?", "p-value", "χ²"], rows, caption, file)


def making_of_run(run: ReportedRun) -> PageSection:
    blocks: list[Block] = [Folded("The data, pedigree and model, as they were read", [_inputs_table(run)])]
    convergence: list[Block] = [Note(run.result.verdict())]
    if run.is_fit:
        convergence.append(Note(_CHAINS_LEGEND.format(**run.record["model"]["mcmc"])))
    blocks.append(Folded("Convergence, and every parameter", [*convergence, _summary_table(run)]))
    traces = Charts(trace_panels(run))
    if traces.panels:
        blocks.append(Folded("Traces", [Note("Chains that have converged overlap, and show no drift."), traces]))
        note = Note("Priors are dashed. Where a prior and its posterior look alike, the records say little.")
        blocks.append(Folded("Posteriors", [note, Charts(posterior_panels(run))]))
    return PageSection("Diagnostics", "How was this run made?", blocks)


def _summary_table(run: ReportedRun) -> PageTable:
    summary = run.tables["summary"]
    further = (
        {"Mean": "mean", "SD": "sd", "ESS": "ess_bulk", "R-hat": "rhat"} if run.is_fit else {"Standard error": "se"}
    )

    def rows() -> Iterator[list[Cell]]:
        for name, *figures in summary[["parameter", *further.values()]].values:
            estimate = run.estimates[name]
            texts = [
                with_decimals(each, 3) if key == "R-hat" else number(each)
                for key, each in zip(further, figures, strict=True)
            ]
            if estimate.is_fixed:
                texts = [""] * len(texts)
            elif run.is_fit and name.startswith((*_LONG_TAILED, "cv[")):
                texts[:2] = "", ""  # their posteriors have no mean
            yield [Code(name), *estimate_cells(estimate), *map(Figures, texts)]

    return PageTable(["Parameter", "Estimate", "95% interval", *further], rows(), file="summary.csv")


def _inputs_table(run: ReportedRun) -> PageTable:
    record = run.record
    rows = [("Formula", keys["formula"]) for keys in run.traits.values()]
    for title, lines in record["description"].items():
        rows += [(title, line) for line in lines]
    seconds = sum(record["seconds"].values())
    versions = ", ".join(f"{package} {version}" for package, version in record["versions"].items())
    rows.append(("Run", f"{seconds:,.0f} s on {record['device_kind']}, seed {record['seed']}; {versions}"))
    return PageTable(["Part", "As it was read"], rows, file="run.json")


def _parameters_to_plot(run: ReportedRun, names: Sequence[str]) -> list[str]:
    """The parameters that are named, or none if the run has no draws.

    The default is the first two heritabilities, the parameter that mixes slowest, and then the summary's order.
    """
    if names or not run.is_fit:
        return list(names) if run.is_fit else []
    varying = run.result.summary().dropna(subset="rhat")
    heritabilities = varying.index[varying.index.str.match("h2")]
    slowest = varying["ess_bulk"].nsmallest(1).index
    others = varying.index[~varying.index.str.match(_SELDOM_PLOTTED)]
    return list(dict.fromkeys([*heritabilities[:2], *slowest, *others]))


def trace_panels(run: ReportedRun, *names: str) -> Iterator[Panel]:
    """The first few chains' draws of each parameter, against the cycle. Each keeps its highest and its lowest draw."""
    for parameter in _parameters_to_plot(run, names):
        marks = []
        for chain, draws in enumerate(run.result.draws(parameter)[:_MOST_CHAINS]):
            shown = np.union1d(evenly(len(draws), _MOST_DRAWS), [draws.argmin(), draws.argmax()])
            marks.append(ThinLine((shown + 1) * run.record["thin"], draws[shown], colour=series_colour(chain)))
        yield Panel(parameter, marks, "cycle after warm-up")


def posterior_panels(run: ReportedRun, *names: str) -> Iterator[Panel]:
    """Each parameter's posterior density, with its prior dashed."""
    for parameter in _parameters_to_plot(run, names):
        draws = run.result.draws(parameter).ravel().astype(float)
        finite = draws[np.isfinite(draws)]
        quantiles = 0.001, 0.97 if parameter.startswith(_LONG_TAILED) else 0.999
        edges, counts = histogram(draws, np.quantile(finite, quantiles) if len(finite) else None)
        densities = counts / (len(draws) * np.diff(edges))
        margin = (edges[-1] - edges[0]) / 4
        yield Panel(
            parameter,
            [Bars(edges, densities), *_prior(run, parameter)],
            x_limits=(edges[0] - margin, edges[-1] + margin),
            y_limits=(0, 1.1 * densities.max() or 1),
            has_y_ticks=False,
        )


def _prior(run: ReportedRun, parameter: str) -> Iterator[Mark]:
    """A parameter's prior density from its quantiles, if it has them and they all differ."""
    priors = run.result.priors
    if parameter not in priors["parameter"]:
        return
    quantiles = priors["quantiles"].sel(parameter=parameter).values
    widths = np.diff(quantiles)
    if (widths > 0).all():
        yield DashedLine((quantiles[1:] + quantiles[:-1]) / 2, np.diff(priors["share"]) / widths, colour=ORANGE)


def check_panels(run: ReportedRun) -> Iterator[Panel]:
    """For each posterior predictive check, a histogram of the real records' statistic less the replicated ones'."""
    for name in run.table("checks").get("check", ()):
        draws = run.result.discrepancies.sel(check=name)
        bars = Bars(*histogram((draws["observed"] - draws["replicated"]).values.ravel()))
        yield Panel(run.words.parameter(name), [bars], "real less simulated", "draws", x_reference=0)
