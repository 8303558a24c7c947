import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jprob
from jprob.resampling import draws
from tests.resampling.oracles import assert_level

KEY = jax.random.key(0)


def gap(x, y):
    return jnp.abs(x.mean() - y.mean())


def gaps(x, y):
    return [gap(x, y), 1e20 * gap(x**2, y**2), 1.0]


@pytest.mark.parametrize(
    ("draw", "n", "n_outcomes", "observed"),
    [
        (draws.shuffles, 4, 24, [0, 1, 2, 3]),
        (functools.partial(draws.shuffles_in_groups, 3), 6, 36, [0, 1, 2, 0, 1, 2]),
        (functools.partial(draws.splits, 2), 6, math.comb(6, 2), [1, 1, 0, 0, 0, 0]),
        (lambda *args: jnp.sort(draws.few_of(7, *args)), 3, math.comb(7, 3), [0, 1, 2]),
    ],
)
def test_every_rearrangement_is_equally_likely(rng, draw, n, n_outcomes, observed):
    bits = rng.integers(2**32, size=(n, 20_000), dtype=np.uint32)
    drawn = np.asarray(jax.jit(draw)(bits, np.arange(20_000) == 0)).reshape(20_000, -1)
    counts = np.unique(drawn[1:], axis=0, return_counts=True)[1]
    assert drawn[0].tolist() == observed
    assert len(counts) == n_outcomes
    assert stats.chisquare(counts).pvalue > 1e-3


def test_a_users_statistic_matches_scipys_exact_test_despite_rounded_ties():
    x, y = np.array([0.1, 0.2, 0.3, 0.3, 0.7]) + 1, np.array([0.3, 0.1, 0.6, 0.7, 0.7, 0.2]) + 1
    exact = stats.permutation_test(
        (np.round(10 * x), np.round(10 * y)),
        lambda x, y: abs(x.mean() - y.mean()),
        alternative="greater",
    )
    result = jprob.two_sample_test(KEY, x, y, statistic=gap, n_resamples=19_999)
    assert abs(result.pvalue - exact.pvalue) < 4 * np.sqrt(0.25 / 20_000)


def test_pooling_takes_the_largest_standard_score_and_skips_a_constant(rng):
    x, y = rng.normal(size=(2, 12))

    def values(statistic):
        result = jprob.two_sample_test(KEY, x, y, statistic=statistic, n_resamples=99)
        return np.append(result.statistic, result.null_distribution)

    scores = [stats.zscore(values(f)) for f in (gap, lambda x, y: gap(x**2, y**2))]
    np.testing.assert_allclose(values(gaps), np.max(scores, axis=0), atol=1e-4)


def test_stopping_early_follows_besag_and_clifford_on_the_same_resamples(rng):
    x, y = rng.normal(size=(2, 12))
    stops = []
    for shift in (0, 0.3, 0.6, 5):
        run = functools.partial(jprob.two_sample_test, KEY, x + shift, y, n_resamples=99)
        full, early = run(statistic=gap), run(statistic=gap, stop_after=7)
        hits = 1 + np.flatnonzero(full.null_distribution >= full.statistic)
        used, want = (hits[6], 7 / hits[6]) if len(hits) >= 7 else (99, full.pvalue)
        assert early.n_resamples == used
        np.testing.assert_allclose(early.pvalue, want, rtol=1e-6)
        np.testing.assert_allclose(
            early.null_distribution[:used], full.null_distribution[:used], atol=1e-5
        )
        assert np.isnan(early.null_distribution[used:]).all()
        stops.append(used)
    assert min(stops) < 99 == max(stops)


def test_pooled_statistics_keep_their_level_when_stopped_early(rng):
    def test(key, x, y):
        return jprob.two_sample_test(key, x, y, statistic=gaps, n_resamples=99, stop_after=5)

    results = jax.jit(jax.vmap(test))(jax.random.split(KEY, 3000), *rng.normal(size=(2, 3000, 8)))
    for level in (0.02, 0.05, 0.25):
        assert_level(results.pvalue, level)
    assert np.mean(results.n_resamples) < 25


@pytest.mark.parametrize("stop_after", [None, 50])
def test_a_nan_in_one_resample_is_refused(stop_after):
    x = np.arange(12.0)
    with pytest.raises(ValueError, match="NaN or infinite on the data or on a resample"):
        jprob.two_sample_test(
            KEY, x, -x, statistic=lambda x, y: jnp.log(x.sum()), stop_after=stop_after
        )


def test_the_plot_shows_the_resamples_used_and_the_observed_value():
    x = np.arange(12.0)
    result = jprob.two_sample_test(KEY, x, x + 2, statistic=gap, n_resamples=99, stop_after=7)
    ax = jprob.plot.null_distribution(result)
    assert sum(bar.get_height() for bar in ax.patches) == result.n_resamples < 99
    assert ax.lines[0].get_xdata()[0] == pytest.approx(2)
    with pytest.raises(ValueError, match="expected a test"):
        jprob.plot.null_distribution(x)
