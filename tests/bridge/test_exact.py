import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linear_sum_assignment

import jprob
from tests.bridge.oracles import enumerated, squared, two_atoms

X7 = np.arange(7) / 7


def assert_matches_enumeration(x, y, epsilon, atol=2e-5):
    cost = squared(x, y)
    coupling, log_permanent = enumerated(cost, epsilon)
    bridge = jprob.bridge_exact(x, y, epsilon=epsilon)
    np.testing.assert_allclose(bridge.coupling, coupling, atol=atol)
    np.testing.assert_allclose(bridge.value, np.sum(coupling * cost), rtol=1e-5, atol=1e-30)
    np.testing.assert_allclose(bridge.log_permanent, log_permanent, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("epsilon", "want"), [(1, 1.132890), (0.1, 1.029539), (0.02, 1.003661)])
def test_no_cancellation_between_separated_samples(epsilon, want):
    assert jprob.bridge_exact(X7, X7 + 1, epsilon=epsilon).value == pytest.approx(want, abs=1e-6)


@pytest.mark.parametrize("epsilon", [1e-30, 1e-6, 1e-2, 1, 1e6, 1e37])
def test_matches_enumeration_at_any_epsilon(rng, epsilon):
    assert_matches_enumeration(*rng.normal(size=(2, 7)), epsilon)


@pytest.mark.parametrize("n", [1, 2])
def test_smallest_sizes(rng, n):
    assert_matches_enumeration(*rng.normal(size=(2, n)), 0.7)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(arrays(np.int64, (2, 7), elements=st.integers(-4, 4)), st.sampled_from([1e-9, 1e-3, 0.3]))
def test_repeated_points_share_their_partners_equally(points, epsilon):
    assert_matches_enumeration(points[0] * 0.37, points[1] * 0.61 + 0.1, epsilon)


def test_distant_samples_outliers_and_clusters_keep_their_accuracy(rng):
    x, y = np.round(rng.normal(size=(2, 7)) * 64) / 64
    assert_matches_enumeration(X7, X7 + 30, 0.01)
    assert_matches_enumeration(x, y + 4096, 0.1)
    assert_matches_enumeration(x + 1000 * (X7 == 0), y, 0.1)
    assert_matches_enumeration(x + 1000 * (X7 > 0.5), y + 1000 * (X7 > 0.3), 0.1)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_scale_the_value_and_its_derivative(rng, unit):
    x, y = rng.normal(size=(2, 7))
    value, slope = value_and_slopes(x * unit, y * unit, 0.3 * unit**2)
    want, want_slope = value_and_slopes(x, y, 0.3)
    assert value / unit**2 == pytest.approx(float(want), rel=1e-5)
    np.testing.assert_allclose(slope[0] / unit, want_slope[0], atol=1e-5)
    assert slope[1] == pytest.approx(float(want_slope[1]), rel=1e-4)


@jax.jit
def value_and_slopes(x, y, epsilon):
    return jax.value_and_grad(
        lambda x, epsilon: jprob.bridge_exact(x, y, epsilon=epsilon).value, (0, 1)
    )(x, epsilon)


@pytest.mark.parametrize("epsilon", [1e-5, 1e-25])
def test_gradient_tends_to_that_of_the_best_matching(rng, epsilon):
    x, y = rng.normal(size=(2, 7))
    best = linear_sum_assignment(squared(x, y))[1]
    _, (slope, by_epsilon) = value_and_slopes(x, y, epsilon)
    np.testing.assert_allclose(slope, 2 * (x - y[best]) / 7, atol=1e-5)
    assert abs(by_epsilon) < 1e-6


def test_twenty_points_follow_the_hypergeometric_law():
    x, y, want = two_atoms(20, 7, 12, 0.8)
    bridge = jprob.bridge_exact(x, y, epsilon=0.8)
    assert bridge.value == pytest.approx(want, rel=1e-5)
    np.testing.assert_allclose(bridge.coupling.sum(axis=0), 1 / 20, rtol=1e-5)


def test_cost_and_eta_see_the_points_as_given(rng):
    x, y = rng.normal(size=(2, 7)) + 5
    coupling, _ = enumerated(np.abs(x[:, None] * y[None] - 20), 2.0)
    eta = np.sin(x[:, None]) * y[None]
    for given_eta in (eta, lambda a, b: jnp.sum(jnp.sin(a) * b)):
        bridge = jprob.bridge_exact(
            x, y, epsilon=2.0, cost=lambda a, b: jnp.abs(a @ b - 20), eta=given_eta
        )
        assert bridge.value == pytest.approx(np.sum(coupling * eta), rel=1e-5)


def test_refusals_name_the_alternatives():
    with pytest.raises(ValueError, match=r"n = 24.*bridge_gibbs.*bridge_corrected"):
        jprob.bridge_exact(np.arange(25), np.arange(25), epsilon=1)
    with pytest.raises(ValueError, match="bridge_gibbs"):
        jprob.bridge_exact(np.arange(10**5), np.arange(10**5), epsilon=1)
    with jprob.memory_budget(2**20), pytest.raises(ValueError, match=r"GiB.*bridge_gibbs"):
        jprob.bridge_exact(np.arange(22), np.arange(22), epsilon=1)
    with pytest.raises(ValueError, match=r"same number of rows.*sinkhorn"):
        jprob.bridge_exact(X7, X7[:5], epsilon=1)
    with pytest.raises(ValueError, match=r"eta must be .* shape \(7, 7\)"):
        jprob.bridge_exact(X7, X7, epsilon=1, eta=np.ones((7, 2)))
    with pytest.raises(ValueError, match="cost is NaN or infinite"):
        jprob.bridge_exact(X7 * 1e25, X7, epsilon=1)
