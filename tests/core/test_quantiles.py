import jax
import numpy as np
import pytest
from scipy import special, stats

from jprob.core import quantiles

TAILS = np.array([0.999, 0.9, 0.5, 0.05, 1e-3, 1e-8])[:, None, None]
DF1 = np.array([0.5, 1, 2.5, 20, 1e3, 1e4])[:, None]
DF2 = np.array([1, 3.3, 30, 1e4, 1e6])


@pytest.fixture(params=[False, True], ids=["float32", "float64"])
def rtol(request):
    with jax.enable_x64(request.param):
        yield 1e-7 if request.param else 1e-4


def test_f_matches_scipy(rtol):
    x = stats.f.isf(TAILS, DF1, DF2)
    log_tail = stats.f.logsf(x, DF1, DF2)
    np.testing.assert_allclose(quantiles.f_upper_quantile(log_tail, DF1, DF2), x, rtol=rtol)
    np.testing.assert_allclose(quantiles.f_log_tail(x, DF1, DF2), log_tail, rtol=rtol)


def test_chi2_and_t_match_scipy(rtol):
    tails, df = np.broadcast_arrays(TAILS + 0.01 * (TAILS == 0.5), DF1 + 0.5, DF2)[:2]
    for law, quantile, log_tail in [
        (stats.chi2, quantiles.chi2_upper_quantile, quantiles.chi2_log_tail),
        (stats.t, quantiles.t_upper_quantile, quantiles.t_log_tail),
    ]:
        x = law.isf(tails, df)
        np.testing.assert_allclose(quantile(np.log(tails), df), x, rtol=rtol)
        np.testing.assert_allclose(log_tail(x, df), np.log(tails), rtol=rtol)


def test_tails_too_small_for_a_float_match_closed_forms(rtol):
    x = np.array([300.0, 1e4, 1e8] * 3)
    df = np.repeat([1, 2, 4], 3)
    exact = np.select(
        [df == 1, df == 2],
        [np.log(2) + special.log_ndtr(-np.sqrt(x)), -x / 2],
        np.log1p(x / 2) - x / 2,
    )
    np.testing.assert_allclose(quantiles.chi2_log_tail(x, df), exact, rtol=rtol)
    np.testing.assert_allclose(quantiles.chi2_upper_quantile(exact, df), x, rtol=rtol)


def test_ends_and_nan():
    x, log_tail = np.array([0, np.inf, np.nan] * 3), np.array([0, -np.inf, np.nan] * 3)
    np.testing.assert_array_equal(quantiles.chi2_log_tail(x, np.full(9, 3)), log_tail)
    np.testing.assert_array_equal(quantiles.chi2_upper_quantile(log_tail, np.full(9, 3)), x)


@pytest.mark.parametrize("df2", [9.0, np.inf])
def test_quantile_gradient_matches_finite_differences(df2):
    def exact(log_tail, df1, df2):
        return stats.f.isf(np.exp(log_tail), df1, min(df2, 1e7))

    point = np.array([-3.0, 4.5, df2])
    slopes = [(exact(*point + h) - exact(*point - h)) / 2e-3 for h in 1e-3 * np.eye(3)]
    got = jax.grad(quantiles.f_upper_quantile, (0, 1, 2))(*point)
    np.testing.assert_allclose(got, slopes, rtol=1e-3, atol=1e-5)


def test_the_reverse_gradient_of_a_chi2_tail_is_minus_its_hazard(rtol):
    x = np.array([0.3, 2.0, 5.0, 40.0])
    got = jax.grad(lambda x: quantiles.chi2_log_tail(x, 3).sum())(x)
    np.testing.assert_allclose(got, -stats.chi2.pdf(x, 3) / stats.chi2.sf(x, 3), rtol=10 * rtol)
