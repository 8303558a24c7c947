import math

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.datasets import nile

import jprob
from jprob.change import bootstrap, signs, statistics, whitening

KEY = jax.random.key(0)
N, D = 200, 9
SPLITS = np.arange(20, 181)


def run(scores, **options):
    return jprob.change_test_from_scores(KEY, scores, **options)


def brute_force(sums, variances, level=0.05):
    """Per split: R of all components, the scaled linear statistic, and the scan statistic."""
    (m, d), rows = sums.shape, []
    for s, v in zip(sums, variances, strict=True):
        order, scans = np.argsort(-(s**2) / np.diag(v)), []
        for p in range(1, math.isqrt(d) + 1):
            chosen = order[:p]
            form = s[chosen] @ np.linalg.solve(v[np.ix_(chosen, chosen)], s[chosen])
            q = stats.chi2.isf(level / (2 * m * math.comb(d, p) * (p + 1) ** 2), p)
            scans.append((form - p) / (q - p))
        form = s @ np.linalg.solve(v, s)
        rows.append([form, (form - d) / (stats.chi2.isf(level / (2 * m), d) - d), max(scans)])
    return np.array(rows).T


def outer_product_paths(scores, splits=SPLITS, flips=1.0, block_size=1):
    n, g = len(scores), scores - scores.mean(axis=0)
    blocks = np.add.reduceat(g, np.arange(0, n, block_size))
    signed = g * np.reshape(flips, (-1, 1))
    sums = np.array([signed[t:].sum(0) - (n - t) / n * signed.sum(0) for t in splits])
    return brute_force(sums, [t * (n - t) / n**2 * blocks.T @ blocks for t in splits])


@pytest.fixture
def scores(rng):
    return rng.normal(size=(N, D)) @ (np.eye(D) + 0.2 * rng.normal(size=(D, D)))


def test_the_statistics_match_their_definitions(scores):
    scores[120:, 3] += 0.9
    path, linear, scan = outer_product_paths(scores)
    result = run(scores)
    np.testing.assert_allclose(result.path, path, rtol=1e-4)
    np.testing.assert_allclose(result.statistic_path, np.maximum(linear, scan), atol=1e-4)
    assert result.location == SPLITS[np.argmax(np.maximum(linear, scan))]
    assert result.splits.tolist() == SPLITS.tolist()
    assert result.pvalue == np.float32(
        (1 + np.sum(result.null_distribution >= result.statistic)) / 1e3
    )
    assert np.sum(result.null_distribution > result.threshold) == 49
    published = run(scores, statistic="scan", calibration="published")
    np.testing.assert_allclose(published.statistic, scan.max(), rtol=1e-4)
    at_its_pvalue = run(
        scores, statistic="scan", calibration="published", level=float(published.pvalue)
    )
    np.testing.assert_allclose(at_its_pvalue.statistic, 1, rtol=1e-3)


