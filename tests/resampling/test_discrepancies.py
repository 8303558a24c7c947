import dcor
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jprob
from tests.resampling.oracles import mmd


@pytest.mark.parametrize(
    ("columns", "budget", "unbiased"), [(1, None, True), (2, None, False), (12, 4000, True)]
)
def test_values_match_their_definitions_whole_and_in_tiles(rng, columns, budget, unbiased):
    x, y = rng.normal(size=(23, columns)), rng.normal(size=(18, columns)) + 0.5
    kind = "u_statistic" if unbiased else "v_statistic"
    with jprob.memory_budget(budget):
        got = [f(x, y, unbiased=unbiased) for f in (jprob.mmd_squared, jprob.energy_distance)]
    want = mmd(x, y, unbiased=unbiased), dcor.energy_distance(x, y, estimation_stat=kind)
    np.testing.assert_allclose(got, want, rtol=1e-4)


@pytest.mark.parametrize(("columns", "budget"), [(1, None), (12, 4000)])
def test_a_far_outlier_cancels_from_the_unbiased_energy_distance(rng, columns, budget):
    x, y = rng.normal(size=(23, columns)), rng.normal(size=(18, columns)) + 1
    x[5] = 1e9
    with jprob.memory_budget(budget):
        got = jprob.energy_distance(x, y, unbiased=True)
    np.testing.assert_allclose(got, dcor.energy_distance(x, y, estimation_stat="u_statistic"), 2e-3)


def test_a_wide_scale_keeps_its_digits_and_a_bad_one_is_refused(rng):
    x, y = rng.normal(size=(2, 9, 2))
    np.testing.assert_allclose(jprob.mmd_squared(x, y, scale=1e8), mmd(x, y, 1e8), rtol=1e-4)
    with pytest.raises(ValueError, match="scale must be positive"):
        jprob.mmd_squared(x, y, scale=0)


def on_an_axis(values):
    """The same distances in two columns, which are summed pair by pair and not sorted."""
    return jnp.stack([values, 0 * values], axis=1)


@pytest.mark.parametrize("form", [np.asarray, on_an_axis])
def test_large_sorted_samples_of_one_law_keep_their_digits(rng, form):
    x, y = np.sort(rng.normal(size=4001)), np.sort(rng.normal(size=3000))
    want = stats.energy_distance(x, y) ** 2
    np.testing.assert_allclose(jprob.energy_distance(form(x), form(y)), want, 1e-3)


def test_the_upper_tail_keeps_as_many_digits_as_the_lower(rng):
    x, y = rng.normal(size=4001), rng.normal(size=3000)
    x[0] = 1e9
    for sign in (1, -1):
        want = stats.energy_distance(sign * x, sign * y) ** 2
        np.testing.assert_allclose(jprob.energy_distance(sign * x, sign * y), want, 1e-6)


def test_large_integers_odd_units_and_one_point():
    x, y = np.arange(9), np.arange(9) ** 2
    want = stats.energy_distance(x, y) ** 2
    np.testing.assert_allclose(jprob.energy_distance(x + 10**17, y + 10**17), want, rtol=1e-5)
    np.testing.assert_allclose(jprob.energy_distance(x * 1e-30, y * 1e-30), want * 1e-30, 1e-5)
    assert jprob.energy_distance(np.ones(9), np.ones(9)) == 0
    assert jprob.mmd_squared(np.ones(9), np.ones(9)) == 0


@pytest.mark.parametrize(
    ("form", "unbiased"), [(jnp.asarray, False), (jnp.asarray, True), (on_an_axis, False)]
)
def test_gradient_with_repeated_rows_is_the_sum_of_signs(rng, form, unbiased):
    x, y = rng.integers(4, size=23) - 2.0, rng.integers(4, size=18) - 2.0
    x[x == 0] = -0.0

    def energy(x, y):
        return jprob.energy_distance(form(x), form(y), unbiased=unbiased)

    with jprob.memory_budget(4000):
        gradients = jax.jit(jax.grad(energy, (0, 1)))(x, y)
    for got, (a, b) in zip(gradients, [(x, y), (y, x)], strict=True):
        slopes = np.sign(a[:, None] - b).mean(1) - np.sign(a[:, None] - a).sum(1) / (
            len(a) - unbiased
        )
        np.testing.assert_allclose(got, 2 * slopes / len(a), atol=1e-6)


def test_memory_under_grad_is_far_below_a_matrix():
    x = jax.ShapeDtypeStruct((30_000, 3), np.float32)
    gradient = jax.jit(jax.grad(lambda x, y: jprob.mmd_squared(x, y, scale=1.0), (0, 1)))
    assert gradient.lower(x, x).compile().memory_analysis().temp_size_in_bytes < 2**25
