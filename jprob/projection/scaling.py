"""Find the factors that scale cells to their margins, or a proof that there are none.

With shares t_k and log-factors z_k, a cell q becomes q exp(Σ_k z_k). Most tables need only a few
plain sweeps. Any other starts again, in stages. Each makes one sweep in logarithms, which absorbs
any range of magnitudes and sets the levels too light to steer, and then climbs the dual with the
shared solver, the first margin being met exactly.

Every table with these margins gives Σ_k z_k the mean Σ_k <t_k, z_k>. If that is above the most
that the non-zero cells allow, no such table exists (Farkas's lemma).
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.control import only_if
from jprob.core.fixed_point import Step, scaling_step, solve_fixed_point
from jprob.core.long_sums import dot
from jprob.core.stopping import Stopping
from jprob.projection.layouts import Layout, split_like, spread_sum
from jprob.projection.scalable import Scalable, scalable

# A log-factor past this is absorbed, well before float32 overflows.
MAX_LOG_FACTOR = 20.0
# After larger ones, cells that underflowed may matter, and another stage follows.
LAST_LOG_FACTOR = 3.0
# Plain sweeps go on while each leaves at most this share of the error.
PLAIN_RATE = 0.4
# Infeasibility is looked for after each stage.
STAGE_ITER = 200
# Even the lightest level is met to this multiple of sqrt(tol), relative to its own target.
LEVEL_TOL = 0.1
# The solver allows for the rounding of one dot product; this dual also sums over all cells.
DUAL_NOISE = 16


class Scaling(NamedTuple):
    """Where the iteration stands.

    Attributes:
        cells: The scaled cells, which sum to one; between stages, their logarithms.
        log_factors: For the levels of all margins in a row.
        excess: Each level's sum over its share, less one.
        error: The largest L1 error of a margin.
        empty: The levels that have a share and no cell.
        infeasible: Whether every table is proven to miss the margins by more than ``tol``.
    """

    cells: Array
    log_factors: Array
    excess: Array
    error: Array
    empty: Array
    infeasible: Array
    n_iter: Array
    converged: Array


class _Sweep(NamedTuple):
    found: Scaling
    table: Scalable
    # The totals of the first margin.
    first: Array
    running: Array


def scale_to_margins(
    layout: Layout, cells: Array, shares: list[Array], stopping: Stopping
) -> Scaling:
    """Iterate until converged or proven infeasible. No input may carry a derivative."""
    zeros, no = jnp.zeros_like(jnp.concatenate(shares)), jnp.array(False)
    start = Scaling(cells, zeros, zeros, zeros[0] + jnp.inf, zeros > 0, no, jnp.int32(0), no)
    plain = _in_plain_sweeps(layout, start, shares, stopping)
    return only_if(~plain.converged, lambda _: _in_stages(layout, start, shares, stopping), plain)


def _in_plain_sweeps(
    layout: Layout, start: Scaling, shares: list[Array], stopping: Stopping
) -> Scaling:
    mass = jnp.concatenate(shares)

    def sweep(state: _Sweep) -> _Sweep:
        last, table, factors = state.found, state.table, []
        for k, share in enumerate(shares):
            factors.append(jnp.where(share > 0, share / (table.total(k) if k else state.first), 1))
            table = table.scaled(factors[k], k)
        totals = [table.total(k) for k in range(len(shares))]
        excess = jnp.where(mass > 0, jnp.concatenate(totals) / mass - 1, 0)
        log_factors = last.log_factors + jnp.log(jnp.concatenate(factors))
        error, n_iter = _largest_error(jnp.concatenate(totals) - mass, shares), last.n_iter + 1
        in_range = jnp.max(log_factors) <= MAX_LOG_FACTOR
        converged = _is_met(error, excess, stopping.tol) & in_range
        quick = (error < PLAIN_RATE * last.error) & (n_iter < stopping.max_iter)
        found = last._replace(
            log_factors=log_factors, excess=excess, error=error, n_iter=n_iter, converged=converged
        )
        return _Sweep(found, table, totals[0], quick & ~converged)

    table = scalable(layout, start.cells)
    first = _Sweep(start, table, table.total(0), jnp.array(True))
    last = jax.lax.while_loop(lambda state: state.running, sweep, first)
    return last.found._replace(cells=last.table.cells)


def _in_stages(layout: Layout, start: Scaling, shares: list[Array], stopping: Stopping) -> Scaling:
    tol, max_iter, _ = stopping
    rounding = DUAL_NOISE * jnp.finfo(start.cells.dtype).eps

    def stage(last: Scaling) -> Scaling:
        log_cells, swept = _sweep(layout, last.cells, shares)
        z, step, n_iter = solve_fixed_point(
            functools.partial(_step, layout, jnp.exp(log_cells), shares),
            jnp.zeros_like(swept),
            tol=tol,
            max_iter=jnp.minimum(STAGE_ITER, max_iter - last.n_iter),
            bound=MAX_LOG_FACTOR,
        )
        first, excess = step.extra
        z = z.at[: len(first)].set(first)
        log_factors = last.log_factors + swept + z
        converged = _is_met(step.error, excess, tol) & (jnp.max(jnp.abs(z)) <= LAST_LOG_FACTOR)

        def look_for_proof(_: Array) -> Array:
            least_miss = functools.partial(_least_miss, layout, log_cells > -jnp.inf, shares)
            bounds = jax.vmap(least_miss)(jnp.stack([log_factors, swept + z, -jnp.log1p(excess)]))
            return jnp.any(jnp.isfinite(bounds) & (bounds > jnp.maximum(tol, rounding)))

        return Scaling(
            log_cells + spread_sum(layout, split_like(z, shares)),
            log_factors,
            excess,
            step.error,
            last.empty,
            only_if(~converged, look_for_proof, jnp.array(False)),
            last.n_iter + n_iter,
            converged,
        )

    def unfinished(state: Scaling) -> Array:
        hopeless = state.infeasible | jnp.isnan(state.error)
        return ~state.converged & ~hopeless & (state.n_iter < max_iter)

    peaks = jnp.concatenate([layout.largest(start.cells, k) for k in range(len(shares))])
    empty = (peaks <= 0) & (jnp.concatenate(shares) > 0)
    start = start._replace(cells=jnp.log(start.cells), empty=empty)
    found = jax.lax.while_loop(unfinished, stage, start)
    return found._replace(cells=jnp.exp(found.cells))


def _is_met(error: Array, excess: Array, tol: Array) -> Array:
    return (error <= tol) & (jnp.max(jnp.abs(excess)) <= LEVEL_TOL * jnp.sqrt(tol))


def _largest_error(gaps: Array, shares: list[Array]) -> Array:
    return jnp.max(jnp.stack([jnp.sum(part) for part in split_like(jnp.abs(gaps), shares)]))


def _sweep(layout: Layout, log_cells: Array, shares: list[Array]) -> tuple[Array, Array]:
    moves = []
    for k, share in enumerate(shares):
        peak = jnp.where(share > 0, layout.largest(log_cells, k), 0)
        log_cells = log_cells - layout.spread(peak, k)
        move = jnp.where(share > 0, jnp.log(share / layout.total(jnp.exp(log_cells), k)), 0)
        log_cells = log_cells + layout.spread(move, k)
        moves.append(move - peak)
    return log_cells, jnp.concatenate(moves)


def _step(layout: Layout, cells: Array, shares: list[Array], z: Array) -> Step:
    first, *others = shares
    table = scalable(layout, cells)
    for k, part in enumerate(split_like(z, shares)[1:], 1):
        table = table.scaled(jnp.exp(part), k)
    balance = jnp.where(first > 0, first / table.total(0), 1)
    table = table.scaled(balance, 0)
    ratios = [jnp.where(t > 0, table.total(k) / t, 1) for k, t in enumerate(others, 1)]
    relative = jnp.concatenate([jnp.ones_like(first), *ratios])
    mass = jnp.concatenate([jnp.zeros_like(first), *others])
    dual = dot(mass, z) + dot(first, jnp.log(balance))
    step = scaling_step(jnp.log(relative), mass, dual / DUAL_NOISE)
    error = _largest_error(mass * (relative - 1), shares)
    error = jnp.where(jnp.isfinite(dual + jnp.sum(step.move)), error, jnp.nan)
    # The margins all move at once, so each goes only its part of the way.
    damping = max(len(others), 1)
    extra = jnp.log(balance), relative - 1
    return Step(step.move / damping, step.metric * damping, step.dual, error, extra)


def _least_miss(layout: Layout, support: Array, shares: list[Array], z: Array) -> Array:
    """The lower bound that ``z`` proves on the summed L1 errors of any table."""
    first, *others = split_like(z, shares)
    if not others:
        return jnp.zeros((), z.dtype)
    parts = [jnp.zeros_like(first), *others]
    most = layout.largest(jnp.where(support, spread_sum(layout, parts), -jnp.inf), 0)
    proof = jnp.concatenate([jnp.where(shares[0] > 0, -most, 0), *others])
    return jnp.concatenate(shares) @ proof / jnp.max(jnp.abs(proof))
