"""The plots of a run. Each is None where the model has nothing of the kind."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxgen.results.pages.figures import FAINT, INK, Plot, grid, plain

_MOST_CHAINS, _MOST_POINTS = 4, 300
_FIRST = "h2"
_FOLLOWING = r"h2|co?v\[|\w+_variance|cor_direct|(var|cor)\[.*\.direct"  # from others, which say as much


def _counted(values: Any, ends: tuple[float, float] = (0, 1), weights: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """Between two quantiles of the finite values, however close those are."""
    finite = np.asarray(values)[np.isfinite(values)]
    low, high = np.quantile(np.float64(finite), ends) if len(finite) else (0, 1)
    margin = 1e-6 * max(abs(low), abs(high))
    return np.histogram(np.float64(values), 36, (low - margin, high + margin), weights=weights)


def _histograms(groups: dict[str, Any], x: str, y: str, weights: pd.Series | None = None) -> Plot | None:
    if not groups:
        return None
    figure, panels = grid(list(groups), x, y)
    for axes, values in zip(panels, groups.values(), strict=False):
        counts = None if weights is None else weights[values.index]
        axes.stairs(*_counted(values, weights=counts), fill=True, color=INK)
    return figure


def _chosen(fit: Any, names: list[str]) -> list[str]:
    """By default, the slowest to mix and the first heritabilities, and then the summary's order."""
    varying = fit.summary().dropna(subset="rhat")
    slowest, ratios = varying["ess_bulk"].nsmallest(1).index, varying.index[varying.index.str.match(_FIRST)][:2]
    rest = varying.index[~varying.index.str.match(_FOLLOWING)]
    return names or list(dict.fromkeys([*ratios, *slowest, *rest]))


