import dcor
import jax
import numpy as np
import pytest

import jprob
from tests.resampling.oracles import assert_level, mmd

KEY = jax.random.key(0)
N_SETS = 1500


def test_two_sample_bins_keep_the_statistic_and_the_level_of_sorted_uneven_samples(rng):
    x, y = (np.sort(rng.normal(size=(N_SETS, n, 1)), axis=1) for n in (29, 43))
    y[0] += 3

    def test(*data):
        return jprob.two_sample_test(*data, statistic="mmd", scales=1, n_bins=20, n_resamples=19)

    results = jax.jit(jax.vmap(test))(jax.random.split(KEY, N_SETS), x, y)
    np.testing.assert_allclose(results.statistic[:9], list(map(mmd, x[:9], y[:9])), rtol=1e-3)
    assert results.pvalue[0] == np.float32(0.05)
    for level in (0.05, 0.5):
        assert_level(results.pvalue[1:], level)


def test_independence_bins_keep_the_statistic_and_the_level_of_sorted_uneven_pairs(rng):
    x, y = rng.normal(size=(2, N_SETS, 53))
    y[0] = x[0] ** 2
    order = np.argsort(x + y, axis=1)
    x, y = (np.take_along_axis(z, order, axis=1) for z in (x, y))

    def test(*data):
        return jprob.independence_test(*data, statistic="dcov", n_bins=16, n_resamples=19)

    # The budget makes two tiles of each group, one of them padded.
    with jprob.memory_budget(600_000), pytest.MonkeyPatch.context() as patch:
        patch.setattr("jprob.resampling.tiles.TILE_ROWS", 16)
        results = jax.jit(jax.vmap(test))(jax.random.split(KEY, N_SETS), x, y)
    want = [
        dcor.distance_covariance_sqr(a[:, None], b[:, None])
        for a, b in zip(x[:9], y[:9], strict=True)
    ]
    np.testing.assert_allclose(results.statistic[:9], want, rtol=1e-3)
    assert results.pvalue[0] == np.float32(0.05)
    for level in (0.05, 0.5):
        assert_level(results.pvalue[1:], level)


def test_each_binned_resample_is_the_hsic_of_a_real_permutation(rng):
    # With one odd x, HSIC depends only on which y it meets; its group has 8 of them.
    x, y = 1.0 * (np.arange(19) == 0), rng.normal(size=19)
    result = jprob.independence_test(KEY, x, y, statistic="hsic", scales=1, n_bins=8)
    possible = np.array([jprob.hsic(np.roll(x, shift), y) for shift in range(19)])
    gaps = np.abs(np.asarray(result.null_distribution)[:, None] / possible - 1)
    np.testing.assert_allclose(result.statistic, possible[0], rtol=1e-4)
    assert gaps.min(axis=1).max() < 1e-4
    assert len(set(gaps.argmin(axis=1))) == 8
    assert jprob.independence_test(KEY, y, 0 * x, statistic="hsic", scales=1, n_bins=8).pvalue == 1


def test_two_rows_against_thousands_are_tested_without_bins(rng):
    x, y = rng.normal(size=(2100, 1)), np.array([[1.0], [1.5]])
    result = jprob.two_sample_test(KEY, x, y, statistic="energy")
    np.testing.assert_allclose(result.statistic, dcor.energy_distance(x, y), rtol=1e-4)
    pooled = np.vstack([x, y])[:, 0]
    means, (i, j) = np.abs(pooled[:, None] - pooled).mean(1), np.triu_indices(len(pooled), 1)
    every_split = means[i] + means[j] - np.abs(pooled[i] - pooled[j]) / 2
    assert abs(result.pvalue - np.mean(every_split >= every_split[-1])) < 4 * np.sqrt(0.25 / 999)


@pytest.mark.parametrize("test", [jprob.two_sample_test, jprob.independence_test])
def test_large_samples_get_bins_and_bounded_memory_and_single_rows_are_refused(test):
    x = jax.ShapeDtypeStruct((100_003, 2), np.float32)
    program = jax.jit(lambda x, y: test(KEY, x, y).pvalue).lower(x, x).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2**27
    with pytest.raises(ValueError, match="Use fewer n_bins"):
        jax.eval_shape(lambda x, y: test(KEY, x, y, n_bins=10**6), x, x)


def test_only_kernel_statistics_of_dependence_take_bins():
    with pytest.raises(ValueError, match="take n_bins"):
        jprob.independence_test(KEY, np.arange(20), np.arange(20), statistic="etic", n_bins=8)
