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
