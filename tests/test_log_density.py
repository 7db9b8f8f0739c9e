"""The joint log density against a dense one."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxgen
from tests import cases, dense


def covariance(parameters, names):
    entry = lambda a, b: parameters.get(f"cov[{a},{b}]", parameters.get(f"cov[{b},{a}]", 0.0))  # noqa: E731
    return np.array([[parameters[f"var[{a}]"] if a == b else entry(a, b) for b in names] for a in names])


def fixed_part(case, effects, trait):
    """Read the reported contrasts as a user would. A slope within a large factor acts about its covariate's mean."""
    total = np.zeros(len(case.data))
    random = {name for order in case.orders.values() for name in order}
    for component, table in effects.groupby("component"):
        if component.startswith(f"{trait}.") and component not in random:
            columns = [column for column in component.split(".")[1].split(":") if column != "intercept"]
            labels = case.labels(":".join(column for column in columns if column != "x"))
            values = case.values("x" if "x" in columns else "")
            values = values - values.mean() * (columns == ["day", "x"])
            labels = [":".join(filter(None, (label, "x" * ("x" in columns)))) or "intercept" for label in labels]
            total += values * table.set_index("level")["value"].reindex(labels).to_numpy()
    return total


def dense_log_density(case, parameters, effects):
    model, total = dense.MixedModel(case), 0.0
    residual = model.y - np.array([fixed_part(case, effects, trait)[row] for trait, row in model.rows])
    for matrix, names in case.orders.items():
        g = covariance(parameters, names)
        root = np.abs(np.diag(np.linalg.cholesky(g)))
        total += dense.log_prior(case.prior(matrix), g) + np.arange(len(g), 0, -1) @ np.log(root)  # |∂G/∂L|
        if matrix != "residual":
            u = effects[effects["component"].isin(names)].pivot(index="component", columns="level", values="value")
            a, values = model.structure(matrix).loc[u.columns, u.columns], u.loc[names].to_numpy().ravel()
            residual -= model.incidence(matrix, u.columns.to_numpy()) @ values
            total += (
                stats.multivariate_normal.logpdf(values, cov=np.kron(g, a)) + len(a) * np.log(root).sum()
            )  # |∂u/∂z|
    r = model.residual_covariance(covariance(parameters, case.orders["residual"]))
    return total + stats.multivariate_normal.logpdf(residual, cov=r)


def somewhere(posterior, rng):
    """A position with every free coordinate, and every correlation that the model allows, away from 0."""
    design, position = posterior.problem.design, jax.tree.map(np.asarray, posterior.start(rng.integers(99)).position)
    position = jax.tree.map(lambda x: x + 0.1 * rng.standard_normal(x.shape), position)
    for factor in design.factors:
        position.fixed[factor.place] *= factor.free.ravel()
    together = design.residuals.patterns.observed @ design.residuals.patterns.observed.T
    root = np.tril(position.residual_root)
    return position._replace(residual_root=np.linalg.cholesky(root @ root.T * together))


@pytest.mark.parametrize("name", cases.NAMES)
def test_log_density_differs_from_a_dense_one_by_a_constant(name):
    case, rng, gaps = cases.case(name), np.random.default_rng(1), []
    with jax.enable_x64(True):
        posterior = jaxgen.Posterior(case.model(), precision="float64")
        for _ in range(3):
            position = somewhere(posterior, rng)
            expected = dense_log_density(case, posterior.parameters(position), posterior.effects(position))
            gaps.append(float(jax.jit(posterior.log_density)(position)) - expected)
    assert np.ptp(gaps) < 1e-7


def test_float64_without_jax_in_64_bit_mode_is_refused():
    with pytest.raises(jaxgen.InputError, match="jax_enable_x64"):
        jaxgen.Posterior(cases.case("animal").model(), precision="float64")
