import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import jprob
from jprob import Status, losses
from tests.estimation.models import (
    START,
    N,
    assert_fit,
    glm_hc3,
    naive_logistic,
    predictors,
    sample,
)

# NIST StRD, "Longley": the certified values.
LONGLEY = [
    -3482258.63459582,
    15.0618722713733,
    -0.358191792925910e-01,
    -2.02022980381683,
    -1.03322686717359,
    -0.511041056535807e-01,
    1829.15146461355,
]
CLASSIFIERS = pytest.mark.parametrize("loss", [losses.logistic, naive_logistic])


def failure(loss, x, y, match=None):
    with pytest.raises(jprob.NumericalError, match=match) as caught:
        jprob.fit(loss, START, (x, y))
    return caught.value.status


def test_longley_has_nine_digits_in_float64(float64):
    data = sm.datasets.longley.load()
    result = jprob.fit(losses.squared_error, np.zeros(7), (sm.add_constant(data.exog), data.endog))
    np.testing.assert_allclose(result.params, LONGLEY, rtol=1e-9)


@CLASSIFIERS
def test_separation_has_no_solution(loss):
    x, y = sample("logistic")
    x[:, 1] += np.sign(x[:, 1])
    assert failure(loss, x, x[:, 1] > 0, "keeps falling") == Status.NO_SOLUTION
    assert failure(loss, x, np.ones(N), "keeps falling") == Status.NO_SOLUTION
    x[:, 2] = np.tile([0] * 8 + [1] * 4, N // 12)
    y = np.tile([0, 1] * 4 + [1] * 4, N // 12)
    assert failure(loss, x, y, r"keeps falling along params\[2\]") == Status.NO_SOLUTION
    x[:, 2] = 1 - x[:, 2]  # Now the separated group is the reference.
    assert failure(loss, x, y, "keeps falling") == Status.NO_SOLUTION


def test_a_group_of_zero_counts_has_no_solution():
    x, y = sample("poisson")
    x[:, 2], y[:3] = np.arange(N) < 3, 0
    assert failure(losses.poisson, x, y, "keeps falling") == Status.NO_SOLUTION


@pytest.mark.parametrize("loss", [losses.squared_error, losses.logistic, naive_logistic])
def test_collinear_columns_have_no_solution(loss):
    x, y = sample("logistic")
    for column in (x[:, 1], 0.3 * x[:, 1] - 7, np.zeros(N)):
        collinear = np.column_stack([x[:, :2], column])
        assert failure(loss, collinear, y, "not identified") == Status.NO_SOLUTION


@CLASSIFIERS
@settings(max_examples=20, derandomize=True, deadline=None)
@given(powers=st.tuples(*[st.integers(-6, 6)] * 3))
def test_units_do_not_matter(loss, powers):
    (x, y), units = sample("logistic"), 10.0 ** np.array(powers)
    plain, scaled = jprob.fit(loss, START, (x, y)), jprob.fit(loss, START, (x * units, y))
    assert_fit(scaled, plain.params / units, plain.covariance / np.outer(units, units))
    np.testing.assert_allclose(scaled.effective_dimension, plain.effective_dimension, 1e-3)


@pytest.mark.parametrize("offset", [30, 1000, 3e4, 1e7])
@pytest.mark.parametrize("column", ["x", "y"])
def test_an_offset_is_right_or_low_precision(offset, column):
    x, y = sample("squares")
    x[:, 1] += offset * (column == "x")
    y += offset * (column == "y")
    if offset > (1000 if column == "x" else 3e4):
        assert failure(losses.squared_error, x, y, "float64") == Status.LOW_PRECISION
    else:
        peer = sm.OLS(y, x).fit(cov_type="HC3")
        result = jprob.fit(losses.squared_error, START, (x, y))
        assert_fit(result, peer.params, peer.cov_params(), 2e-2)


@pytest.mark.parametrize(
    "written",
    [list, tuple, lambda y: list(y.astype(np.float32)), lambda y: pd.Series(y, dtype=object)],
)
def test_a_response_is_read_however_it_is_written(written):
    x, y = sample("poisson")
    peer = sm.OLS(y, x).fit(cov_type="HC3")
    result = jprob.fit(losses.squared_error, START, (x, written(y.astype(int))))
    assert_fit(result, peer.params, peer.cov_params())


def test_a_nested_list_is_checked_for_rounding_by_column():
    x, y = sample("squares")
    x[0] = [1, 1.00001, 1]
    peer = sm.OLS(y, x).fit(cov_type="HC3")
    result = jprob.fit(losses.squared_error, START, (x.tolist(), y))
    assert_fit(result, peer.params, peer.cov_params())
    x[:, 1] += 1.7e9
    assert failure(losses.squared_error, x.tolist(), y, "varies too little") == Status.LOW_PRECISION


def test_a_swamped_response_on_the_device_is_low_precision():
    x, y = sample("squares")
    assert failure(losses.squared_error, x, jax.device_put(y + 1e7)) == Status.LOW_PRECISION


def test_an_outlier_is_not_taken_for_separation():
    x, y = sample("logistic")
    for label in (0, 1):
        x[0, 2], y[0] = 1e3, label
        peer = sm.GLM(y, x, sm.families.Binomial()).fit(tol=1e-13)
        covariance = glm_hc3(x, y - peer.mu, peer.mu * (1 - peer.mu))
        assert_fit(jprob.fit(losses.logistic, START, (x, y)), peer.params, covariance, 1e-2)


def test_large_counts_from_a_zero_start(rng):
    x = predictors()
    y = rng.poisson(1e5 * np.exp(x @ [0, 0.5, -0.5]))
    peer = sm.GLM(y, x, sm.families.Poisson()).fit()
    result = jprob.fit(losses.poisson, START, (x, y))
    assert_fit(result, peer.params, glm_hc3(x, y - peer.mu, peer.mu), 2e-2)


def test_an_exact_fit_has_no_error():
    x = predictors()
    result = jprob.fit(losses.squared_error, START, (x, x @ [0, 2, -1]))
    np.testing.assert_allclose([result.params, result.stderr], [[0, 2, -1], [0] * 3], atol=1e-6)


def test_a_category_of_one_gets_the_classical_error_and_a_far_outlier_is_refused(rng):
    x, y = predictors(), rng.normal(size=N)
    x[:, 2] = np.arange(N) == 0
    result = jprob.fit(losses.squared_error, START, (x, y))
    np.testing.assert_allclose(result.stderr[2], sm.OLS(y, x).fit().bse[2], 0.15)
    without = sm.OLS(y[1:], x[1:, :2]).fit(cov_type="HC3")
    np.testing.assert_allclose(result.stderr[:2], without.bse, 1e-3)
    x[:, 2] = [3e4, *rng.normal(size=N - 1)]
    assert failure(losses.squared_error, x, y, "example 0 has a leverage") == Status.LOW_PRECISION


def test_a_hessian_that_overflows_is_refused():
    x, y = sample("logistic")
    x[0, 1], y[0] = 150, 1
    stable = jprob.fit(losses.logistic, START, (x, y))
    assert stable.params[1] * 150 > 44
    # Whether autodiff overflows here depends on the version of JAX.
    if np.abs(jax.hessian(naive_logistic)(stable.params, (x[0], y[0]))).max() > 1:
        assert failure(naive_logistic, x, y, "logaddexp") == Status.LOW_PRECISION
    else:
        assert_fit(jprob.fit(naive_logistic, START, (x, y)), stable.params, stable.covariance)
