"""The published normaliser, ``V_τ = I_τ - I_τ I⁻¹ I_τ``, from the Hessian of each example."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jprob.change.dependence import decorrelation
from jprob.change.model import Model
from jprob.change.signs import WORD, draw_words, signs_at
from jprob.change.statistics import Scales, combined, screened_forms
from jprob.change.whitening import pseudo_inverse_root
from jprob.core.columns import principal_axes
from jprob.core.factorisations import constant_eigh
from jprob.core.memory import require_fit
from jprob.core.pytrees import PyTree, flatten
from jprob.core.status import Check, Status
from jprob.core.units import power_or_zero

# Copies of the (n, d, d) Hessians that their running sums and inverses hold at once.
WORKING_COPIES = 8
# An eigenvalue of V_τ this far below zero, relative to the whole information, is not rounding.
INDEFINITE = 1e-3


def scores_and_hessians(model: Model, data: PyTree) -> tuple[Array, Array]:
    """For all the parameters, since estimating the unwatched ones changes V_τ too."""
    flat = flatten(model.params)
    _require_room(len(jax.tree.leaves(data)[0]), len(flat))
    scores = jax.jacfwd(model.losses)
    return scores(flat, data), jax.jacfwd(scores)(flat, data)


class InformationPath:
    """The statistic's forms and bootstrap, inside a kernel.

    The sum before a split is projected with the Hessians, ``S_τ - I_τ I⁻¹ S_n``, which is what one
    Newton step to the optimum would leave of it.
    """

    def __init__(
        self, scores: Array, hessians: Array, watched: NDArray[np.intp], splits: range
    ) -> None:
        _require_room(*scores.shape)
        unit = jax.lax.stop_gradient(power_or_zero(jnp.abs(jnp.diag(hessians.sum(axis=0))), -0.5))
        scores, hessians = scores * unit, hessians * jnp.outer(unit, unit)
        before = jnp.cumsum(hessians, axis=0)
        inverse, full_rank = _pseudo_inverse(before[-1])
        self.splits, self.watched = splits, watched
        self.residuals = scores - hessians @ (inverse @ scores.sum(axis=0))
        self.rank = pseudo_inverse_root(before[-1][watched][:, watched])[1]
        self.n_active = jnp.sum(unit[watched] > 0)
        before = before[splits.start - 1 : splits.stop - 1, watched]
        self.projections = before @ inverse
        variance = before[:, :, watched] - self.projections @ before.mT
        self.scales = power_or_zero(jnp.diagonal(variance, axis1=1, axis2=2), -0.5)
        self.correlations = variance * self.scales[:, :, None] * self.scales[:, None, :]
        self.precisions = jax.vmap(_pseudo_inverse)(self.correlations)[0]
        lowest = jnp.min(jax.vmap(constant_eigh)(variance)[0])
        self.checks = [
            Check(~jnp.isfinite(hessians), Status.BAD_INPUT, "a Hessian is NaN or infinite."),
            Check(
                ~(lowest > -INDEFINITE),
                Status.NO_SOLUTION,
                "the observed information is not positive on both sides of every split. Pass a "
                'negative log-likelihood at its minimum, raise trim, or use normalizer="scores".',
            ),
            Check(
                full_rank < jnp.sum(principal_axes(scores)[0] > 0),
                Status.LOW_PRECISION,
                "the observed information is singular in a direction in which the scores vary. "
                'Centre the predictors, set jax_enable_x64, or use normalizer="scores".',
            ),
        ]

    def observed_forms(self, n_sizes: int) -> list[Array]:
        """R(τ, all) and each R(τ, J_p) at every split."""
        sums = jnp.cumsum(self.residuals[:, self.watched], axis=0)
        sums = sums[self.splits.start - 1 : self.splits.stop - 1]
        return jax.vmap(lambda index, total: self._forms(index, total, n_sizes))(
            jnp.arange(len(sums)), sums
        )

    def null_distribution(
        self, keys: Array, scales: Scales, block_size: int, adapts: bool
    ) -> Array:
        """The statistic under one draw of signs per key, constant within blocks."""
        rows = jax.lax.stop_gradient(self.residuals)
        rows += decorrelation(rows)[0] if adapts else 0
        n, first = len(self.residuals), self.splits.start - 1
        words = draw_words(keys, -(-n // (WORD * block_size)))

        def add(i: Array, sums: Array) -> Array:
            signs = signs_at(words[i // (WORD * block_size)], jnp.array([i // block_size]))
            return sums + rows[i][:, None] * signs

        def advance(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            sums = add(i, state[0])
            bridge = sums[self.watched] - self.projections[i - first] @ total
            forms = self._forms(i - first, bridge, len(scales.used) - 1)
            return sums, jnp.maximum(state[1], combined(forms, scales))

        skipped = jax.lax.fori_loop(0, first, add, jnp.zeros((self.residuals.shape[1], len(keys))))
        total = jax.lax.fori_loop(first, n, add, skipped)
        start = skipped, jnp.full(len(keys), -jnp.inf, float)
        best = jax.lax.fori_loop(first, self.splits.stop - 1, advance, start)[1]
        return jax.lax.stop_gradient(best)

    def _forms(self, index: Array, sums: Array, n_sizes: int) -> list[Array]:
        z = (sums.T * self.scales[index]).T
        whole = jnp.sum(z * (self.precisions[index] @ z), axis=0)
        return [whole, *screened_forms(z, self.correlations[index], n_sizes)]


def _require_room(n: int, width: int) -> None:
    require_fit(
        f"the observed information of {width} parameters at {n} rows",
        WORKING_COPIES * n * width**2,
        'Use normalizer="scores"',
    )


def _pseudo_inverse(matrix: Array) -> tuple[Array, Array]:
    root, rank = pseudo_inverse_root(matrix)
    inverse = root @ root.T
    # Two Newton steps leave the value alone and give it its first three derivatives.
    for _ in range(2):
        inverse = 2 * inverse - inverse @ matrix @ inverse
    return inverse, rank
