"""The joint log density against a dense one."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxgen
from tests import cases, dense


def covariance(parameters, names):
    """The covariance matrix of these components, from the named parameters."""

    def entry(first, second):
        if first == second:
            return parameters[f"var[{first}]"]
        return parameters.get(f"cov[{first},{second}]", parameters.get(f"cov[{second},{first}]", 0.0))

    return np.array([[entry(first, second) for second in names] for first in names])


def fixed_part(case, effects, trait):
    """Read the reported contrasts as a user would. A slope within a large factor acts about its covariate's mean."""
    total = np.zeros(len(case.data))
    random = {name for order in case.orders.values() for name in order}
    for component, table in effects.groupby("component"):
        if not component.startswith(f"{trait}.") or component in random:
            continue
        columns = [column for column in component.split(".")[1].split(":") if column != "intercept"]
        classes = case.labels(":".join(column for column in columns if column != "x"))
        covariate = "x" if "x" in columns else ""
        values = case.values(covariate)
        if columns == ["day", "x"]:
            values = values - values.mean()
        levels = [":".join(filter(None, (label, covariate))) or "intercept" for label in classes]
        total += values * table.set_index("level")["value"].reindex(levels).to_numpy()
    return total


def dense_log_density(case, parameters, effects):
    model = dense.MixedModel(case)
    total = 0.0
    residual = model.y - np.array([fixed_part(case, effects, trait)[row] for trait, row in model.rows])
    for matrix, names in case.orders.items():
        g = covariance(parameters, names)
        log_pivots = np.log(np.abs(np.diag(np.linalg.cholesky(g))))
        total += dense.log_prior(case.prior(matrix), g)
        total += np.arange(len(g), 0, -1) @ log_pivots  # |∂G/∂L|
        if matrix != "residual":
            table = effects[effects["component"].isin(names)].pivot(index="component", columns="level", values="value")
            a = model.structure(matrix).loc[table.columns, table.columns]
            u = table.loc[names].to_numpy().ravel()
            residual -= model.incidence(matrix, table.columns.to_numpy()) @ u
            total += stats.multivariate_normal.logpdf(u, cov=np.kron(g, a))
            total += len(a) * log_pivots.sum()  # |∂u/∂z|
    r = model.residual_covariance(covariance(parameters, case.orders["residual"]))
    return total + stats.multivariate_normal.logpdf(residual, cov=r)


def somewhere(posterior, rng):
    """A position with every free coordinate, and every correlation that the model allows, away from 0."""
    design = posterior.problem.design
    position = jax.tree.map(np.asarray, posterior.start(rng.integers(99)).position)
    position = jax.tree.map(lambda array: array + 0.1 * rng.standard_normal(array.shape), position)
    for factor in design.factors:
        position.fixed[factor.place] *= factor.free.ravel()
    together = design.residuals.patterns.observed @ design.residuals.patterns.observed.T
    root = np.tril(position.residual_root)
    return position._replace(residual_root=np.linalg.cholesky(root @ root.T * together))


@pytest.mark.parametrize("name", cases.NAMES)
def test_log_density_differs_from_a_dense_one_by_a_constant(name):
    case = cases.case(name)
    rng = np.random.default_rng(1)
    gaps = []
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
