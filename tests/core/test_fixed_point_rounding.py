import jax.numpy as jnp

from jprob.core.fixed_point import Step, solve_fixed_point


def test_a_dual_that_was_rounded_up_once_does_not_stall_the_solver():
    target = jnp.array([1e-3, -2e-3])

    def step(z):
        dual = -jnp.sum((z - target) ** 2) / 2 + 1e-5 * jnp.all(z == 0)
        return Step((target - z) / 2, jnp.full(2, 2.0), dual, jnp.sum(jnp.abs(target - z)))

    assert solve_fixed_point(step, jnp.zeros(2), tol=1e-6, max_iter=100).step.error <= 1e-6
