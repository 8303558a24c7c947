"""Raking inside a kernel, on any layout: its checks and its derivatives."""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.implicit import envelope, implicit_solution
from jprob.core.status import Check, Status
from jprob.core.stopping import Stopping
from jprob.core.units import divide, probabilities, unit_of
from jprob.projection.layouts import Layout, ratio, split_like, spread_sum
from jprob.projection.scaling import Scaling, scale_to_margins

# Tighter than Sinkhorn's, since users compare raked margins with their targets.
DEFAULT_TOL = {"float32": 1e-5, "float64": 1e-10}
# Totals may differ by the rounding of float32 data, also when the working precision is higher.
TOTALS_ROUNDING = 1e-6
# The factor that an empty cell would get is kept finite.
MAX_EXPONENT = 80.0


class Names(NamedTuple):
    """For errors: what a cell is, each margin, and the levels of all margins in a row."""

    cell: str
    margins: tuple[str, ...]
    levels: tuple[str, ...]


class Raked(NamedTuple):
    """The scaled cells, on the scale of the margins."""

    cells: Array
    n_iter: Array
    error: Array


class _Known(NamedTuple):
    layout: Layout
    given: Array
    fitted: Array
    log_factors: Array


def rake_cells(
    layout: Layout, cells: Array, margins: list[Array], stopping: Stopping, names: Names
) -> tuple[Raked, list[Check]]:
    """Scale non-negative cells to the margins."""
    shares = [probabilities(margin, len(margin)) for margin in margins]
    totals = jnp.stack([jnp.sum(margin) for margin in margins])
    cells = divide(cells, unit_of(cells))
    given, wanted, stopping = jax.lax.stop_gradient((cells, shares, stopping))
    allowed = jnp.where(_allowed(layout, wanted), given, 0)
    found = scale_to_margins(layout, allowed, wanted, stopping)
    known = _Known(layout, given, found.cells, found.log_factors)
    fitted = envelope(_fitted, known.fitted, known, (cells, shares))
    failures = [
        *checks.mass(**dict(zip(names.margins, margins, strict=True))),
        *checks.positive(tol=stopping.tol),
        *_total_checks(totals, stopping, names),
        *_feasibility_checks(jnp.concatenate(margins), found, names),
    ]
    return Raked(fitted * jnp.mean(totals), found.n_iter, found.error), failures


def _allowed(layout: Layout, shares: list[Array]) -> Array:
    return functools.reduce(operator.and_, (layout.spread(t > 0, k) for k, t in enumerate(shares)))


def _total_checks(totals: Array, stopping: Stopping, names: Names) -> list[Check]:
    gaps = jnp.abs(totals - totals[0])
    worst = jnp.argmax(gaps)
    first = names.margins[0].replace("{", "{{").replace("}", "}}")
    return [
        Check(~jnp.isfinite(totals), Status.BAD_INPUT, "a total overflows. Use smaller units."),
        Check(
            gaps > jnp.maximum(stopping.tol, TOTALS_ROUNDING) * totals[0],
            Status.NO_SOLUTION,
            f"the margins are infeasible, because their totals differ: {first} sums to {{1:.7g}} "
            "and {0} to {2:.7g}. Rescale them to one total.",
            (worst, totals[0], totals[worst]),
            names.margins,
        ),
    ]


def _feasibility_checks(targets: Array, found: Scaling, names: Names) -> list[Check]:
    empty = found.empty
    starved = jnp.argmin(found.excess)
    reached = (starved, targets[starved] * (1 + found.excess[starved]), targets[starved])
    return [
        Check(
            empty,
            Status.NO_SOLUTION,
            f"the margins are infeasible: {{0}} has the target {{1:.6g}}, but no {names.cell} to "
            "scale outside the levels whose target is zero. Merge it with another level.",
            (jnp.argmax(empty), targets[jnp.argmax(empty)]),
            names.levels,
        ),
        Check(
            found.infeasible,
            Status.NO_SOLUTION,
            f"the margins are infeasible: they contradict each other, given which combinations "
            f"of levels have a {names.cell}. The others leave {{0}} about {{1:.4g}} of its "
            "target {2:.4g}. Merge levels, or fill the empty combinations.",
            reached,
            names.levels,
        ),
        Check(
            ~found.converged,
            Status.NOT_CONVERGED,
            "after {3:.0f} iterations the marginal error is {4:.2g}, and {0} has {1:.6g} of its "
            "target {2:.6g}. The margins may be just infeasible. Merge sparse levels, or raise "
            "max_iter or tol. strict=False returns this iterate.",
            (*reached, found.n_iter, found.error),
            names.levels,
        ),
    ]


def _scaled(z: Array, known: _Known, cells: Array, shares: list[Array]) -> Array:
    """The fitted cells as a function of the given ones, after further log-factors ``z``."""
    layout, given, fitted, log_factors = known
    log_factor = jnp.minimum(spread_sum(layout, split_like(log_factors, shares)), MAX_EXPONENT)
    if_empty = jnp.where(_allowed(layout, shares), jnp.exp(log_factor), 0)
    factor = jnp.where(given > 0, ratio(fitted, given), if_empty)
    return cells * factor * jnp.exp(spread_sum(layout, split_like(z, shares)))


def _residual(z: Array, known: _Known, params: tuple[Array, list[Array]]) -> tuple[Array, Array]:
    cells, shares = _scaled(z, known, *params), params[1]
    residuals = []
    for k, (share, part) in enumerate(zip(shares, split_like(z, shares), strict=True)):
        relative = jnp.where(share > 0, ratio(known.layout.total(cells, k), share), 1)
        # A constant can move between margins; this gives it to the first.
        gauge = jax.lax.stop_gradient(share) @ part if k else 0
        residuals.append(jnp.where(share > 0, jnp.log(relative) + gauge, part))
    reached = [known.layout.total(known.fitted, k) for k in range(len(shares))]
    return jnp.concatenate(residuals), jnp.concatenate(reached)


def _fitted(known: _Known, held: object, moving: tuple[Array, list[Array]]) -> Array:
    z = implicit_solution(_residual, jnp.zeros_like(known.log_factors), known, moving)
    return _scaled(z, known, *moving)
