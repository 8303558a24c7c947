import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ott.geometry import costs
from ott.geometry.pointcloud import PointCloud
from ott.solvers import linear

import jprob


@pytest.fixture
def clouds(rng):
    x, y = rng.normal(size=(12, 2)), rng.normal(size=(9, 2)) + 1
    return jnp.asarray(x), jnp.asarray(y), jnp.asarray(rng.dirichlet(np.ones(12)))


def ott_solve(geometry, a):
    return jax.jit(lambda: linear.solve(geometry, a, threshold=1e-6))()


@pytest.mark.parametrize("cost", [costs.SqEuclidean(), costs.PNormP(1.5)], ids=["square", "1.5"])
def test_costs_go_in_and_potentials_come_out_and_move_new_points_alike(rng, clouds, cost):
    x, y, a = clouds
    theirs = ott_solve(PointCloud(x, y, cost, epsilon=0.3), a)
    ours = jprob.sinkhorn(x, y, x_weights=a, cost=cost, epsilon=0.3)
    np.testing.assert_allclose(ours.value, theirs.reg_ot_cost, rtol=1e-4)
    new = jnp.asarray(rng.normal(size=(5, 2)))
    duals = ours.to_dual_potentials(x, y, x_weights=a, cost=cost), theirs.to_dual_potentials()
    got, want = (
        jax.jit(lambda dual: [dual.transport(new), dual.transport(new, forward=False)])(dual)
        for dual in duals
    )
    np.testing.assert_allclose(got, want, atol=2e-3)


def test_a_geometry_brings_its_scaling_and_its_epsilon(clouds):
    x, y, a = clouds
    geometry = PointCloud(x, y, scale_cost="mean", epsilon=0.1)
    ours = jprob.sinkhorn_from_cost(geometry, x_weights=a, return_coupling=True)
    np.testing.assert_allclose(ours.coupling, ott_solve(geometry, a).matrix, atol=3e-5)


def test_potentials_for_other_data_are_refused(clouds):
    x, y, a = clouds
    result = jprob.sinkhorn(x, y, x_weights=a, epsilon=0.3)
    with pytest.raises(ValueError, match="not the points, weights and cost"):
        result.to_dual_potentials(x, y, x_weights=a[::-1])
    with pytest.raises(ValueError, match="have 9 and 12 rows"):
        result.to_dual_potentials(y, x)
