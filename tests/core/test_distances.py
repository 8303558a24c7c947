import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.spatial.distance import cdist

from jprob.core.distances import distances, squared_distances


@pytest.mark.parametrize("columns", [2, 20])
@pytest.mark.parametrize("separation", [0, 1e4])
def test_distances_keep_relative_accuracy_in_far_apart_clusters(rng, columns, separation):
    x = (rng.normal(size=(30, columns)) + separation * (np.arange(30) % 2)[:, None]).astype("f4")
    np.testing.assert_allclose(jax.jit(squared_distances)(x), cdist(x, x) ** 2, rtol=1e-5)


def test_repeated_rows_are_at_distance_zero_with_a_finite_gradient(rng):
    x = jnp.asarray(rng.normal(size=(3, 20)))[jnp.array([0, 1, 2, 1])]
    assert jax.jit(distances)(x)[1, 3] == 0
    assert np.isfinite(jax.jit(jax.grad(lambda x: distances(x).sum()))(x)).all()


def test_derivatives_of_the_product_form_match_finite_differences(rng, float64):
    points = rng.normal(size=(3, 10)), rng.normal(size=(4, 10))
    check_grads(jax.jit(squared_distances), points, order=2)
