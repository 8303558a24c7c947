import jax
import jax.numpy as jnp
import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist

import jprob
from jprob.dependence.variable import as_variable
from tests.dependence.oracle import cross_costs, explicit_etic, scaled_squares

N = 24


def sample(kind, rng):
    x, y = rng.normal(size=(2, N))
    if kind == "dependent":
        y = x + 0.3 * y
    elif kind == "heavy tails":
        x, y = rng.standard_cauchy((2, N))
    elif kind == "ties":
        x, y = np.round(x), x + y > 0
    elif kind == "clusters":
        x[:7] += 300
        y[5:12] += 300
    elif "outlier" in kind:
        x[0] += 1000
        y[1] -= 1000 * (kind == "two outliers")
    return x, y.astype(float)


KINDS = [
    "independent",
    "dependent",
    "heavy tails",
    "ties",
    "clusters",
    "one outlier",
    "two outliers",
]


@pytest.mark.parametrize("epsilon", [30, 1, 0.01])
@pytest.mark.parametrize("kind", KINDS)
def test_etic_is_sinkhorn_on_the_explicit_problem(rng, kind, epsilon):
    x, y = sample(kind, rng)
    want = explicit_etic(scaled_squares(x), scaled_squares(y), epsilon)
    np.testing.assert_allclose(jprob.etic(x, y, epsilon=epsilon), want, rtol=1e-3)


def test_small_epsilon_gives_the_unregularised_cost(rng):
    x, y = sample("dependent", rng)
    exact = ot.emd2([], [], cross_costs(scaled_squares(x), scaled_squares(y)))
    # Each entropic term lies within epsilon log n of its unregularised one.
    assert abs(jprob.etic(x, y, epsilon=2e-4) - exact) < 2 * 2e-4 * np.log(N)


@pytest.mark.parametrize("epsilon", [1e3, 1e4])
def test_large_epsilon_falls_to_zero_as_the_squared_covariance_over_epsilon(rng, epsilon):
    x, y = sample("dependent", rng)
    covariance = np.mean((x - x.mean()) * (y - y.mean()))
    medians = [np.ptp(z) ** 2 / scaled_squares(z).max() for z in (x, y)]
    want = 2 * covariance**2 / np.prod(medians) / epsilon
    np.testing.assert_allclose(jprob.etic(x, y, epsilon=epsilon), want, rtol=0.02)


def test_a_constant_is_independent_of_anything(rng):
    assert 0 <= jprob.etic(rng.normal(size=N), np.ones(N)) < 1e-6


def test_each_variable_takes_its_own_cost_even_an_asymmetric_one(rng):
    x = rng.normal(size=(N, 3))
    y = x[:, :2] + rng.normal(size=(N, 2))
    got = jprob.etic(
        x,
        y,
        x_cost=lambda p, q: jnp.sum(jnp.abs(p - q)),
        y_cost=lambda p, q: jnp.sum(jnp.maximum(p - q, 0.2 * (q - p))),
        y_scale=2,
    )
    x_costs, gaps = cdist(x, x, "cityblock"), y[:, None] - y[None]
    x_costs /= np.median(x_costs[x_costs > 0])
    want = explicit_etic(x_costs, np.maximum(gaps, -0.2 * gaps).sum(axis=2) / 2)
    np.testing.assert_allclose(got, want, rtol=1e-3)


GRADIENT = jax.jit(jax.grad(lambda x, y, epsilon: jprob.etic(x, y, epsilon=epsilon), (0, 1, 2)))


@pytest.mark.parametrize(
    ("kind", "epsilon"), [("independent", 1.0), ("dependent", 0.01), ("two outliers", 1.0)]
)
def test_the_float32_gradient_matches_differences_of_the_explicit_problem(rng, kind, epsilon):
    point = (*sample(kind, rng), epsilon)
    direction = (*rng.normal(size=(2, N)), 0.1 * epsilon)

    def explicit(step):
        x, y, epsilon = (p + step * d for p, d in zip(point, direction, strict=True))
        return explicit_etic(scaled_squares(x), scaled_squares(y), epsilon)

    slope = sum(np.sum(g * d) for g, d in zip(GRADIENT(*point), direction, strict=True))
    np.testing.assert_allclose(slope, (explicit(1e-5) - explicit(-1e-5)) / 2e-5, rtol=2e-3)


def test_too_few_iterations_are_an_error(rng):
    with pytest.raises(jprob.NumericalError, match="marginal error"):
        jprob.etic(*sample("dependent", rng), epsilon=0.01, max_iter=3)


def test_costs_beyond_the_precision_are_refused(rng):
    x, y = sample("two outliers", rng)
    with pytest.raises(jprob.NumericalError, match="jax_enable_x64") as caught:
        jprob.etic(x, y, epsilon=1e-6, max_iter=1000)
    assert caught.value.status == jprob.Status.LOW_PRECISION


def test_principal_components_have_a_finite_gradient_beside_constant_columns(rng):
    x = np.pad(rng.normal(size=(N, 2)), ((0, 0), (0, 3)))
    total = jax.jit(jax.grad(lambda x: jnp.sum(as_variable(x, None, 1.0, 1.0, 2).costs())))
    np.testing.assert_allclose(total(x), 4 * N * (x - x.mean(axis=0)), atol=1e-2)
