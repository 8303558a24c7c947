"""The linear, scan and auto statistics, from the quadratic forms R(τ, all) and R(τ, J_p)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core.quantiles import chi2_log_tail

# Up to this many components, a chain of comparisons finds the largest faster than top_k.
MAX_COMPARED = 256
# Up to this many, the chain is written out.
MAX_UNROLLED = 48
# A component whose variance given the earlier ones is below this many roundings adds nothing.
PIVOT_ROUNDINGS = 1000


class Scales(NamedTuple):
    """For R(τ, all) and then each R(τ, J_p): how it becomes ``(R - centre) / spread``."""

    used: Array
    centres: Array
    spreads: Array
    degrees_of_freedom: Array
    log_multiplicities: Array


def n_screened(statistic: str, width: int) -> int:
    """The largest subset of components that a statistic looks at."""
    return 0 if statistic == "linear" else math.isqrt(width)


def scales_of(
    statistic: str, width: int, n_splits: int, level: float, rank: Array, n_active: Array
) -> Scales:
    """The published union-bound scales, for the directions and the components that vary."""
    from scipy.special import binom, chdtri

    counts, sizes = np.arange(width + 1)[:, None], np.arange(1, n_screened(statistic, width) + 1)
    subsets = np.maximum(binom(counts, sizes), 1) * (sizes + 1) ** 2
    multiplicities = 2 * n_splits * np.column_stack([np.ones(width + 1), subsets])
    freedom = np.column_stack([np.maximum(counts, 1), sizes + 0 * counts])
    # The cap keeps each quantile above its mean at levels that nobody tests at.
    spreads = chdtri(freedom, np.minimum(level / multiplicities, 0.25)) - freedom
    used = np.column_stack([(counts > 0) & (statistic != "scan"), sizes**2 <= counts])
    row = jnp.where(jnp.arange(1 + len(sizes)) == 0, rank, n_active)
    tables = jnp.asarray(np.stack([used, freedom, spreads, np.log(multiplicities)]), float)
    used, freedom, spreads, logs = tables[:, row, jnp.arange(len(row))]
    if statistic == "linear":
        return Scales(used > 0, 0 * spreads, jnp.ones(1), freedom, logs)
    return Scales(used > 0, freedom, spreads, freedom, logs)


def combined(forms: list[Array], scales: Scales) -> Array:
    """The statistic at each split; 0 if no component varies."""
    offsets = jnp.where(scales.used, -scales.centres / scales.spreads, -jnp.inf)
    gains = scales.used / scales.spreads
    best = jnp.where(jnp.any(scales.used), -jnp.inf, 0)
    for p, form in enumerate(forms):
        best = jnp.maximum(best, form * gains[p] + offsets[p])
    return best


def union_bound_pvalue(largest_forms: Array, scales: Scales) -> Array:
    """The lowest level at which the published thresholds reject."""
    logs = chi2_log_tail(largest_forms, scales.degrees_of_freedom) + scales.log_multiplicities
    return jnp.exp(jnp.min(jnp.where(scales.used, jnp.minimum(logs, 0), 0)))


def screened_forms(z: Array, correlation: Array, n_sizes: int) -> list[Array]:
    """``z[J]' correlation[J, J]⁻¹ z[J]`` for the 1 to ``n_sizes`` largest entries J of z.

    The components are on the first axis of z. The sets are nested, so one Cholesky factorisation
    gives every form; it is written out so that it vectorises over the other axes.
    """
    if n_sizes == 0:
        return []
    order = _largest_first(jax.lax.stop_gradient(jnp.abs(z)), n_sizes)
    values = [jnp.take_along_axis(z, j[None], axis=0, mode="promise_in_bounds")[0] for j in order]
    flat, least = correlation.ravel(), PIVOT_ROUNDINGS * jnp.finfo(z.dtype).eps
    forms: list[Array] = []
    factor: list[list[Array]] = []
    solved: list[Array] = []
    inverses: list[Array] = []
    for p, (index, value) in enumerate(zip(order, values, strict=True)):
        row: list[Array] = []
        for q in range(p):
            entry = flat.at[index * len(z) + order[q]].get(mode="promise_in_bounds")
            row.append((entry - _dot(row, factor[q])) * inverses[q])
        pivot = 1 - _dot(row, row)
        factor.append(row)
        inverses.append(jnp.where(pivot > least, jax.lax.rsqrt(jnp.maximum(pivot, least)), 0))
        solved.append((value - _dot(row, solved)) * inverses[p])
        forms.append(solved[p] ** 2 + (forms[-1] if forms else 0))
    return forms


def _dot(left: list[Array], right: list[Array]) -> Array:
    return sum((a * b for a, b in zip(left, right, strict=True)), jnp.zeros(()))


def _largest_first(sizes: Array, count: int) -> list[Array]:
    width = len(sizes)
    if width > MAX_COMPARED:
        return list(jnp.moveaxis(jax.lax.top_k(jnp.moveaxis(sizes, 0, -1), count)[1], -1, 0))
    # Positive floats sort as their bits do. The index replaces the last few, so it travels along.
    low = 2 ** (width - 1).bit_length() - 1
    bits = jax.lax.bitcast_convert_type(sizes, f"int{8 * sizes.dtype.itemsize}")
    keys = (bits | low) - jnp.arange(width, dtype=bits.dtype).reshape(-1, *[1] * (bits.ndim - 1))
    leaders: list[Array] = []
    if width > MAX_UNROLLED:

        def insert(leaders: list[Array], key: Array) -> tuple[list[Array], None]:
            passed = [key, *(jnp.minimum(leader, key) for leader in leaders[:-1])]
            return list(map(jnp.maximum, leaders, passed)), None

        leaders = jax.lax.scan(insert, [jnp.full_like(keys[0], -1)] * count, keys)[0]
    else:
        for key in keys:
            for p, leader in enumerate(leaders):
                leaders[p], key = jnp.maximum(leader, key), jnp.minimum(leader, key)
            leaders += [key] * (len(leaders) < count)
    return [low - (leader & low) for leader in leaders]
