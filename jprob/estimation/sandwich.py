"""The middle of the sandwich: the covariance Ω of the summed scores, in a chosen basis.

With A⁻¹ = T T' and scores z_i = T'g_i, the covariance of the estimate is T Ω T'.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.blocks import sum_blocks
from jprob.core.memory import require_fit
from jprob.core.status import Check, Status
from jprob.estimation.design import Design
from jprob.estimation.linear import gram
from jprob.estimation.objective import Objective, ratio

# Multiples of the factor's rounding error. Below the first, 1 - leverage is taken to be zero;
# below the second, it is not zero but has too few digits to divide by.
SATURATED, TOO_FEW_DIGITS = 8, 100
# A saturated example is fitted exactly if its squared score is below this share of the typical one.
EXACT_FIT = 1e-4
NO_RESIDUALS = "the examples are too few: each fixes a parameter, and none is left for the errors."

# The scores of a block of examples, given the block and its rows' positions.
BlockScores = Callable[[Objective, Any], Array]


class Meat(NamedTuple):
    """An estimate of the covariance of the summed scores.

    Attributes:
        omega: The estimate Ω, a sum of independent terms u u'.
        concentration: Σ|u|⁴ / (Σ|u|²)², which tells how noisy Ω is.
        n_terms: The number of those terms.
        df: The degrees of freedom of t intervals; infinite for normal ones.
    """

    omega: Array
    concentration: Array
    n_terms: Array
    df: Array


def sandwich(
    objective: Objective,
    theta: Array,
    root: Array,
    design: Design,
    *,
    error: Array | float = 0.0,
    onto: Array | None = None,
) -> tuple[Meat, Array, list[Check]]:
    """Ω for any design but "model", the effective dimension tr(A⁻¹ Σ g_i g_i'), and checks.

    Args:
        objective: The objective, with the design's weights.
        theta: Its minimiser.
        root: T, with A⁻¹ = T T'.
        design: The kind of covariance.
        error: The relative rounding error of ``root``.
        onto: Orthonormal columns Q; if given, the result is Q'ΩQ.
    """
    n, size = objective.n, objective.block_size(extra=objective.d)
    counts, importance = design.counts(n), design.importance(n)
    centre = mean_gradient(objective, theta, design) @ root

    def plain(block: Objective, rows: Any = None) -> Array:
        return block.projected_gradients(theta, root) - centre

    def measure(block: Objective, _: Any) -> tuple[Array, Array]:
        if design.kind != "hc3":
            return jnp.sum(plain(block) ** 2, axis=1), jnp.zeros(block.n)
        size, direction, leverage = block.scores(theta, root)
        if objective.penalty is None:
            return size**2 * jnp.sum(direction**2, axis=1), leverage
        return jnp.sum((size[:, None] * direction - centre) ** 2, axis=1), leverage

    squares, leverage = objective.map_over_blocks(measure, size)
    squares, leverage = importance**2 * squares, jnp.maximum(importance * leverage, 0)
    total, problems, scores, norms = counts @ squares, [], plain, squares
    if design.kind == "hc3":
        error = jnp.maximum(error, jnp.finfo(theta.dtype).eps)
        room = jnp.where(counts > 0, 1 - leverage, 1)
        saturated = room < SATURATED * error
        # An example that alone fixes a parameter leaves no residual: lend it the typical one.
        typical = ratio(total, counts @ jnp.where(saturated, 0, leverage * room))
        inflation = 1 / jnp.where(saturated, 1, room)
        norms = jnp.where(saturated, typical, squares * inflation**2)
        problems = _leverage_checks(room, saturated, squares > EXACT_FIT * typical, error)
        problems.insert(
            0, Check(jnp.all(saturated | (counts == 0)), Status.NO_SOLUTION, NO_RESIDUALS)
        )

        def adjusted(block: Objective, rows: Any) -> Array:
            size, direction, _ = block.scores(theta, root)
            lent = ratio(typical, importance[rows] ** 2 * jnp.sum(direction**2, axis=1))
            lends = saturated[rows] & (lent > 0)
            size = jnp.where(lends, jnp.sqrt(jnp.where(lends, lent, 1)), size * inflation[rows])
            if objective.penalty is None:
                return size[:, None] * direction
            return size[:, None] * direction - inflation[rows][:, None] * centre

        scores = adjusted
    if onto is None:
        meat, more = meat_of(objective, design, scores, objective.d, norms)
    else:
        meat, more = meat_of(objective, design, lambda *b: scores(*b) @ onto, onto.shape[1])
    return meat, total, problems + more


def mean_gradient(objective: Objective, theta: Array, design: Design) -> Array:
    """The mean of the examples' gradients at the minimiser, which a penalty moves from zero."""
    return -jax.grad(objective.penalty_value)(theta) / jnp.sum(design.counts(objective.n))


def meat_of(
    objective: Objective,
    design: Design,
    scores: BlockScores,
    width: int,
    norms: Array | None = None,
) -> tuple[Meat, list[Check]]:
    """Accumulate Ω from scores with ``width`` columns; ``norms`` are their weighted squares."""
    n, size = objective.n, objective.block_size(extra=objective.d)
    counts, importance = design.counts(n), design.importance(n)
    n_terms, infinite = jnp.sum(counts), jnp.array(jnp.inf)
    if design.kind == "cluster":
        return _clustered(objective, design, scores, width, size)
    if design.kind == "hac":
        omega, norms = _newey_west(objective, design.lags, scores, size)
        # Neighbouring windows overlap, so there are fewer independent terms than rows.
        overlap = 1 + design.lags * (2 * design.lags + 1) / (3 * (design.lags + 1))
        concentration = overlap * jnp.sum(ratio(norms, jnp.trace(omega)) ** 2)
        return Meat(omega, concentration, n_terms / overlap, infinite), []

    def of_block(block: Objective, rows: Any) -> Array:
        if design.frequency is None and block.weights is None:
            whole = scores(block, rows)
            return whole.T @ whole
        return gram(scores(block, rows), block.row_weights * importance[rows])

    omega = objective.sum_over_blocks(of_block, size)
    if norms is None:
        norms = importance**2 * objective.map_over_blocks(
            lambda block, rows: jnp.sum(scores(block, rows) ** 2, axis=1), size
        )
    return Meat(omega, counts @ ratio(norms, jnp.trace(omega)) ** 2, n_terms, infinite), []


def _clustered(
    objective: Objective, design: Design, scores: BlockScores, width: int, size: int
) -> tuple[Meat, list[Check]]:
    """Liang and Zeger's estimate, with the usual factor G/(G - 1) · (n - 1)/(n - d)."""
    require_fit("the cluster sums", 2 * design.n_clusters * width, "Use fewer clusters")
    labels = jnp.asarray(design.clusters)

    def of_block(block: Objective, rows: Any) -> Array:
        weighted = block.row_weights[:, None] * scores(block, rows)
        return jax.ops.segment_sum(weighted, labels[rows], design.n_clusters)

    sums = objective.sum_over_blocks(of_block, size)
    counts = design.counts(objective.n)
    groups = jnp.sum(jax.ops.segment_sum(counts, labels, design.n_clusters) > 0, dtype=sums.dtype)
    n, omega = jnp.sum(counts), sums.T @ sums
    factor = groups / (groups - 1) * jnp.where(n > objective.d, ratio(n - 1, n - objective.d), 1)
    concentration = jnp.sum(ratio(jnp.sum(sums**2, axis=1), jnp.trace(omega)) ** 2)
    return Meat(factor * omega, concentration, groups, groups - 1), [
        Check(labels < 0, Status.BAD_INPUT, "clusters contains NaN."),
        Check(groups < 2, Status.BAD_INPUT, "clusters must have at least two different labels."),
    ]


def _newey_west(
    objective: Objective, lags: int, scores: BlockScores, size: int
) -> tuple[Array, Array]:
    """Bartlett's kernel as a sum over moving sums u of lags + 1 scores; and each |u|²."""
    n = objective.n

    def of_windows(ends: Array, present: Array) -> tuple[Array, Array]:
        times = ends[0] + jnp.arange(-lags, len(ends))
        rows = jnp.clip(times, 0, n - 1)
        block = objective.take(rows)
        weighted = (block.row_weights * (times == rows))[:, None] * scores(block, rows)
        sums = jax.lax.reduce_window(weighted, 0.0, jax.lax.add, (lags + 1, 1), (1, 1), "VALID")
        sums *= present[:, None] * (lags + 1) ** -0.5
        return sums.T @ sums, jnp.zeros(n + lags).at[ends].add(jnp.sum(sums**2, axis=1))

    return sum_blocks(of_windows, jnp.arange(n + lags), size + lags)


def _leverage_checks(
    room: Array, saturated: Array, has_residual: Array, error: Array
) -> list[Check]:
    lone = saturated & has_residual
    blurred = ~saturated & (room < TOO_FEW_DIGITS * error)
    return [
        Check(
            lone,
            Status.NO_SOLUTION,
            "example {0:.0f} alone gives the loss its curvature in some direction, so HC3 is "
            'infinite. Use a smoother loss, such as huber with a larger delta, or covariance="hc0".',
            (jnp.argmax(lone),),
        ),
        Check(
            blurred,
            Status.LOW_PRECISION,
            f"example {{0:.0f}} has a leverage too close to 1 for HC3 in {room.dtype}. Check that "
            'it is not a mistake, use float64 by setting jax_enable_x64, or pass covariance="hc0".',
            (jnp.argmax(blurred),),
        ),
    ]
