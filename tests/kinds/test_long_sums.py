"""Repeating every row changes nothing, though a plain float32 sum of so many terms drifts."""

import jax
import numpy as np
import ot
import pytest

import jprob
from jprob.core.stopping import as_stopping
from jprob.dependence.low_rank import solve_own

COPIES = 300_001


@pytest.mark.parametrize("swapped", [False, True])
def test_sinkhorn_between_a_long_sample_and_a_short_one(swapped):
    x, y = np.array([0.0, 1.0]), np.array([-1.0, 0.3, 2.0])
    costs = (x[:, None] - y[None, :]) ** 2
    plan = ot.sinkhorn(np.full(2, 1 / 2), np.full(3, 1 / 3), costs, 1.0)
    clouds = (np.tile(x, COPIES), y)[:: -1 if swapped else 1]
    found = jprob.sinkhorn(*clouds, epsilon=1.0, tol=2e-5, max_iter=100)
    assert found.value == pytest.approx(np.sum(plan * (costs + np.log(6 * plan))), rel=3e-5)
    assert found.transport_cost == pytest.approx(np.sum(plan * costs), rel=5e-5)


def test_a_long_table_is_raked_to_its_margins():
    rows, columns = np.full(10**6, 7e-6), np.array([1.0, 2.0, 4.0])
    table = jprob.rake(np.ones((len(rows), 3)), [rows, columns], max_iter=30).table
    np.testing.assert_allclose(np.sum(np.asarray(table, float), axis=0), columns, rtol=1e-5)


def test_the_maximal_correlation_of_a_wide_table():
    table = np.tile([[4.0, 1.0], [1.0, 4.0]], COPIES)
    assert jprob.maximal_correlation(table, max_iter=30).value == pytest.approx(0.6, rel=1e-5)


def test_the_potential_of_a_low_rank_kernel():
    # Two values whose kernel is 0.6: the potential solves exp(2f) (1 + 0.6) / 2 = 1.
    factor = np.tile(np.float32([[1, 0], [0.6, 0.8]]), (COPIES, 1))
    found = jax.jit(solve_own)((factor,), as_stopping(1e-5, 30))
    np.testing.assert_allclose(found.f, -np.log(0.8) / 2, atol=1e-5)
