"""A replay must equal the function itself, and autograd's own Jacobian, row by row."""

import autograd.numpy as anp
import numpy as np
import pytest
from autograd import grad, jacobian
from hypothesis import given, settings
from hypothesis import strategies as st

from ocrl.extensions.functions import batching
from ocrl.extensions.functions.batching import batched, with_jacobian

M = np.arange(9.0).reshape(3, 3) % 4 + np.eye(3)

FUNCTIONS = {
    "unpacked": lambda x: (lambda a, b, c: anp.array([a * b, anp.sin(c), 1.0]))(*x),
    "quadratic": lambda x: anp.array([x @ M @ x, anp.dot(x, anp.dot(M, x)), anp.sum(x**2)]),
    "reductions": lambda x: x * anp.max(x) + anp.mean(x) * anp.prod(x) + anp.linalg.norm(x),
    "axes": lambda x: anp.sum(anp.outer(x, x) * M, axis=0) + anp.mean(M * x, axis=-1),
    "indexing": lambda x: x[::-1] * x[[0, 0, 2]] + x[..., 1] + (x[:, None] * M)[1, :],
    "joins": lambda x: anp.hstack([x[:2], 3.0, anp.stack([x, 2 * x]).T[1], anp.append(x, x[0])]),
    "solve": lambda x: (
        anp.linalg.solve(M + anp.diag(x**2), x) + anp.linalg.inv(M + anp.outer(x, x)) @ x
    ),
    "branches": lambda x: anp.where(x > 0, x**2, -x) + anp.clip(x, -0.5, 0.5) * anp.sign(x[0]),
    "conditions": lambda x: anp.where((x[0] > 0) & ~(x[1] > 0), x[2], 0.0) * x + anp.abs(x) % 1,
    "linear": lambda x: (
        anp.cross(x, M @ x) + anp.cumsum(x) + anp.roll(x, 1) + anp.einsum("ij,j", M, x)
    ),
    "no rule": lambda x: anp.var(x) * x + anp.zeros_like(x),
    "gradient": lambda x: grad(lambda y: y[0] + y[1] ** 2 * y[2] + 3 * y[2])(x),
    "identity": lambda x: x,
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("rows", [1, 3, 7])
def test_replay(name, rows, monkeypatch):
    if name != "no rule":
        monkeypatch.delattr(batching, "_one_by_one")  # that would be right, but slow
    fun, example = FUNCTIONS[name], np.array([0.3, -0.7, 1.1])
    x = np.random.default_rng(rows).normal(size=(rows, 3))
    replay, expected = batched(fun, example), np.array([fun(row) for row in x])
    values, jacobians = with_jacobian(fun, example)(x)
    assert np.allclose(replay(x), expected) and np.allclose(values, expected)
    assert np.allclose([replay(row) for row in x], expected)
    assert np.allclose(jacobians, [jacobian(fun)(row) for row in x])


UNARY = [anp.sin, anp.tanh, anp.abs, anp.cumsum, anp.negative, lambda a: M @ a, lambda a: a[::-1]]
UNARY += [lambda a: a[0] + 0 * a, lambda a: anp.array([a[2], 1.5, a[0] * a[0]]), lambda a: a**2]
UNARY += [lambda a: anp.concatenate([a[1:], anp.array([anp.sum(a)])]), lambda a: 1.0 * a + 0.0]
BINARY = [anp.add, anp.subtract, anp.multiply, anp.maximum, lambda a, b: a / (2 + anp.cos(b))]
BINARY += [lambda a, b: anp.where(a > 0.1, a, b), lambda a, b: (a @ b) * b, anp.cross]
earlier = st.integers(0, 99)
steps = st.tuples(st.sampled_from(BINARY), st.sampled_from(UNARY), earlier, earlier)


@settings(max_examples=60)
@given(st.lists(steps, min_size=1, max_size=6), st.integers(1, 5))
def test_any_program_replays_as_plain_autograd_runs_it(program, rows):
    def fun(x):
        values = [x]
        for binary, unary, i, j in program:
            values.append(anp.tanh(binary(unary(values[i % len(values)]), values[j % len(values)])))
        return values[-1] + values[len(values) // 2]

    def first(x):
        return fun(x)[0]

    example, x = np.array([0.3, -0.7, 1.1]), np.random.default_rng(rows).normal(size=(rows, 3))
    values, jacobians = with_jacobian(fun, example)(x)
    assert np.allclose(values, [fun(row) for row in x])
    assert np.allclose(batched(fun, example)(x[0]), values[0])
    assert np.allclose(jacobians, [jacobian(fun)(row) for row in x])
    assert np.allclose(with_jacobian(grad(first), example)(x)[1][0], jacobian(grad(first))(x[0]))


def test_a_large_batch_is_replayed_in_parts():
    x = np.random.default_rng(0).normal(size=(9001, 3))
    values, jacobians = with_jacobian(lambda x: anp.sin(x) @ M, x[0])(x)
    assert np.allclose(values, np.sin(x) @ M) and np.allclose(jacobians, M.T * np.cos(x)[:, None])


@pytest.mark.parametrize("test", [lambda x: x[:1] > 0, lambda x: x[0] > 0, lambda x: x[0]])
def test_no_recorded_value_decides_a_branch(test):
    with pytest.raises(TypeError, match="branches"):
        batched(lambda x: x if test(x) else -x, np.ones(3))
    assert grad(lambda x: x[0] if test(x) else -x[0])(np.ones(3))[0] == 1  # autograd's own may
