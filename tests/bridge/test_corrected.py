import numpy as np
import pytest

import jprob
from tests.bridge.oracles import spectral, squared, two_atoms

X, Y = np.random.default_rng(0).normal(size=(2, 100))


def test_is_the_spectral_formula():
    weights, cost = np.full(100, 0.01), squared(X, Y)
    theta, s, _, _, gamma = spectral(weights, weights, cost, cost, 0.5)
    bridge = jprob.bridge_corrected(X, Y, epsilon=0.5)
    assert bridge.sinkhorn_value == pytest.approx(theta, rel=1e-4)
    assert bridge.correction == pytest.approx(
        np.sum(np.diag(gamma) * s / (1 - s**2)) / 100, rel=1e-3
    )


def test_removes_almost_all_of_the_gap_to_the_hypergeometric_law():
    x, y, want = two_atoms(100, 40, 55, 1.0)
    bridge = jprob.bridge_corrected(x, y, epsilon=1.0)
    assert abs(bridge.value - want) < 0.03 * abs(bridge.sinkhorn_value - want)


def test_shifts_units_and_an_outlier():
    bridge = jprob.bridge_corrected(X, Y, epsilon=0.5)
    for x, y, unit in [(X, Y + 500, 1), (X * 1e-12, Y * 1e-12, 1e-24), (X * 1e12, Y * 1e12, 1e24)]:
        other = jprob.bridge_corrected(x, y, epsilon=0.5 * unit)
        assert other.correction / unit == pytest.approx(float(bridge.correction), rel=2e-3)
    # The outlier takes the largest y, and the rest are a bridge of their own.
    x, y, rest = two_atoms(99, 40, 55, 1.0)
    far = jprob.bridge_corrected(np.append(x, 1000), np.append(y, 2), epsilon=1.0)
    assert far.value == pytest.approx((998**2 + 99 * rest) / 100, rel=1e-5)
    assert jprob.bridge_corrected(0 * X, 0 * Y, epsilon=1.0).value == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("gap", [2.5, 3, 3.5, 30])
def test_a_pair_that_is_nearly_isolated_is_not_overcorrected(gap):
    x = np.append(np.zeros(99), gap)
    odds_of_parting = 99 * np.exp(-2 * gap**2)
    want = 2 * gap**2 / 100 * odds_of_parting / (1 + odds_of_parting)
    # The unfaded term is about as large as the cost of moving that point.
    assert abs(jprob.bridge_corrected(x, x, epsilon=1.0).value - want) < 0.1 * gap**2 / 100


def test_an_isolated_pair_is_accepted_in_float64_too(float64):
    x, y, rest = two_atoms(39, 16, 22, 1.0)
    far = jprob.bridge_corrected(np.append(x, 30), np.append(y, 30), epsilon=1.0)
    assert far.value == pytest.approx(39 * rest / 40, rel=1e-3)


@pytest.mark.parametrize("epsilon", [0.01, 1e-3])
def test_a_small_epsilon_is_refused(epsilon):
    with pytest.raises(jprob.NumericalError, match=r"too small.*Gibbs") as error:
        jprob.bridge_corrected(X, Y, epsilon=epsilon)
    assert error.value.status == jprob.Status.LOW_PRECISION
