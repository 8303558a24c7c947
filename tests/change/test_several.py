import jax
import numpy as np
import pytest

import jprob

KEY = jax.random.key(0)
N = 600


def find(scores):
    return jprob.find_changes_from_scores(KEY, scores, n_resamples=59, max_changes=8, resolution=5)


def steps(locations, values):
    return np.repeat(values, np.diff([0, *locations, N]), axis=0)


def test_noise_free_steps_are_found_to_the_row_and_a_constant_has_none():
    result = find(steps([23, 301, 444], [[0, 1], [1, 1], [1, 0.3], [0, 0.3]]))
    assert result.locations.tolist() == [23, 301, 444]
    assert result.component_names == (("scores[0]",), ("scores[1]",), ("scores[0]",))
    nothing = find(np.ones((N, 2)))
    assert (nothing.locations.shape, nothing.component_names, nothing.pvalue) == ((0,), (), 1)


@pytest.mark.parametrize(
    ("locations", "values"),
    [
        pytest.param([287, 331], [0, 3, 0], id="short bump"),
        pytest.param([152, 403], [0, 1e3, 1e3 + 2], id="small beside huge"),
        pytest.param([99, 202, 297, 404, 498], [0, 2, 4, 6, 8, 10], id="staircase"),
        pytest.param([75, 150, 225, 300, 375, 450, 525], [0, 2] * 4, id="teeth"),
    ],
)
def test_the_usual_hard_patterns_are_recovered(rng, locations, values):
    signal = steps(locations, np.outer(values, [1, 0]))
    found = [np.asarray(find(signal + rng.normal(size=(N, 2))).locations) for _ in range(20)]
    exact = [len(f) == len(locations) and np.abs(f - locations).max() <= 10 for f in found]
    assert sum(exact) >= 16


@pytest.mark.parametrize("noise", ["gaussian", "t3", "rare events", "variance jumps"])
def test_false_alarms_are_rare(rng, noise):
    shape = (100, N, 2)
    draws = {
        "gaussian": rng.normal(size=shape),
        "t3": rng.standard_t(3, shape),
        "rare events": rng.random(shape) < 0.05,
        "variance jumps": rng.normal(size=shape) * steps([450], [[1], [5]]),
    }[noise]
    assert sum(int(find(scores).n_changes) > 0 for scores in draws) <= 12


def test_more_changes_than_the_cap_is_an_error(rng):
    with pytest.raises(jprob.NumericalError, match="more than 8 changes"):
        find(steps(range(50, N, 50), [[0, 0], [9, 0]] * 6) + rng.normal(size=(N, 2)))


def test_options_that_could_find_nothing_are_refused():
    with pytest.raises(ValueError, match="never reject"):
        jprob.find_changes_from_scores(KEY, np.arange(50), n_resamples=9)
    with pytest.raises(ValueError, match="no split"):
        jprob.find_changes_from_scores(KEY, np.arange(50), resolution=50)


def test_the_plot_marks_each_change_at_the_last_time_before_it():
    result = find(steps([23, 301], [[0, 1], [1, 1], [1, 0]]))
    ax = jprob.plot.change_path(result, times=np.datetime64("2020-01-01") + np.arange(N))
    assert [text.get_text() for text in ax.get_legend().get_texts()][2:] == [
        "change after 2020-01-23: scores[0]",
        "change after 2020-10-27: scores[1]",
    ]
    assert ax.lines[1].get_ydata()[0] == result.threshold
    ax.figure.canvas.draw()
