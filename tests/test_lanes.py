"""`side_by_side` against `jax.vmap`, and whole cycles side by side against one chain at a time."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxgen.linalg.arrays import add_at, take
from jaxgen.runtime.control_flow import only_if
from jaxgen.runtime.lanes import side_by_side

SHARED = np.linspace(0.5, 2, 300, dtype="float32")
INDEX = np.array([3, -1, 0, 3, 299, 7], "int32")


def varying_index(x):
    """An index that differs between lanes."""
    return (x[0, :6] * 299).astype(jnp.int32)


def halvings(x):
    def halve(carry):
        count, value = carry
        return count + 1, value / 2

    return lax.while_loop(lambda carry: carry[1] > 0.1, halve, (0, x[0, 0]))


def late_arrival(x):
    """What varies reaches the first part of the carry only on the third iteration."""

    def shift(carry, row):
        first, second, third = carry
        return (second, third, row.sum() + first), first * SHARED[:2]

    return lax.scan(shift, (0.0, 1.0, 2.0), x.T[:5])


FUNCTIONS = {
    "arithmetic": lambda x: jnp.where(x > x[0, 0], jnp.exp(x) * SHARED, 1) + jnp.clip(x[:1], 0.2, x[1, 1]),
    "constant": lambda x: SHARED + 1,
    "shapes": lambda x: (x.T.reshape(3, -1)[::-1, 1::3], jnp.pad(x, 1), jnp.pad(x[0], 1, constant_values=x[1, 0])),
    "joins": lambda x: jnp.split(jnp.concatenate([x, jnp.stack([x[0], SHARED])], axis=1), [7], axis=1),
    "joins of rows": lambda x: (jnp.concatenate([SHARED[None], x]), jnp.stack([x, x / 0, 2 * x], axis=1)),
    "gather of many rows": lambda x: take(x[:, None] * jnp.tile(x, (2, 1)), INDEX),
    "sums": lambda x: (x.sum(axis=1), x.max(), x.argmax(axis=0), jnp.cumsum(x, axis=1), (x > 0.5).any(axis=0)),
    "gather": lambda x: (take(x, INDEX), take(SHARED, varying_index(x)), take(x, varying_index(x))),
    "scatter": lambda x: (add_at(x, INDEX, x[:, :6]), add_at(SHARED, varying_index(x), x[1, :6]), x.at[1, 2:4].set(9)),
    "windows": lambda x: [
        (lax.dynamic_slice_in_dim(x, start, 1, axis=1), lax.dynamic_update_slice_in_dim(SHARED, x[0, :1], start, 0))
        for start in (jnp.int32(4), varying_index(x)[0])
    ],
    "without a rule": lambda x: (jnp.sort(x), jnp.matmul(x, SHARED, precision="highest")),
    "gradient": jax.grad(lambda x: (jax.nn.softplus(take(x, INDEX)) * x[0, 0] + x.sum()).sum()),
    "scan": late_arrival,
    "loop that stops apart": halvings,
    "branch": lambda x: lax.cond(x[0, 0] > 0.5, lambda: x + SHARED, lambda: -x),
    "branch that none takes": lambda x: lax.cond(x[0, 0] > 2, lambda: x + SHARED, lambda: -x),
    "shared branch": lambda x: lax.switch(jnp.int32(1), [lambda: x[0], lambda: SHARED]),
    "only if": lambda x: only_if(x[0, 0] > 0.5, lambda y: 2 * y, x),
}


@pytest.mark.gpu
@pytest.mark.parametrize("lanes", [1, 5])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_lanes_give_what_vmap_does(name, lanes):
    x = np.random.default_rng(0).random((2, 300, lanes), "float32")
    actual = jax.jit(side_by_side(FUNCTIONS[name]))(x)
    expected = jax.jit(jax.vmap(FUNCTIONS[name], -1, -1))(x)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5, strict=True), actual, expected)


def test_the_lanes_stay_last_and_shared_indices_are_not_copied():
    def step(x):
        return only_if(x[0, 0] > 0.5, lambda y: add_at(y, INDEX, SHARED[:6] * take(y, INDEX)), x)

    program = jax.jit(side_by_side(step)).lower(np.ones((2, 300, 5), "float32")).as_text()
    assert "transpose" not in program
    assert not re.search(r"x5(x1)?xi32", program), "an index has lanes"