def traces(fit: Any, *names: str) -> Plot | None:
    if not hasattr(fit, "draws") or not (chosen := _chosen(fit, list(names))):
        return None
    figure, panels = grid(chosen, "cycle after warm-up")
    for axes, name in zip(panels, chosen, strict=False):
        draws = fit.draws(name)[:_MOST_CHAINS]
        kept = np.arange(0, draws.shape[1], 1 + draws.shape[1] // _MOST_POINTS)
        axes.plot((kept + 1) * fit.run["thin"], draws[:, kept].T, linewidth=0.5, alpha=0.8)
    return figure


def posteriors(fit: Any, *names: str) -> Plot | None:
    if not hasattr(fit, "draws") or not (chosen := _chosen(fit, list(names))):
        return None
    figure, panels = grid(chosen)
    for axes, name in zip(panels, chosen, strict=False):
        draws = fit.draws(name).ravel()
        counts, edges = _counted(draws, (0.001, 0.97 if name.startswith(("nu[", "alpha[")) else 0.999))
        heights = counts / (len(draws) * np.diff(edges))
        axes.stairs(heights, edges, fill=True, color=INK, alpha=0.8)
        if (
            name in fit.priors["parameter"]
            and (np.diff(ends := fit.priors["quantiles"].sel(parameter=name).values) > 0).all()
        ):
            axes.plot((ends[1:] + ends[:-1]) / 2, np.diff(fit.priors["share"]) / np.diff(ends), "--", color="#d1603d")
        margin = (edges[-1] - edges[0]) / 4
        axes.set(xlim=(edges[0] - margin, edges[-1] + margin), ylim=(0, 1.1 * heights.max()), yticks=[])
    return figure


def trend(run: Any) -> Plot | None:
    """By the years of `[publish]`, with two SDs either side, or else by generation."""
    table, x = run.tables["trend"], run.run["model"]["publish"]["by"] or "generation"
    if not len(table):
        animals, values = run.tables["animals"], run.tables["breeding_values"]
        if animals["generation"].nunique() < 2:
            return None
        level = np.resize(animals["generation"], len(values))
        table = values.groupby(["component", level], sort=False)["mean"].mean().rename_axis(["component", "level"])
        table = table.sort_index(level=1, sort_remaining=False).reset_index().assign(sd=0)
    groups = dict(iter(table.groupby("component", sort=False)))
    figure, panels = grid(list(groups), plain(x), "mean breeding value")
    for axes, own in zip(panels, groups.values(), strict=False):
        own = own[:: 1 + len(own) // _MOST_POINTS]
        labels = list(map(plain, own["level"]))
        axes.fill_between(
            range(len(own)), own["mean"] - 2 * own["sd"], own["mean"] + 2 * own["sd"], color=FAINT, alpha=0.4
        )
        axes.plot(range(len(own)), own["mean"], ".-", color=INK)
        axes.set_xticks(range(len(own))[:: 1 + len(own) // 6], labels[:: 1 + len(own) // 6])
    return figure


def outliers(run: Any) -> Plot | None:
    """The weights of heavy-tailed traits, and the residuals of other continuous ones."""
    records, groups = run.tables["records"], {}
    for trait, own in records.groupby("trait", sort=False):
        if own["outlier_weight"].nunique() > 1:
            groups[f"{trait}: outlier weight"] = own["outlier_weight"]
        elif own["kind"].iloc[0] != "category":
            groups[f"{trait}: residual"] = own["residual"]
    return _histograms(groups, "", "records", records["count"])


def herd_variances(run: Any) -> Plot | None:
    effects = run.tables["effects"]
    groups = dict(
        iter(effects[effects["component"].str.contains(".scaling.", regex=False)].groupby("component", sort=False))
    )
    if not groups:
        return None
    figure, panels = grid(list(groups), "levels, in order", "multiplier ± SD")
    for axes, own in zip(panels, groups.values(), strict=False):
        own = own.sort_values("mean").reset_index()[:: 1 + len(own) // _MOST_POINTS]
        axes.fill_between(
            own.index + 1, (own["mean"] - own["sd"]).clip(0), own["mean"] + own["sd"], color=FAINT, alpha=0.4
        )
        axes.plot(own.index + 1, own["mean"], color=INK)
        axes.axhline(1, color=FAINT, linewidth=0.8)
    return figure


def categories(run: Any) -> Plot | None:
    """Each category's probability, against the breeding value."""
    groups = dict(iter(run.tables["probabilities"].groupby("component", sort=False)))
    if not groups:
        return None
    figure, panels = grid(list(groups), "breeding value", "probability")
    for axes, (component, own) in zip(panels, groups.items(), strict=False):
        values = run.breeding_values(component)["mean"].to_numpy()
        shares = own["probability"].to_numpy().reshape(len(values), -1)
        shown = np.argsort(values)[np.linspace(0, len(values) - 1, 60).astype(int)]
        lines = axes.plot(values[shown], shares[shown])
        axes.legend(
            lines[:10],
            [plain(f"{label:.20}") for label in own["category"][: len(lines[:10])]],
            fontsize=7,
            loc="center left",
        )
    return figure


def membership(run: Any) -> Plot | None:
    records = run.tables["records"].dropna(subset="membership")
    groups = {trait: own["membership"] for trait, own in records.groupby("trait", sort=False)}
    return _histograms(groups, "probability of a component above the first", "records", records["count"])


def checks(fit: Any) -> Plot | None:
    if not len(names := fit.tables.get("checks", {"check": []})["check"]):
        return None
    gaps = fit.discrepancies["observed"] - fit.discrepancies["replicated"]
    figure = _histograms({name: gaps.sel(check=name).values.ravel() for name in names}, "real less replicated", "draws")
    for axes in figure.axes if figure else ():
        axes.axvline(0, color="#d1603d")
    return figure


PLOTS: dict[str, Callable[..., Plot | None]] = {
    own.__name__: own for own in (traces, posteriors, trend, outliers, herd_variances, categories, membership, checks)
}
