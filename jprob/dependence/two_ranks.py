"""Solve with all the pivots and again with fewer: the change shows an approximation's error."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.dependence.nodes import Pivots


class TwoRanks(NamedTuple):
    """The solution with all the pivots, how far fewer move its value, and how many those were."""

    solved: Any
    change: Array
    counts: Array


def solve_at_two_ranks(
    solve: Callable[[Any, Pivots, Pivots], tuple[Any, Any]],
    pivots: tuple[Pivots, Pivots],
    exact: list[Array],
    coarse_share: float,
    start: Any = None,
) -> TwoRanks:
    """Both solves go through one loop, so that they compile once.

    Args:
        solve: From a warm start and each variable's pivots, to the next warm start and a solution.
        pivots: Those of each variable.
        exact: Whether each factorisation has no error to estimate, and keeps all its pivots.
        coarse_share: The share of the others' pivots that the second solve keeps.
        start: The first warm start.
    """
    full = jnp.stack([own.n_real for own in pivots])
    coarse = jnp.where(jnp.stack(exact), full, jnp.ceil(coarse_share * full).astype(full.dtype))

    def with_counts(warm: Any, counts: Array) -> tuple[Any, Any]:
        return solve(warm, pivots[0].first(counts[0]), pivots[1].first(counts[1]))

    _, both = jax.lax.scan(with_counts, start, jnp.stack([full, coarse]))
    values = both.estimate.value
    return TwoRanks(
        jax.tree.map(lambda leaf: leaf[0], both), jnp.abs(values[1] - values[0]), coarse
    )
