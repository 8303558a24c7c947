import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from jprob.core.medians import median_scale

MEDIAN = jax.jit(median_scale)
VALUES = st.one_of(st.integers(-2, 2), st.integers(-(2**20), 2**20).map(lambda k: k / 2**10))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(VALUES, min_size=7, max_size=7))
def test_the_scale_is_numpys_median_of_the_non_zero_squared_distances(values):
    points = np.array(values, np.float32)[:, None]
    squares = pdist(points, "sqeuclidean")
    want = np.median(squares[squares > 0]) if squares.any() else 1
    np.testing.assert_allclose(MEDIAN(points), want, rtol=1e-6)


def test_a_large_sample_uses_a_close_subset_whatever_the_row_order(rng):
    points = rng.standard_t(3, size=(3000, 2)).astype(np.float32)
    np.testing.assert_allclose(MEDIAN(points), np.median(pdist(points) ** 2), rtol=0.01)
    np.testing.assert_allclose(MEDIAN(points), MEDIAN(rng.permutation(points)), rtol=1e-4)


def test_a_large_sample_of_two_alternating_values_has_their_distance_as_its_scale():
    assert MEDIAN(np.tile(np.float32([[0], [10]]), (2048, 1))) == 100
