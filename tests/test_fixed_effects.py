"""Fixed terms of any size: their rank, and the contrasts that are reported."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxgen
from jaxgen.design.problem import read_problem

TERMS = ["a", "b", "big", "wide", "nest", "x", "twice", "a:b", "a:x", "big:a", "wide:x", "b:x"]


def records(seed, rows=260):
    """`nest` lies within `big`, `b` is constant within `nest`, and `twice` repeats x."""
    rng = np.random.default_rng(seed)
    nest, x = rng.integers(80, size=rows), rng.normal(size=rows) + 0.1
    wide = rng.integers(20, size=rows) + 20 * (nest >= 40)  # two blocks that no record connects
    codes = {"a": rng.integers(3, size=rows), "b": nest % 4, "nest": nest, "big": nest // 2, "wide": wide}
    return pd.DataFrame({name: [f"{name}{k:02}" for k in own] for name, own in codes.items()}).assign(
        x=x, twice=2 * x + 1, y=rng.normal(size=rows)
    )


def full_columns(data, term):
    classes = [name for name in term.split(":") if name not in ("x", "twice", "1")]
    dummies = (
        pd.get_dummies(data[classes].agg(":".join, axis=1)).to_numpy(float) if classes else np.ones((len(data), 1))
    )
    return dummies * data[[name for name in term.split(":") if name in ("x", "twice")]].prod(axis=1).to_numpy()[:, None]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(TERMS), min_size=1, max_size=4, unique=True), st.sampled_from("01"), st.integers(0, 9))
def test_the_basis_spans_the_formula_without_repeats(terms, intercept, seed):
    data = records(seed)
    design = read_problem(f"y ~ {intercept} + {' + '.join(terms)}", data=data).design
    ours = [block.values[:, block.cell].T for block in design.columns.by_trait]
    for factor in design.factors:
        covariates = np.ones((1, len(data))) if factor.grouping.covariates is None else factor.grouping.covariates
        for free, values in zip(factor.free, covariates, strict=True):
            ours.append((factor.grouping.cell[:, None] == np.flatnonzero(free)) * values[:, None])
    ours = np.hstack(ours)
    full = np.hstack([full_columns(data, term) for term in terms + ["1"] * int(intercept)])
    assert ours.shape[1] == np.linalg.matrix_rank(ours) == np.linalg.matrix_rank(full)
    assert np.linalg.matrix_rank(np.hstack([ours, full])) == ours.shape[1]


def test_reported_contrasts_are_those_of_least_squares():
    """Two large factors, an interaction, and a square of years that float32 could not hold as it is."""
    rng, data = np.random.default_rng(100), records(3, rows=900)
    data = data.assign(wide=[f"w{k:02}" for k in rng.integers(50, size=900)], year=rng.integers(2000, 2020, 900))
    data["y"] += 1e4 + 0.3 * data["year"] + 2 * data["x"]
    known = {"residual": {"known": 1.0}}
    fit = jaxgen.fit("y ~ a * x + big + wide + poly(year, 2)", data=data, covariance=known, cycles=3000, quiet=True)
    assert fit.converged

    columns = {("y.intercept", "intercept"): 1.0, ("y.x", "x"): data["x"]}
    columns |= {("y.year", f"year_{degree}"): data["year"] ** degree for degree in (1, 2)}
    columns |= {
        (f"y.{name}", level): data[name] == level
        for name in ("a", "big", "wide")
        for level in sorted(set(data[name]))[1:]
    }
    columns |= {("y.a:x", f"{level}:x"): (data["a"] == level) * data["x"] for level in ("a01", "a02")}
    x = pd.DataFrame(columns).astype(float)
    inverse = np.linalg.pinv(x / x.abs().max()) / x.abs().max().to_numpy()[:, None]
    found, sd = fit.effects().set_index(["component", "level"]), np.linalg.norm(inverse, axis=1)
    error = stats.norm.isf(1e-3 / (4 * len(sd))) / np.sqrt(min(fit.run["mixing"]["ess"], 2400 / 1.5))  # 2,400 looks
    assert np.abs((found.loc[x.columns, "mean"] - inverse @ data["y"]) / sd).max() < error
    assert np.abs(found.loc[x.columns, "sd"] / sd - 1).max() < error / np.sqrt(2)
    assert found.drop(x.columns).index.tolist() == [
        ("y.a", "a00"),
        ("y.big", "big00"),
        ("y.wide", "w00"),
        ("y.a:x", "a00:x"),
    ]
    assert not found.drop(x.columns).to_numpy().any()


def test_aliased_levels_are_named():
    text = jaxgen.check("y ~ x + twice + b + nest", data=records(0))
    assert "other terms span twice (twice)" in text
    assert "other terms span b (b01, b02, b03)" in text


def test_legendre_covariates_are_normalised_over_their_range():
    data = pd.DataFrame({"t": np.linspace(5, 305, 4001), "y": np.sin(np.arange(4001))})
    (basis,) = read_problem("y ~ legendre(t, 3)", data=data).records.variables.values()
    values = np.array(list(basis.values()))
    np.testing.assert_allclose(2 * values @ values.T / 4001, np.eye(3), atol=5e-3)


def test_too_many_columns_are_refused_before_they_are_built():
    with pytest.raises(jaxgen.InputError, match="the limit is 1,000"):
        jaxgen.check("y ~ poly(x, 12):poly(twice, 12):legendre(x, 12)", data=records(0))
