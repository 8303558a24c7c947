import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import Array
from jax.scipy.stats import norm
from scipy import stats

import jprob
from jprob.core.results import Result

KEY = jax.random.key(0)
N = 20_000


class Outcome(Result):
    pvalue: Array


def z_test(key, shift):
    return norm.sf(shift + jax.random.normal(key))


def assert_near(rate, truth):
    assert np.all(np.abs(rate - truth) <= 4 * np.sqrt(truth * (1 - truth) / N))


def test_power_is_that_of_the_z_test_with_scipys_exact_interval():
    shifts = np.array([-9, 0, 1, 2.5, 9])
    study = jprob.power(KEY, z_test, {"shift": shifts}, n_replicates=N, confidence_level=0.9)
    assert_near(study.rate, stats.norm.sf(stats.norm.isf(0.05) - shifts))
    for row in study.to_pandas().itertuples():
        exact = stats.binomtest(row.n_events, N).proportion_ci(0.9)
        np.testing.assert_allclose([row.low, row.high], exact, atol=1e-9)
        assert row.stderr == pytest.approx(np.sqrt(row.rate * (1 - row.rate) / N))


def test_a_pvalue_equal_to_the_level_rejects():
    grid = {"count": [50, 51]}
    study = jprob.power(KEY, lambda key, count: count / 1000, grid, n_replicates=1, level=0.05)
    assert study.rate.tolist() == [1, 0]


def test_a_failure_is_never_an_acceptance_and_spoils_only_its_own_outcome():
    def fn(key, share):
        bad = jax.random.uniform(key) < share
        return {
            "nan": jnp.where(bad, jnp.nan, 0.01),
            "status": Outcome(pvalue=jnp.where(bad, 0.9, 0.01), status=2 * bad),
            "decision": (~bad, 2 * bad),
            "sound": 0.5,
        }

    with pytest.warns(jprob.FailedReplicatesWarning):
        study = jprob.power(KEY, fn, {"share": [0, 0.5, 1]}, n_replicates=200)
    lost = study.sweep.failed.sum(-1)
    assert lost[0] == 0 < lost[1] < lost[2] == 200
    for name in ("nan", "status", "decision"):
        np.testing.assert_array_equal(study.rate[name], [1, 1, np.nan])
        np.testing.assert_array_equal(study.n_failed[name], lost)
        worst = [stats.binomtest(200 - k, 200).proportion_ci().low for k in lost]
        np.testing.assert_allclose(study.low[name], worst, atol=1e-9)
        np.testing.assert_array_equal(study.high[name], 1)
    assert study.n_failed["sound"].sum() == study.n_events["sound"].sum() == 0
    assert "n_failed" in repr(study)


def test_a_stored_study_serves_another_level(tmp_path):
    for level in (0.05, 0.2):
        study = jprob.power(
            KEY, z_test, {"shift": [0]}, n_replicates=N, level=level, store=tmp_path
        )
        assert_near(study.rate, level)


def test_a_normal_interval_with_an_estimated_variance_covers_as_students_t_says():
    def interval(key, n, mu):
        x = mu + jax.random.normal(key, (n,))
        half = 1.96 * jnp.std(x, ddof=1) / np.sqrt(n)
        return x.mean() - half, x.mean() + half

    grid = {"n": [3, 10], "mu": [0, 5]}
    study = jprob.coverage(KEY, interval, grid, n_replicates=N, truth=lambda n, mu: mu, static="n")
    assert_near(study.rate, 1 - 2 * stats.t.sf(1.96, [[2], [9]]))


def test_coverage_takes_arrays_one_sided_intervals_sets_and_failures():
    def fn(key):
        z = jax.random.normal(key)
        widths = jnp.array([1.0, 2.0])
        return {
            "array": (z - widths, z + widths, 0),
            "one-sided": (-jnp.inf, z + 1, 0),
            "set": (z**2 < 1, jprob.Status.OK),
            "covered": (jnp.log(z) * 0 - 1, 1, 0),
        }

    with pytest.warns(jprob.FailedReplicatesWarning):
        table = jprob.coverage(KEY, fn, {}, n_replicates=N).to_pandas().set_index("outcome")
    names = ["array[0]", "array[1]", "one-sided", "set", "covered"]
    assert_near(table["rate"][names].to_numpy(), np.array([0.6827, 0.9545, 0.8413, 0.6827, 1]))
    assert_near(table["n_failed"][names].to_numpy() / N, np.array([0, 0, 0, 0, 0.5]))


@pytest.mark.parametrize(
    ("study", "output", "options", "message"),
    [
        (jprob.power, jnp.array(True), {}, "bare boolean"),
        (jprob.power, jnp.array(1), {}, "p-values"),
        (jprob.power, 2.5, {}, "needs p-values"),
        (jprob.power, (0.3, 0.5), {}, "p-values"),
        (jprob.power, (True, 0.5), {}, "status must be"),
        (jprob.power, 0.5, {"level": 5}, "level"),
        (jprob.power, 0.5, {"confidence_level": 95}, "confidence_level"),
        (jprob.coverage, True, {}, "bare boolean"),
        (jprob.coverage, (0.0, 1.0), {}, "truth="),
        (jprob.coverage, (0.0, 1.0, 0.5), {"truth": 0}, "truth="),
        (jprob.coverage, (np.zeros(2), np.ones(2)), {"truth": np.zeros((2, 1))}, "one shape"),
    ],
)
def test_what_is_not_an_outcome_is_refused(study, output, options, message):
    with pytest.raises(ValueError, match=message):
        study(KEY, lambda key: output, {}, n_replicates=1, **options)


def test_the_independence_test_keeps_its_level_and_its_failures_are_counted():
    def fn(key, signal):
        data_key, test_key = jax.random.split(key)
        x, noise = jax.random.normal(data_key, (2, 12))
        y = signal * x + noise
        return jprob.independence_test(test_key, x, y, statistic="dcov", n_resamples=19)

    with pytest.warns(jprob.FailedReplicatesWarning, match="signal=inf"):
        study = jprob.power(KEY, fn, {"signal": [0, np.inf]}, n_replicates=N)
    assert_near(study.rate[0], 0.05)
    assert study.n_failed.tolist() == [0, N]
