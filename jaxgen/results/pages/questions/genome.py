"""Where in the genome are the genes, and were the genotypes sound?"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from jaxgen.errors import counted
from jaxgen.io.genotypes.findings import DROPPED
from jaxgen.results.pages.parts.blocks import Answer, Block, Figures, Folded, Note, PageSection, PageTable
from jaxgen.results.pages.parts.charts import Charts, Panel
from jaxgen.results.pages.parts.listing import (
    FIRST_ROWS,
    MOST_VIEWS,
    ListedColumn,
    ListedNumbers,
    ListedText,
    Listing,
    View,
    decimals_of,
    most_rows,
    percentages,
)
from jaxgen.results.pages.parts.marks import BLUE, GREY, ORANGE, Dots, LargeDots, Mark
from jaxgen.results.pages.parts.thinning import highest, visible_points
from jaxgen.results.pages.parts.wording import in_series, percent
from jaxgen.results.pages.questions.reported_run import ReportedRun, groups_of

_MOST_COMPONENTS = 4  # that are plotted
_HIGHEST_POINTS = 100  # of a panel, which are never thinned
_GRID = 160, 30  # the columns and rows of cells, each of which shows one of its points
_COLUMNS = 32  # a marker has about eight, but these listings get only a part of a page
_STANDS_OUT = 4  # times the average window's share
_SHRINKAGE = ' The normal prior shrinks large effects, so a major gene\'s share is understated. Try prior = "bayes_r".'
_SIGNS_OF_MIXED_SAMPLES = ("conflict", "duplicate")
_MANY_DROPPED = 0.5  # of the markers


def doubts(run: ReportedRun) -> Iterator[str]:
    findings = run.table("genotype_checks")
    if not len(findings):
        return
    suspects = findings.loc[findings["finding"].str.startswith(_SIGNS_OF_MIXED_SAMPLES), "id"].unique()
    if len(suspects):
        yield (
            f"The genotypes of {counted(len(suspects), 'animal')} conflict with the pedigree or repeat another's "
            f"({in_series(list(suspects), 4)}). Check their samples and their parents."
        )
    dropped = _dropped(findings, "marker")
    if "markers" in run.tables and dropped > _MANY_DROPPED * (dropped + _marker_count(run)):
        yield f"Quality control dropped {counted(dropped, 'marker')}, which is most of them. Check the genotypes."


def _dropped(findings: pd.DataFrame, column: str) -> int:
    return findings.loc[(findings["action"] == DROPPED) & (findings[column] != ""), column].nunique()


def _marker_count(run: ReportedRun) -> int:
    components = run.tables["markers"]["component"]
    return int((components == components.iloc[0]).sum())


def genes(run: ReportedRun) -> PageSection:
    if not len(run.table("windows")):
        return PageSection("Genome", "", [])
    windows = _by_component(run, "windows")
    markers = _by_component(run, "markers")
    window_views = [_windows_view(run, *each, len(windows)) for each in windows.items()]
    marker_views = [_markers_view(run, *each, len(markers)) for each in markers.items()]
    has_normal_prior = run.record["model"].get("genomic", {}).get("prior") == "normal"
    blocks: list[Block] = [
        Answer(_largest_windows(run, *each) for each in islice(windows.items(), _MOST_COMPONENTS)),
        Charts(window_panels(run), "Windows of the genome"),
        Listing("window", "Trait or index", window_views, "windows.csv", "those with the largest shares"),
        Note(
            "A window is a million base pairs, or 20 markers without positions. Its share is that of the genetic "
            "variance among the genotyped animals. Linked markers share out a gene's effect, so look for genes here."
            + (_SHRINKAGE if has_normal_prior else "")
        ),
        Folded(
            "Marker effects",
            [
                Charts(marker_panels(run)),
                Listing("marker", "Trait or index", marker_views, "markers.csv", "those with the largest effects"),
                Note("An effect is that of one copy of the allele. Its size allows for how common the allele is."),
            ],
        ),
    ]
    return PageSection("Genome", "Where in the genome are the genes?", blocks)


def _by_component(run: ReportedRun, table: str) -> dict[str, pd.DataFrame]:
    return dict(islice(groups_of(run.table(table), "component").items(), MOST_VIEWS))


def _largest_windows(run: ReportedRun, component: str, windows: pd.DataFrame) -> str:
    shares = windows["share"].to_numpy()
    largest = windows.iloc[highest(shares, 1)[0]]
    text = (
        f"For {run.words.value(component)}, the largest window is on chromosome {largest['chromosome']} from "
        f"{largest['start']:,} to {largest['end']:,}, with {percent(largest['share'])} of the genetic variance."
    )
    peaks = windows.iloc[_peaks(shares)]
    if not len(peaks):
        return f"{text} No window has {_STANDS_OUT} times the average share."
    chromosomes = list(peaks["chromosome"].unique())
    noun = "chromosome" if len(chromosomes) == 1 else "chromosomes"
    where = f"{noun} {in_series(chromosomes)}"
    verb = "has" if len(peaks) == 1 else "have"
    return f"{text} {len(peaks):,} of {len(windows):,} {verb} over {_STANDS_OUT} times the average share, on {where}."


def _peaks(shares: np.ndarray) -> np.ndarray:
    """The places of the windows that stand out, from the largest down."""
    return highest(shares, int(np.count_nonzero(shares > _STANDS_OUT * shares.mean())))


def _windows_view(run: ReportedRun, component: str, windows: pd.DataFrame, view_count: int) -> View:
    shown = windows.iloc[highest(windows["share"].to_numpy(), most_rows(_COLUMNS * view_count))]
    columns: list[ListedColumn] = [
        ListedText("Chromosome", shown["chromosome"], is_filter=True),
        ListedNumbers("From", shown["start"].to_numpy()),
        ListedNumbers("To", shown["end"].to_numpy()),
        percentages("Share", shown["share"].to_numpy(), decimals=2),
        percentages("Chance of over 1%", shown["probability"].to_numpy()),
    ]
    return View(run.words.value(component), columns, len(windows))


def _sizes(markers: pd.DataFrame) -> np.ndarray:
    """The SD that each marker alone would give the breeding values."""
    return (markers["mean"].abs() * np.sqrt(2 * markers["frequency"] * (1 - markers["frequency"]))).to_numpy()


def _markers_view(run: ReportedRun, component: str, markers: pd.DataFrame, view_count: int) -> View:
    shown = markers.iloc[highest(_sizes(markers), most_rows(_COLUMNS * view_count))]
    decimals = decimals_of(shown["mean"].to_numpy())
    columns: list[ListedColumn] = [
        ListedText("Marker", shown["marker"], is_searched=True),
        ListedText("Chromosome", shown["chromosome"], is_filter=True),
        ListedNumbers("Position", shown["position"].to_numpy()),
        ListedText("Allele", shown["allele"]),
        percentages("Frequency", shown["frequency"].to_numpy()),
        ListedNumbers("Effect", shown["mean"].to_numpy(), decimals),
        ListedNumbers("Standard error", shown["sd"].to_numpy(), decimals),
    ]
    if (shown["inclusion"] < 1).any():
        columns.append(percentages("Chance of any effect", shown["inclusion"].to_numpy()))
    return View(run.words.value(component), columns, len(markers))


def marker_panels(run: ReportedRun) -> Iterator[Panel]:
    for component, rows in islice(_by_component(run, "markers").items(), _MOST_COMPONENTS):
        label = "size of each marker's effect, as |effect| × √(2p(1 − p))"
        yield _manhattan(run.words.value(component), label, rows["chromosome"], rows["position"], _sizes(rows))


def window_panels(run: ReportedRun) -> Iterator[Panel]:
    for component, rows in islice(_by_component(run, "windows").items(), _MOST_COMPONENTS):
        heights = 100 * rows["share"].to_numpy()
        yield _manhattan(
            run.words.value(component), "% of the genetic variance", rows["chromosome"], rows["start"], heights
        )


def _manhattan(title: str, y_label: str, chromosomes: pd.Series, positions: pd.Series, heights: np.ndarray) -> Panel:
    """The points are evenly spaced, in the order of their chromosomes and positions."""
    chromosome, names = pd.factorize(chromosomes)
    order = np.lexsort([positions, chromosome])
    chromosome, heights = chromosome[order], heights[order]
    shown = manhattan_points(heights)
    marks: list[Mark] = []
    for parity, colour in enumerate((BLUE, GREY)):
        of_colour = shown[chromosome[shown] % 2 == parity]
        marks.append(Dots(of_colour, heights[of_colour], colour=colour))
    tops = highest(heights, FIRST_ROWS)
    marks.append(LargeDots(tops, heights[tops], colour=ORANGE, label=f"the first {len(tops)} of the table"))
    counts = np.bincount(chromosome)
    middles = np.cumsum(counts) - (counts + 1) / 2
    return Panel(title, marks, "chromosome", y_label, dict(zip(middles, names, strict=True)), is_wide=True)


def manhattan_points(heights: np.ndarray) -> np.ndarray:
    """The highest points, and those of the others that would not lie under one another."""
    return np.union1d(highest(heights, _HIGHEST_POINTS), visible_points(np.arange(len(heights)), heights, *_GRID))


def genotype_quality(run: ReportedRun) -> PageSection:
    if "genotype_checks" not in run.tables:
        return PageSection("Genotypes", "", [])
    findings = run.tables["genotype_checks"]
    lines = [line for lines in run.record["description"].values() for line in lines]
    sentences = [
        line.replace("Genotypes:", "The run has genotypes of", 1) for line in lines if line.startswith("Genotypes: ")
    ]
    blocks: list[Block] = []
    if len(findings):
        dropped = f"{counted(_dropped(findings, 'id'), 'animal')} and {counted(_dropped(findings, 'marker'), 'marker')}"
        sentences.append(f"Quality control dropped the genotypes of {dropped}.")
        kinds = findings.groupby([findings["finding"].str.split(":").str[0], "action"], sort=False).size()
        rows = [[kind, action, Figures(f"{count:,}")] for (kind, action), count in kinds.items()]
        blocks = [
            PageTable(["Finding", "Action", "Cases"], rows),
            Folded("Each finding", [_findings_listing(findings)]),
        ]
    else:
        sentences.append("Quality control found nothing wrong with them.")
    return PageSection("Genotypes", "Were the genotypes sound?", [Answer(sentences), *blocks])


def _findings_listing(findings: pd.DataFrame) -> Listing:
    views = []
    for column, heading in ("id", "Animal"), ("marker", "Marker"):
        rows = findings[findings[column] != ""]
        columns: list[ListedColumn] = [
            ListedText(heading, rows[column], is_searched=True),
            ListedText("Finding", rows["finding"]),
            ListedNumbers("Value", rows["value"].to_numpy(), decimals=3),
            ListedText("Action", rows["action"]),
        ]
        views.append(View(f"{heading}s", columns, len(rows)))
    views.sort(key=lambda view: not view.total)
    return Listing("finding", "Findings on", views, "genotype_checks.csv", "the first ones")
