"""The sandwich covariance of a minimiser, with or without the leverages of HC3.

With A⁻¹ = T T' and scores z_i = T'g_i whose sum has covariance Ω, the estimate has T Ω T'.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.control import only_if
from jprob.core.status import Check, Status
from jprob.core.units import ratio
from jprob.estimation.design import Design
from jprob.estimation.meat import Meat, Terms, independent_meat, independent_sum, meat_of
from jprob.estimation.minimiser import Minimum
from jprob.estimation.objective import Objective, generic_vector

# Multiples of the factor's rounding error. Below the first, 1 - leverage is taken to be zero;
# below the second, it is not zero but has too few digits to divide by.
SATURATED, TOO_FEW_DIGITS = 8, 100
# A saturated example is fitted exactly if its squared score is below this share of the typical one.
EXACT_FIT = 1e-4
NO_RESIDUALS = "the examples are too few: each fixes a parameter, and none is left for the errors."


def sandwich(
    objective: Objective, minimum: Minimum, design: Design, *, onto: Array | None = None
) -> tuple[Meat, Array, list[Check]]:
    """Ω (that of HC0 for "model"), the effective dimension tr(A⁻¹ Σ g_i g_i'), and checks.

    Args:
        objective: The objective, with the design's weights.
        minimum: Its minimiser, with the factor T of A⁻¹ = T T'.
        design: The kind of covariance.
        onto: Orthonormal columns Q; if given, the result is Q'ΩQ.
    """
    theta, root, anchor, report = minimum
    counts, importance = design.counts(objective.n), design.importance(objective.n)
    centre = mean_gradient(objective, theta, design) @ root
    error = jnp.maximum(report.error, jnp.finfo(theta.dtype).eps)

    def scores(block: Objective, rows: Any, lent: Array | None = None) -> Terms:
        size, direction, leverage = (
            block.scores(theta, root, anchor)
            if design.kind == "hc3"
            else block.projected_gradients(theta, root)
        )
        room = jnp.where(counts[rows] > 0, 1 - jnp.maximum(importance[rows] * leverage, 0), 1)
        saturated = room < SATURATED * error
        if objective.penalty is not None and lent is None:
            size, direction = jnp.ones_like(size), size[:, None] * direction - centre
        lengths = importance[rows] ** 2 * jnp.sum(direction**2, axis=1)
        factor = jnp.where(saturated, 0, size / jnp.where(saturated, 1, room))
        if lent is not None:
            factor = saturated * lent / jnp.sqrt(jnp.where(lengths > 0, lengths, 1))
        return Terms(
            factor,
            direction if onto is None or lent is not None else direction @ onto,
            (size**2 * lengths, room),
        )

    if design.kind in ("cluster", "hac"):
        meat, problems = meat_of(objective, design, scores)
        extras, _ = objective.scan(
            lambda *b: (scores(*b).extras, None), objective.matrix_block_size()
        )
        return meat, counts @ extras[0], problems
    omega, norms, (squares, room) = independent_sum(objective, design, scores)
    problems = []
    if design.kind == "hc3":
        # An example that alone fixes a parameter leaves no residual: lend it the typical one.
        saturated = room < SATURATED * error
        typical = ratio(counts @ squares, counts @ jnp.where(saturated, 0, (1 - room) * room))

        def lend(_: object) -> tuple[Array, Array, Array]:
            lent = jnp.where(typical > 0, jnp.sqrt(jnp.where(typical > 0, typical, 1)), 0)
            more, lengths, _ = independent_sum(objective, design, partial(scores, lent=lent))
            share = 1 if onto is None else ratio(jnp.sum(onto * (more @ onto)), jnp.trace(more))
            # A far outlier rounds to leverage 1 too, but other examples inform its direction.
            direction = more @ generic_vector(len(more))
            direction = root @ ratio(direction, jnp.linalg.norm(direction))
            others = jnp.where(saturated, 0, jax.jvp(objective.losses, (theta,), (direction,))[1])
            shared = counts @ (importance * others) ** 2 > (TOO_FEW_DIGITS * error) ** 2 * typical
            return (
                omega + (more if onto is None else onto.T @ more @ onto),
                norms + lengths * share,
                shared,
            )

        omega, norms, shared = only_if(jnp.any(saturated), lend, (omega, norms, jnp.array(False)))
        problems = [
            Check(jnp.all(saturated | (counts == 0)), Status.NO_SOLUTION, NO_RESIDUALS),
            *_leverage_checks(room, saturated & ~shared, squares > EXACT_FIT * typical, error),
        ]
    return independent_meat(omega, norms, counts), counts @ squares, problems


def mean_gradient(objective: Objective, theta: Array, design: Design) -> Array:
    """The mean of the examples' gradients at the minimiser, which a penalty moves from zero."""
    return -jax.grad(objective.penalty_value)(theta) / jnp.sum(design.counts(objective.n))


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
            'infinite. Use a smoother loss, such as huber with a larger delta, or "hc0".',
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
