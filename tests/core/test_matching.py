import jax
import numpy as np
from scipy.optimize import linear_sum_assignment

from jprob.core.matching import best_matching


def test_lanes_that_finish_at_different_times_are_optimal_with_feasible_duals(rng):
    n = 9
    costs = np.stack(
        [1 - np.eye(n), np.ones((n, n)), rng.integers(3, size=(n, n)), *rng.normal(size=(5, n, n))]
    )
    found = jax.device_get(jax.jit(jax.vmap(best_matching))(costs))
    for cost, columns, g in zip(costs, *found, strict=True):
        assert sorted(columns) == list(range(n))
        best = cost[linear_sum_assignment(cost)].sum()
        np.testing.assert_allclose(cost[np.arange(n), columns].sum(), best, atol=1e-5)
        np.testing.assert_allclose((cost - g).min(axis=1).sum() + g.sum(), best, atol=1e-5)
