import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import signal

import jprob
from jprob.change.model import as_watched_model
from jprob.change.refitting import Refitter

KEY = jax.random.key(0)
LOSS = jprob.losses.squared_error


def autoregression(rng, coefficients):
    series = [0.0]
    for coefficient in coefficients:
        series.append(coefficient * series[-1] + rng.normal())
    return np.array(series[:-1]), np.array(series[1:])


def refitted(loss, params, data):
    model, data, _ = as_watched_model(loss, params, data, None, False)
    return Refitter(model, data).on_all_rows().params


@pytest.mark.parametrize("covariate", ["autocorrelated", "spread doubles", "far from zero"])
def test_rough_params_give_the_statistics_of_the_optimum(rng, covariate):
    # The shapes and options are those of the contract's rows.
    n = 48
    x = rng.normal(size=(n, 2))
    if covariate == "autocorrelated":
        x = signal.lfilter([1], [1, -0.9], x, axis=0)
    elif covariate == "spread doubles":
        x[n // 2 :] *= 2
    else:
        x = np.round(64 * x) / 64 + 16384
    # There the columns differ by 500 roundings of their size.
    precision = 20 if covariate == "far from zero" else 1
    y = x[:, 0] + rng.normal(size=n)
    best = np.linalg.lstsq(x, y)[0]
    g, splits = x * (x @ best - y)[:, None], np.arange(4, 44)
    sums, inverse = np.cumsum(g, axis=0)[splits - 1], np.linalg.inv(g.T @ g)
    path = np.sum(sums @ inverse * sums, axis=1) * n**2 / (splits * (n - splits))
    new = x[0] * (x[0] @ best - 2.0)
    reading = n / (n + 1) * new @ np.linalg.solve(g.T @ g + np.outer(new, new), new)
    for rough in (best, best + 0.05, best - 30):
        result = jprob.change_test(KEY, LOSS, rough, (x, y), statistic="linear", n_resamples=19)
        np.testing.assert_allclose(result.path, path, rtol=2e-3 * precision, atol=1e-3 * precision)
        state = jprob.monitor_init(LOSS, rough, (x, y), decorrelate=False)
        state = jprob.monitor_update(state, (x[0], 2.0))[0]
        np.testing.assert_allclose(state.statistic, reading, rtol=1e-3 * precision)


def test_a_logistic_fit_is_finished_despite_repeated_and_nearly_collinear_columns(rng):
    def loss(w, row):
        return jnp.logaddexp(0, row[0] @ w) - row[1] * (row[0] @ w)

    z = rng.normal(size=(400, 2))
    x = np.column_stack([np.ones(400), 1000 + z[:, 0], z[:, 1], z[:, 1]])
    y = 1.0 * (z.sum(axis=1) > rng.logistic(size=400))
    best = sm.Logit(y, x[:, :3]).fit(disp=False).llf
    got = jax.jit(lambda w: refitted(loss, w, (x, y)))(np.array([0, 0, -2.0, -2.0]))
    # Within a tenth of a standard error. Rounding the gradient alone moves it by a fiftieth.
    assert 2 * (best - sm.Logit(y, x).loglike(np.asarray(got, float))) < 0.1**2


def test_the_optimum_has_its_second_derivative(rng):
    y = rng.exponential(size=20)

    def log_mean(shift):
        return refitted(lambda a, y: jnp.exp(a) - a * y, 1.0, y + shift)

    second = jax.jit(jax.jacfwd(jax.jacfwd(log_mean)))(0.0)
    np.testing.assert_allclose(second, -1 / y.mean() ** 2, rtol=1e-3)


def test_a_wide_model_loses_its_error_without_fitting_the_noise(rng):
    factor = signal.lfilter([1], [1, -0.9], rng.normal(size=100))
    x, y = factor[:, None] + rng.normal(size=(100, 300)), rng.normal(size=100)
    fit = jax.jit(lambda w: refitted(LOSS, w, (x, y)))
    assert np.std(x @ fit(np.full(300, 0.01))) < 0.5 < 5 < np.std(x @ np.full(300, 0.01))
    assert np.std(y - x @ fit(np.zeros(300))) > 0.8


@pytest.mark.parametrize("coefficients", [(0.8, -0.3), (0.9, -0.9)])
def test_one_change_in_an_autoregression_is_found_once(rng, coefficients):
    found = [
        jprob.find_changes(
            KEY, LOSS, 0.0, autoregression(rng, np.repeat(coefficients, 500)), n_resamples=59
        ).locations.tolist()
        for _ in range(40)
    ]
    once = [locations[0] for locations in found if len(locations) == 1]
    assert len(once) >= 34
    assert np.median(np.abs(np.array(once) - 500)) < 10


def test_a_loss_with_no_curvature_is_refused_far_from_its_optimum_but_not_at_a_kink():
    def run(median, y):
        options = {"statistic": "linear", "calibration": "published"}
        return jprob.change_test(KEY, absolute_error, median, y, **options)

    def absolute_error(median, y):
        return jnp.abs(y - median)

    y = 100.0 + (np.arange(60) >= 23)
    assert run(100.5, y).location == 23
    with pytest.raises(ValueError, match="far from the optimum"):
        run(0.0, y)
    for tied in (0.0, 100.0):
        assert run(tied, tied + (np.arange(60) % 20 == 0)).status == jprob.Status.OK
