from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jprob

KEY = jax.random.key(0)
soft = partial(jprob.soft_frontier_integral, KEY)


@pytest.fixture(scope="module")
def with_gradients():
    """Compiled once, under a budget that splits the rows into blocks."""
    sample = np.zeros((1001, 2), np.float32)
    function = jax.value_and_grad(lambda x, y, epsilon: soft(x, y, epsilon=epsilon), (0, 1))
    with jprob.memory_budget(2**19):
        compiled = jax.jit(function).lower(sample, sample, np.float32(1)).compile()
    return lambda x, y, epsilon=0.1: compiled(np.float32(x), np.float32(y), np.float32(epsilon))


@pytest.fixture
def pair(rng):
    return rng.normal(size=(2, 1001, 2))


def test_sharp_bins_estimate_the_frontier_integral_and_blur_lowers_it(pair, with_gradients):
    values = [with_gradients(pair[0], pair[1] + 1, epsilon)[0] for epsilon in (0.01, 0.1, 1)]
    assert values[0] == pytest.approx(0.277, abs=0.03)  # That of these two normal laws.
    assert values[0] > values[1] > values[2] > 0
    assert values[1] == pytest.approx(float(soft(pair[0], pair[1] + 1, epsilon=0.1)), rel=1e-4)


def test_gradient_leads_back_to_the_reference(pair, with_gradients):
    x, y = pair
    assert (with_gradients(x, y + 1)[1][1].sum(axis=0) > 0).all()
    assert (
        np.sum(with_gradients(x, 2 * y)[1][1] * y) > 0 > np.sum(with_gradients(x, y / 2)[1][1] * y)
    )


def test_gradient_follows_the_units(pair, with_gradients):
    x, y = pair[0], pair[1] + 1
    want = np.array(with_gradients(x, y)[1])
    for unit in (1e-25, 1e25):
        got = np.array(with_gradients(unit * x, unit * y)[1]) * unit
        np.testing.assert_allclose(got, want, atol=1e-3 * np.abs(want).max())


def test_an_outlier_cannot_hide_a_gap(pair, with_gradients):
    clean = pair + np.array([0, 1])[:, None, None]
    for side in (0, 1):
        spoiled = clean.copy()
        spoiled[side, 0] = 1e6
        assert with_gradients(*spoiled)[0] == pytest.approx(
            float(with_gradients(*clean)[0]), rel=0.1
        )


def test_a_far_group_is_binned_as_if_it_were_near(pair, with_gradients):
    x, y = np.round(64 * pair[0]) / 64, np.round(64 * pair[1] + 64) / 64
    group = np.arange(len(x))[:, None] % 8 == 0
    (value, gradients), (want, slopes) = (
        with_gradients(x + gap * group, y + gap * group) for gap in (4096, 32)
    )
    assert value == pytest.approx(float(want), rel=1e-3)
    np.testing.assert_allclose(gradients, slopes, atol=0.01 * np.abs(slopes).max())


def test_repeated_rows_have_finite_gradients(pair, with_gradients):
    ones = np.ones_like(pair[0])
    cases = [(ones, ones), (pair[0], pair[0]), (ones, pair[1]), np.round(pair)]
    results = [with_gradients(x, y) for x, y in cases]
    assert all(np.isfinite(gradients).all() for _, gradients in results)
    assert results[0][0] < 1e-10
    assert results[1][0] < 1e-10
    assert results[2][0] > 0.1


def test_unbiased_removes_most_of_the_value_between_samples_of_one_law(rng):
    def both(x, y):
        return jnp.stack([soft(x, y, n_steps=0, unbiased=flag) for flag in (False, True)])

    plain, unbiased = jax.jit(jax.vmap(both))(*rng.normal(size=(2, 200, 100, 2))).mean(axis=0)
    assert abs(unbiased) < 0.2 * plain


def test_memory_under_grad_does_not_grow_with_rows_times_bins():
    sample = jax.ShapeDtypeStruct((50_000, 2), jnp.float32)
    gradient = jax.jit(jax.grad(partial(soft, n_bins=1000, n_steps=0), 1))
    with jprob.memory_budget(2**22):
        used = gradient.lower(sample, sample).compile().memory_analysis().temp_size_in_bytes
    assert used < 2**24  # All the shares at once would take 400 MB.
