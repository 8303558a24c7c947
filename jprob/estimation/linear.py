"""Shortcuts for losses that see the parameters only through the predictor η = x'θ."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jprob.estimation.objective import Objective, Scores


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LinearObjective(Objective):
    """An objective on data ``(x, y)`` with ``g_i = ℓ'(η_i) x_i`` and ``H_i = ℓ''(η_i) x_i x_i'``.

    It needs half the matrix products of the general one.
    """

    @property
    def x(self) -> Array:
        return self.data[0].reshape(self.n, self.d)

    def slopes_and_curvatures(self, theta: Array) -> tuple[Array, Array]:
        """ℓ'(η_i) and ℓ''(η_i)."""
        slopes = jax.vmap(jax.grad(lambda eta, y: self.loss(eta, (1.0, y))))
        eta = self.x @ theta
        return jax.jvp(lambda eta: slopes(eta, self.data[1]), (eta,), (jnp.ones_like(eta),))

    def hessian(self, theta: Array, basis: Array | None = None) -> Array:
        def of_block(block: LinearObjective, _: object) -> Array:
            x = block.x if basis is None else block.x @ basis
            return gram(x, block.row_weights * block.slopes_and_curvatures(theta)[1])

        total = self.sum_over_blocks(of_block, self.block_size(extra=self.d))
        if self.penalty is None:
            return total
        penalty = jax.hessian(self.penalty_value)(theta)
        return total + (penalty if basis is None else basis.T @ penalty @ basis)

    def projected_gradients(self, theta: Array, basis: Array) -> Array:
        return self.slopes_and_curvatures(theta)[0][:, None] * (self.x @ basis)

    def scores(self, theta: Array, root: Array) -> Scores:
        slopes, curvatures = self.slopes_and_curvatures(theta)
        direction = self.x @ root
        return Scores(slopes, direction, curvatures * jnp.sum(direction**2, axis=1))


def gram(rows: Array, weights: Array) -> Array:
    """``Σ weights[i] rows[i] rows[i]'``."""
    return (rows * weights[:, None]).T @ rows