@pytest.mark.parametrize(("d", "block_size"), [(4, 1), (4, 7), (50, 1)])
def test_each_resample_is_the_statistic_of_the_flipped_scores(rng, d, block_size):
    n, splits, keys = 301, range(70, 257), jax.random.split(KEY, 2)
    scores = rng.normal(size=(n, d)) + rng.normal(size=(n, 1))
    scores -= scores.mean(axis=0)

    @jax.jit
    def resample(scores):
        white = whitening.whiten(scores, block_size)
        scales = statistics.scales_of("auto", d, len(splits), 0.05, white.rank, white.rank)
        words = signs.draw_words(keys, -(-n // (32 * block_size)))
        flips = signs.signs_at(words, np.arange(32)).reshape(-1, 2)[np.arange(n) // block_size]
        return bootstrap.null_distribution(keys, white, scales, splits, block_size), flips

    null, flips = resample(scores)
    want = [outer_product_paths(scores, splits, e, block_size)[1:].max() for e in np.array(flips).T]
    np.testing.assert_allclose(null, want, rtol=1e-3)


def test_the_information_normaliser_matches_its_definition_for_a_watched_subset(rng):
    x = np.column_stack([np.ones(N), rng.normal(size=(N, 4)) * np.linspace(1, 3, N)[:, None]])
    y = x[:, 2] * 0.3 * (np.arange(N) >= 120) + rng.normal(size=N)
    fitted = np.linalg.lstsq(x, y)[0]
    g = x * (x @ fitted - y)[:, None]
    after = np.array([x[t:].T @ x[t:] for t in SPLITS])
    variances = (after - after @ np.linalg.inv(x.T @ x) @ after)[:, 1:, 1:]
    path, linear, scan = brute_force(np.array([g[t:, 1:].sum(0) for t in SPLITS]), variances)
    result = jprob.change_test(
        KEY,
        jprob.losses.squared_error,
        fitted + 0.3,
        (x, y),
        normalizer="information",
        watch=range(1, 5),
    )
    np.testing.assert_allclose(result.path, path, rtol=1e-3)
    np.testing.assert_allclose(result.statistic, max(linear.max(), scan.max()), rtol=1e-3)
    # The union bound is conservative, but not by orders of magnitude.
    assert 0.5 < result.threshold < 1


def test_the_nile_changes_after_1898_and_a_step_is_found_to_the_row():
    flow = nile.load_pandas().data
    result = run(flow[["volume"]])
    assert flow.year[int(result.location) - 1] == 1898
    assert result.component_names == ("volume",)
    np.testing.assert_allclose(result.path.max(), 43.6554, rtol=1e-5)  # R's strucchange
    step = run((np.arange(60) >= 23) * 1.0)
    assert (step.location, step.pvalue) == (23, np.float32(0.001))
    constant = run(np.full(100, 0.1))
    assert (constant.pvalue, constant.statistic, constant.component_names) == (1, 0, ())


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**31), st.floats(-25, 25), st.floats(-1e9, 1e9))
def test_units_and_shifts_leave_the_pvalue_alone(seed, exponent, shift):
    scores = np.random.default_rng(seed).normal(size=(N, D))
    moved = (scores + shift) * 10 ** (exponent * np.linspace(-1, 1, D))
    assert abs(run(moved).pvalue - run(scores).pvalue) <= 1.5e-3


def test_dependent_and_constant_columns_add_nothing_but_nearly_collinear_ones_count(scores):
    padded = np.column_stack([scores[:, :5], scores[:, :2].sum(1), scores[:, 0], np.ones((N, 2))])
    result = run(padded)
    assert result.rank == 5
    np.testing.assert_allclose(result.path, outer_product_paths(scores[:, :5])[0], rtol=1e-3)
    close = np.column_stack([scores[:, :-1], scores[:, 0] + 1e-3 * scores[:, -1]])
    np.testing.assert_allclose(run(close).path, run(scores).path, rtol=2e-3)


@pytest.mark.parametrize("noise", ["gaussian", "t3", "variance jumps"])
def test_the_level_holds(rng, noise):
    draws = rng.standard_t(3, (200, N, D)) if noise == "t3" else rng.normal(size=(200, N, D))
    draws[:, 150:] *= 4 if noise == "variance jumps" else 1
    pvalues = np.array([run(scores, n_resamples=59).pvalue for scores in draws])
    assert stats.binomtest(int(np.sum(pvalues <= 0.05)), 200, 0.05).pvalue > 0.001
    assert stats.binomtest(int(np.sum(pvalues <= 0.5)), 200, 0.5).pvalue > 0.001


def test_components_are_the_changed_ones_not_those_correlated_with_them(rng):
    covariance = 0.4 * np.eye(D) + 0.6
    scores = rng.multivariate_normal(np.zeros(D), covariance, N)
    scores[100:] += 2 * (covariance[2] - covariance[6])
    assert run(pd.DataFrame(scores, columns=list("abcdefghi"))).component_names == ("c", "g")


def test_a_small_memory_budget_changes_no_draw(scores):
    with jprob.memory_budget(2**18):
        batched = run(scores)
    np.testing.assert_allclose(batched.null_distribution, run(scores).null_distribution, atol=1e-5)
    with jprob.memory_budget(2**12), pytest.raises(ValueError, match="memory"):
        run(scores)


def test_scores_that_span_every_row_are_refused(rng):
    with pytest.raises(jprob.NumericalError, match="sketch="):
        run(rng.normal(size=(4, 3)), sketch=None, statistic="linear", n_resamples=1)


@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        ("trim must be", {"trim": 0.6}),
        ("statistic must be", {"statistic": "max"}),
        ("3 blocks", {"block_size": 100}),
        ("sketch must be", {"sketch": 0}),
        ("information must have shape", {"information": np.ones((N, D))}),
    ],
)
def test_bad_options_are_named(scores, pattern, options):
    with pytest.raises(ValueError, match=pattern):
        run(scores, **options)
