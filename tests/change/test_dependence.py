"""The defaults on dependent scores. The shapes and options are those of the other files."""

import jax
import numpy as np
import pytest
from scipy import signal, stats

import jprob
from jprob.change.dependence import decorrelation
from tests.change import test_monitor, test_several
from tests.change.test_offline import D, N

TIME = np.arange(N) / N
# The MA and AR polynomials, and how many directions have them.
PROCESSES = {
    "AR 0.4": ([1], [1, -0.4], D),
    "AR 0.8": ([1], [1, -0.8], D),
    "AR -0.6": ([1], [1, 0.6], D),
    "MA 0.5": ([1, 0.5], [1], D),
    "AR 0.8 in one direction": ([1], [1, -0.8], 1),
}


def draw(rng, process, shape):
    ma, ar, count = PROCESSES[process]
    rows = rng.normal(size=(shape[0], 50 + shape[1], shape[2]))
    rows[..., :count] = signal.lfilter(ma, ar, rows[..., :count], axis=1)
    return rows[:, 50:] @ rng.normal(size=(shape[2], shape[2]))


def run(scores, seed=0):
    return jprob.change_test_from_scores(jax.random.key(seed), scores, n_resamples=59)


def alarms(draws):
    return sum(bool(run(scores, seed).pvalue <= 0.05) for seed, scores in enumerate(draws))


def most_alarms(n_draws):
    return stats.binom.isf(0.001, n_draws, 0.05)


def test_corrected_rows_are_white_and_have_the_long_run_covariance(rng):
    n, mixing = 20_000, np.array([[1, 0.5], [-2e3, 1e3]]).T
    first = signal.lfilter([1], [1, -0.5, -0.2], rng.normal(size=n))
    noise = np.column_stack([first, rng.normal(size=n)]) @ mixing
    steps = np.outer(np.arange(n) // 5000 % 2, [4, 0]) @ mixing
    corrections, lags = jax.jit(decorrelation)(noise + steps)
    rows = (noise + np.asarray(corrections)) @ np.linalg.inv(mixing)
    assert lags >= 2
    np.testing.assert_allclose(np.std(rows, axis=0), [1 / 0.3, 1], rtol=0.1)
    assert np.abs(np.corrcoef(rows[1:].T, rows[:-1].T)[:2, 2:]).max() < 0.1


@pytest.mark.parametrize("process", PROCESSES)
def test_the_level_holds_and_a_step_is_still_found(rng, process):
    draws = draw(rng, process, (120, N, D))
    assert alarms(draws) <= most_alarms(120)
    step = 4 * draws[:20, :, :1].std(axis=1, keepdims=True) * np.outer(TIME >= 0.6, np.eye(D)[0])
    results = [run(scores) for scores in draws[:20] + step]
    assert sum(r.pvalue <= 0.05 and abs(r.location - 120) <= 5 for r in results) >= 18


@pytest.mark.parametrize(
    "mean",
    [2 * (4 * TIME // 1 % 2), 3 * TIME, 100 * TIME, 10 * np.sin(9 * TIME)],
    ids=["three steps", "drift", "steep drift", "wave"],
)
def test_a_trend_is_not_taken_for_dependence(rng, mean):
    assert alarms(rng.normal(size=(20, N, D)) + np.outer(mean, np.eye(D)[0])) >= 19


def test_a_dependent_column_hides_no_change_in_another(rng):
    draws = rng.normal(size=(20, N, D)) + 1.2 * np.outer(TIME >= 0.5, np.eye(D)[1])
    draws[..., 0] = signal.lfilter([1], [1, -0.8], draws[..., 0], axis=1)
    assert sum(run(scores).component_names == ("scores[1]",) for scores in draws) >= 16


def test_noise_free_trends_have_no_dependence():
    for mean in (TIME >= 0.37, TIME):
        result = run(np.outer(mean, np.arange(D)))
        assert (result.lags, result.pvalue) == (0, np.float32(1 / 60))


def test_units_leave_the_autoregression_alone(rng):
    scores = draw(rng, "AR 0.8 in one direction", (1, N, D))[0]
    result, moved = run(scores), run(scores * 10 ** np.linspace(-20, 20, D))
    assert result.lags == moved.lags > 0
    np.testing.assert_allclose(moved.statistic_path, result.statistic_path, atol=1e-2)
    assert moved.pvalue == result.pvalue


@pytest.mark.parametrize("process", PROCESSES)
def test_several_changes_are_counted_right(rng, process):
    draws = draw(rng, process, (40, test_several.N, 2))
    assert sum(test_several.find(scores).n_changes > 0 for scores in draws) <= most_alarms(40)
    mean = test_several.steps([200, 350], [[0, 0], [5, 0], [0, 0]])
    counts = [test_several.find(scores / scores.std(0) + mean).n_changes for scores in draws]
    assert np.sum(np.array(counts) != 2) <= most_alarms(40)


@pytest.mark.parametrize("process", PROCESSES)
def test_the_monitor_keeps_its_level_and_sees_a_step(rng, process):
    m = test_monitor.M
    draws = draw(rng, process, (2000, 3 * m, test_monitor.D))
    assert 0.02 < test_monitor.alarms(draws).mean() < 0.075
    draws[:, 2 * m :] += 3 * draws.std(axis=1, keepdims=True)
    assert test_monitor.alarms(draws).mean() > 0.99
