import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jprob.core.functions import as_function

POINT = jnp.array([1.0, 2.0])


def counting_kernel():
    traces = []

    @jax.jit
    def apply(function, point):
        traces.append(function)
        return function(point)

    return lambda function: apply(as_function("f", function, POINT), POINT), traces


def test_a_function_whose_captured_values_change_gives_the_new_answer():
    apply, _ = counting_kernel()
    state = {"power": 1.0, "weights": np.ones(2)}

    def function(point):
        return jnp.sum(state["weights"] * point ** state["power"])

    assert apply(function) == 3
    state["power"] = 2.0
    assert apply(function) == 5
    state["weights"] = np.array([1.0, 10.0])
    assert apply(function) == 41


def test_fresh_closures_share_one_compilation_and_differentiate():
    apply, traces = counting_kernel()
    slope = jax.grad(lambda t: apply(lambda point: jnp.linalg.norm(t * point) ** 2))
    np.testing.assert_allclose([slope(1.0), slope(3.0)], [10, 30], rtol=1e-6)
    assert len(traces) == 1


def test_a_function_with_a_custom_derivative_compiles_once():
    apply, traces = counting_kernel()

    def function(point):
        return jnp.sum(jax.nn.relu(point - 1.5))

    assert apply(function) == apply(function) == 0.5
    assert len(traces) == 1


def test_constants_inside_nested_jits_are_told_apart():
    apply, _ = counting_kernel()

    def weighted(weights):
        inner = jax.jit(lambda point: point @ weights)
        return lambda point: inner(point)

    assert apply(weighted(np.array([1.0, 1.0]))) == 3
    assert apply(weighted(np.array([1.0, 2.0]))) == 5


def test_a_pytree_function_that_reads_a_changed_value_gives_the_new_answer():
    factor = [2.0]

    def scaled(offset, x):
        return jax.nn.relu(factor[0] * x + offset)

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Model:
        offset: float

        def __call__(self, x):
            return scaled(self.offset, x)

    apply, x = jax.jit(lambda function, x: function(x)), np.float32(3)
    for make in (lambda offset: jax.tree_util.Partial(scaled, offset), Model):
        for factor[0] in (2.0, 5.0):
            first, second = (as_function("f", make(offset), x) for offset in (1.0, 4.0))
            assert (apply(first, x), apply(second, x)) == (3 * factor[0] + 1, 3 * factor[0] + 4)
            assert jax.tree.structure(first) == jax.tree.structure(second)
        assert jax.grad(lambda t, make=make: apply(as_function("f", make(t), x), x))(1.0) == 1
