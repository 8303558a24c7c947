import jax
import numpy as np
import pytest
from scipy import optimize, stats

import jprob
from jprob.change.boundary import MAX_DIMENSION, boundary

M, D = 300, 3


def loss(mean, y):
    return ((y - mean) ** 2).sum() / 2


def start(past, **options):
    return jprob.monitor_init(loss, np.zeros(past.shape[1]), past, **options)


@jax.jit
def follow(state, stream):
    return jax.lax.scan(jprob.monitor_update, state, stream)


@jax.jit
@jax.vmap
def alarms(rows):
    return follow(start(rows[:M], horizon=3 * M), rows[M:])[0].alarm


def definition(past, stream):
    rows = np.concatenate([past, stream]) - past.mean(axis=0)
    total = rows[len(past) :].sum(axis=0)
    return len(past) / len(rows) * total @ np.linalg.pinv(rows.T @ rows, rtol=1e-15) @ total


def test_boundaries_match_the_reflection_principle_and_simulation(rng):
    k = np.arange(-20, 21)

    def stays(b):
        return np.sum(
            (-1.0) ** k * np.diff(stats.norm.cdf([(2 * k - 1) * b, (2 * k + 1) * b]), axis=0)
        )

    assert boundary(1, 0.05) == pytest.approx(optimize.brentq(lambda b: stays(b) - 0.95, 1, 4) ** 2)
    assert [round(boundary(d, 0.05), 4) for d in (2, 5, 10)] == [7.2622, 12.4637, 19.7969]
    # In many dimensions the norm grows steadily, so only the end of the path can be the highest.
    steps = rng.normal(size=(100, 2000, MAX_DIMENSION)).astype("float32") * np.sqrt(0.002)
    steps[0] += rng.normal(size=steps[0].shape) * np.sqrt(0.8)
    highest = np.max(np.sum(np.cumsum(steps, axis=0) ** 2, axis=2), axis=0)
    assert np.mean(highest > boundary(MAX_DIMENSION, 0.2)) == pytest.approx(0.2, abs=0.03)


def test_the_statistic_matches_its_definition_and_the_alarm_stays_raised(rng):
    past, stream = rng.normal(size=(2, M, D)) + 0.4
    stream[100:150] += 2
    stream[150:200] -= 2
    state, readings = follow(start(past, horizon=2 * M), stream)
    want = np.array([definition(past, stream[: t + 1]) for t in range(M)])
    np.testing.assert_allclose(readings.statistic, want, rtol=1e-3, atol=1e-5)
    assert state.threshold == pytest.approx(boundary(D, 0.05) / 2)
    assert state.alarm_time == 1 + np.argmax(want > state.threshold) > 100
    assert state.alarm
    assert state.statistic < state.threshold
    label = jprob.plot.change_path(readings).get_legend().get_texts()[-1].get_text()
    assert label == f"alarm at {state.alarm_time}"
    with pytest.raises(ValueError, match="horizon has passed"):
        jprob.monitor_update(state, stream[0].tolist())


def test_a_huge_outlier_and_a_long_stream_cost_no_accuracy(rng):
    past, stream = rng.normal(size=(M, D)), rng.normal(size=(500_000, D)) + 0.2 * np.eye(D)[2]
    stream[5] = [1e5, 1e5, 0]
    state, _ = follow(start(past), stream)
    np.testing.assert_allclose(state.statistic, definition(past, stream), rtol=5e-3)


def test_dependent_scores_lower_the_dimension_and_wide_ones_are_sketched(rng):
    past = rng.normal(size=(M, D))
    assert start(past[:, [0, 1, 1]]).threshold == pytest.approx(boundary(2, 0.05))
    with pytest.raises(jprob.NumericalError, match="no score varies"):
        start(np.ones((M, D)))
    past, stream = rng.normal(size=(2, M, 500))
    state = start(past, sketch=8)
    assert not follow(state, stream)[0].alarm
    assert follow(state, stream + 0.5)[0].alarm


def test_false_alarms_are_rare(rng):
    assert 0.03 < alarms(rng.normal(size=(2000, 3 * M, D))).mean() < 0.065


def test_a_bad_example_voids_the_rest_of_a_traced_stream(rng):
    past, stream = rng.normal(size=(2, M, D))
    stream[7, 1] = np.nan
    state = start(past)
    _, readings = follow(state, stream)
    assert np.array_equal(np.isnan(readings.statistic), np.arange(M) >= 7)
    assert np.array_equal(readings.status, jprob.Status.BAD_INPUT * (np.arange(M) >= 7))
    with pytest.raises(ValueError, match="one row"):
        jprob.monitor_update(state, stream)
    with pytest.raises(ValueError, match="training examples too"):
        start(past, horizon=M)
