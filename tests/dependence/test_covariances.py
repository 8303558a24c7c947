import dcor
import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jprob
from tests.dependence.oracle import scaled_squares


@pytest.fixture
def pair(rng):
    x = rng.normal(size=(50, 12))
    return x, x[:, :2] ** 2 + rng.normal(size=(50, 2))


def test_distance_statistics_match_dcor(pair):
    got = [
        jprob.distance_covariance_squared(*pair),
        jprob.distance_covariance_squared(*pair, unbiased=True),
        jprob.distance_correlation(*pair),
    ]
    peers = dcor.distance_covariance_sqr, dcor.u_distance_covariance_sqr, dcor.distance_correlation
    np.testing.assert_allclose(got, [peer(*pair) for peer in peers], rtol=1e-4)


def test_a_far_outlier_cancels_from_the_unbiased_distance_covariance(pair):
    x, y = pair
    x[7] = 1e9
    got = jprob.distance_covariance_squared(x, y, unbiased=True)
    np.testing.assert_allclose(got, dcor.u_distance_covariance_sqr(x, y), rtol=1e-3)


def test_hsic_matches_its_trace_formulas(pair):
    n = len(pair[0])
    left, right = (np.exp(-scaled_squares(z)) for z in pair)
    centring = np.eye(n) - 1 / n
    biased = np.trace(left @ centring @ right @ centring) / n**2
    left, right = left - np.eye(n), right - np.eye(n)
    unbiased = np.sum(left * right) + left.sum() * right.sum() / ((n - 1) * (n - 2))
    unbiased = (unbiased - 2 * np.sum(left @ right) / (n - 2)) / (n * (n - 3))
    got = jprob.hsic(*pair), jprob.hsic(*pair, unbiased=True)
    np.testing.assert_allclose(got, [biased, unbiased], rtol=1e-4)


def test_hsic_at_a_wide_scale_is_the_squared_cross_covariance(pair):
    x, y = (z - z.mean(axis=0) for z in pair)
    want = 4 * np.sum((x.T @ y / len(x)) ** 2) / 1e16
    np.testing.assert_allclose(jprob.hsic(x, y, x_scale=1e8, y_scale=1e8), want, rtol=1e-4)


@pytest.mark.parametrize("change", [lambda x: x, lambda x: x + 10**10, lambda x: x * 10**8])
def test_large_integers_keep_their_distance_correlation(change):
    x = np.arange(50)
    assert jprob.distance_correlation(change(x), (x - 20) ** 2) == pytest.approx(0.692452, abs=2e-6)


def test_a_constant_has_distance_correlation_zero():
    assert jprob.distance_correlation(np.arange(50), np.full(50, 1e30)) == 0


def test_blocks_give_the_same_value_and_a_finite_gradient_with_repeated_rows(pair):
    x, y = pair
    x[[1, 2]], x[4] = x[0], x[3]

    def value_and_gradient():
        return jax.jit(jax.value_and_grad(lambda x: jprob.distance_covariance_squared(x, y)))(x)

    whole = value_and_gradient()
    with jprob.memory_budget(12_000):
        blocked = value_and_gradient()
    centred = [dcor.double_centered(cdist(z, z)) for z in pair]
    np.testing.assert_allclose([whole[0], blocked[0]], np.mean(centred[0] * centred[1]), rtol=1e-5)
    assert np.isfinite(whole[1]).all()
    np.testing.assert_allclose(blocked[1], whole[1], atol=1e-6)


def test_the_gradient_of_hsic_needs_linear_memory():
    points = jax.ShapeDtypeStruct((50_000, 2), np.float32)
    compiled = jax.jit(jax.grad(jprob.hsic)).lower(points, points).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**28


@pytest.mark.parametrize("kind", ["independent", "dependent", "ties", "cauchy", "outliers"])
def test_two_long_columns_match_dcor(rng, kind):
    x, y = rng.standard_cauchy((2, 1201)) if kind == "cauchy" else rng.normal(size=(2, 1201))
    if kind == "dependent":
        y += x**2
    elif kind == "ties":
        x, y = x.round(), y.round()
    elif kind == "outliers":
        x[0], y[1] = 1e6, -1e6
    want = dcor.distance_correlation(x, y, method="naive")
    np.testing.assert_allclose(jprob.distance_correlation(x, y), want, rtol=1e-4)
    if kind != "outliers":
        want = dcor.u_distance_covariance_sqr(x, y, method="naive")
        unbiased = jprob.distance_covariance_squared(x, y, unbiased=True)
        np.testing.assert_allclose(unbiased, want, rtol=1e-3)


def test_the_gradient_for_two_long_columns_ignores_distances_between_ties(rng):
    x, y = rng.normal(size=(2, 1201)).round()
    centred = np.abs(y[:, None] - y)
    centred = centred - centred.mean(0) - centred.mean(1)[:, None] + centred.mean()
    want = 2 * np.sum(np.sign(x[:, None] - x) * centred, axis=1) / len(x) ** 2
    gradient = jax.jit(jax.grad(jprob.distance_covariance_squared))(x, y)
    np.testing.assert_allclose(gradient, want, atol=1e-3 * np.abs(want).max())
