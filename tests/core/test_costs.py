import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jprob.core.costs import cost_matrix


@pytest.mark.parametrize("order", [1, 2])
def test_a_norm_has_slope_zero_between_equal_points_but_its_parameters_keep_theirs(order):
    def cost(offset, p, q):
        return jnp.linalg.norm(p - q, order) + offset

    def total(x, offset):
        return cost_matrix(jax.tree_util.Partial(cost, offset), x, jnp.ones((1, 2))).sum()

    in_points, in_offset = jax.jit(jax.grad(total, (0, 1)))(jnp.ones((1, 2)), 0.5)
    np.testing.assert_array_equal(in_points, 0)
    assert in_offset == 1
