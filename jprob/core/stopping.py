"""The `tol` and `max_iter` arguments of the scaling iterations."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core import checks
from jprob.core.intake import ArrayLike, as_scalar, float_type
from jprob.core.options import as_count
from jprob.core.status import Check, Status

# Well above the rounding of a marginal, and enough for three or seven digits of a gradient.
DEFAULT_TOL = {"float32": 1e-4, "float64": 1e-9}
DEFAULT_MAX_ITER = 20_000
# The count of iterations is an int32, and passes the limit by one.
LARGEST_MAX_ITER = 2**31 - 2
# Near a permutation, at small epsilon, an error falls only as 1/iterations. A default tolerance
# below this one gives way to it after so many.
SLOW_TOL = 1e-6
SLOW_ITER = 2000


class Stopping(NamedTuple):
    """Stop at this L1 marginal error, or after this many iterations in all."""

    tol: Array
    max_iter: Array
    slow_tol: Array | float = 0.0

    def tol_after(self, n_iter: Array) -> Array:
        """The tolerance once this many iterations have passed."""
        return jnp.maximum(self.tol, jnp.where(n_iter >= SLOW_ITER, self.slow_tol, 0))

    def checks(self, error: Array, n_iter: Array) -> list[Check]:
        """The tolerance is valid, and was met."""
        unconverged = Check(
            ~(error <= self.tol_after(n_iter)),
            Status.NOT_CONVERGED,
            "the marginal error is {0:.2g} after {1:.0f} iterations, above tol={2:.2g}. Raise "
            "epsilon, max_iter or tol; a tol under 1e-6 needs jax_enable_x64. strict=False "
            "returns this iterate.",
            (error, n_iter, self.tol),
        )
        return [*checks.positive(tol=self.tol), unconverged]


def as_stopping(
    tol: ArrayLike | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    default_tol: dict[str, float] = DEFAULT_TOL,
) -> Stopping:
    """Intake for both. Neither is compiled in, so a new value never recompiles."""
    dtype = float_type()
    slow_tol = np.array(SLOW_TOL if tol is None else 0, dtype)
    tol = default_tol[f"float{8 * dtype.itemsize}"] if tol is None else tol
    limit = np.array(min(as_count("max_iter", max_iter), LARGEST_MAX_ITER), np.int32)
    return Stopping(as_scalar("tol", tol), limit, slow_tol)  # type: ignore[arg-type]
