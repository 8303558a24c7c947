"""What each way of computing ETIC returns, and how its solves can fail."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jprob.core.status import Check, Status
from jprob.core.stopping import Stopping

# A marginal's own transport is solved once and sets the start, so it is solved more tightly.
MARGINAL_TOL_RATIO = 0.1
# A marginal can be met to about this many rounding errors.
LEAST_TOL_ULPS = 100
# Potentials whose rounding error is this many times epsilon cannot be solved for.
MAX_POTENTIAL_NOISE = 1.0
# An approximation is a difference of logarithms near zero, each rounded by a few ulps of one.
APPROXIMATION_ULPS = 8


class Accuracy(NamedTuple):
    """The error that an approximation may have. If ``strict``, one with more is of no use."""

    rtol: Array | float
    atol: Array | float
    strict: Array | bool = False

    def allowed(self, value: Array) -> Array:
        return jnp.maximum(self.rtol * value, self.atol)

    def rounding_check(self, value: Array) -> Check:
        """Rounding, which two ranks may share and so hide, is within the allowed error."""
        return Check(
            APPROXIMATION_ULPS * jnp.finfo(value.dtype).eps > self.allowed(value),
            Status.LOW_PRECISION,
            "the value is so far below epsilon that an approximation's rounding exceeds rtol and "
            "atol. Lower epsilon, raise atol, use the dense method, or set jax_enable_x64.",
        )

    def limits(self, stopping: Stopping, covered: Array) -> Stopping:
        """No iterations go on a rank that does not cover the data, if that will be refused."""
        wanted = covered | ~jnp.asarray(self.strict)
        return stopping._replace(max_iter=jnp.where(wanted, stopping.max_iter, 1))


class Estimate(NamedTuple):
    """ETIC in units of epsilon, and the worst of the solves behind it."""

    value: Array
    error: Array
    n_iter: Array
    largest_cost: Array

    @classmethod
    def of(cls, value: Array, solves: Sequence[Any], largest_cost: Array) -> Self:
        """Gather solves, each with an ``error`` and an ``n_iter``."""
        error = jnp.max(jnp.stack([solved.error for solved in solves]))
        return cls(value, error, jnp.max(jnp.stack([s.n_iter for s in solves])), largest_cost)

    def checks(self, stopping: Stopping) -> list[Check]:
        bad_cost = Check(
            ~jnp.isfinite(self.largest_cost),
            Status.BAD_INPUT,
            "a scaled cost is NaN or infinite. Check the cost functions and the scales.",
        )
        noise = self.largest_cost * jnp.finfo(self.value.dtype).eps
        unresolved = Check(
            ~(self.error <= stopping.tol) & (noise > MAX_POTENTIAL_NOISE),
            Status.LOW_PRECISION,
            "some costs are {0:.1g} times epsilon, too many for the working precision. Raise "
            "epsilon, use a cost that grows more slowly, or set jax_enable_x64.",
            (self.largest_cost,),
        )
        return [bad_cost, unresolved, *stopping.checks(self.error, self.n_iter)]


def tighter(stopping: Stopping, ratio: float = MARGINAL_TOL_RATIO) -> Stopping:
    """A smaller tolerance, as far as the precision allows."""
    floor = jnp.minimum(stopping.tol, LEAST_TOL_ULPS * jnp.finfo(stopping.tol.dtype).eps)
    return stopping._replace(tol=jnp.maximum(ratio * stopping.tol, floor))
