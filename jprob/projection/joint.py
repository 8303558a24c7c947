"""What the two uses of alternating conditional expectations share."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.fixed_point import FixedPoint
from jprob.core.long_sums import column_sums
from jprob.core.status import Check, Status
from jprob.core.stopping import Stopping
from jprob.core.units import probabilities
from jprob.projection.layouts import ratio

# A few rounding errors: the answer's own error is larger when the variables nearly determine
# each other.
DEFAULT_TOL = {"float32": 1e-6, "float64": 1e-12}


class Joint(NamedTuple):
    """A joint law, its margins, and the law of the column given the row."""

    cells: Array
    rows: Array
    columns: Array
    given_row: Array

    @classmethod
    def of(cls, counts: Array) -> Self:
        cells = probabilities(counts, counts.size)
        rows = jnp.sum(cells, axis=1)
        return cls(cells, rows, column_sums(cells), ratio(cells, rows[:, None]))


def convergence_checks(found: FixedPoint, stopping: Stopping) -> list[Check]:
    """The tolerance is valid, and was met."""
    unconverged = Check(
        ~(found.step.error <= stopping.tol),
        Status.NOT_CONVERGED,
        "the last step is {0:.2g} after {1:.0f} iterations, above tol={2:.2g}. Raise max_iter or "
        "tol, or set jax_enable_x64. strict=False returns this iterate.",
        (found.step.error, found.n_iter, stopping.tol),
    )
    return [*checks.positive(tol=stopping.tol), unconverged]
