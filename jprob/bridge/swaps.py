"""Markov moves that exchange the partners of two rows.

A permutation's probability is proportional to exp(-Σ_i energy[i, σ(i)]).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.bridge.categorical import Categorical
from jprob.bridge.indexing import put, take

# Ways to pair the rows. Their union connects all rows, so the swaps reach every permutation.
N_PAIRINGS = 48
# Every this many pairings, one ignores the costs altogether.
UNIFORM_EVERY = 8
# Certain acceptance would make a chain periodic when all costs are equal.
MAX_ACCEPTANCE = 0.95


class Pairings(NamedTuple):
    """Each row's partner and the number of its pair, shape ``(N_PAIRINGS, n)``."""

    partner: Array
    pair: Array


def draw_pairings(key: Array, columns_of_rows: Categorical, n: int) -> Pairings:
    """Pair neighbouring rows, where swaps are often accepted, and the other rows at random.

    Every row draws a column that suits it, and rows that drew the same one are neighbours. This
    finds the right distance for any cost and temperature, and never looks at a chain's state.
    """
    rows = jnp.arange(n, dtype=jnp.int32)
    # With n odd, the last row is its own partner.
    mate = jnp.minimum(rows ^ 1, n - 1)

    def pairing(noise: Array, local: Array) -> Pairings:
        column = jnp.where(local, jax.vmap(columns_of_rows.draw)(rows, noise[0]), rows)
        priority = jnp.floor(noise[1] * (2**30 // n)).astype(jnp.int32) * n + rows

        def winners(eligible: Array) -> Array:
            claims = jnp.where(eligible, priority, -1)
            return eligible & (
                take(jnp.full_like(rows, -1).at[column].max(claims), column) == claims
            )

        first = winners(jnp.ones(n, bool))
        second = winners(~first)
        paired = (first | second) & take(jnp.zeros(n, bool).at[column].max(second), column)
        order = jnp.argsort(jnp.where(paired, column - n, priority)).astype(jnp.int32)
        return Pairings(put(rows, order, take(order, mate)), put(rows, order, rows // 2))

    noise = jax.random.uniform(key, (N_PAIRINGS, 2, n), jnp.float32)
    return jax.vmap(pairing)(noise, jnp.arange(N_PAIRINGS) % UNIFORM_EVERY > 0)


def swap_pairs(
    key: Array, sigma: Array, energy: Array, pairings: Pairings, n_rounds: Array
) -> tuple[Array, Array]:
    """Rounds of n/2 disjoint Metropolis swaps, on chains of shape ``(n, n_chains)``.

    The chains share each round's pairing, so a partner's state is one contiguous read. Also
    returns the share of rows that moved per round.
    """
    n, n_chains = sigma.shape
    energies = jax.vmap(lambda chain: take(energy, jnp.arange(n), chain), in_axes=1, out_axes=1)

    def one_round(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        sigma, current, n_moves = state
        noise = jax.random.uniform(
            jax.random.fold_in(key, index), (n // 2 + 2, n_chains), jnp.float32
        )
        choice = (noise[-1, 0] * N_PAIRINGS).astype(jnp.int32)
        partner, pair = (take(table, choice) for table in pairings)
        offered = take(sigma, partner)
        proposed = energies(offered)
        rise = proposed - current
        chance = MAX_ACCEPTANCE * jnp.exp(-jnp.maximum(rise + take(rise, partner), 0))
        accept = take(noise, pair) < chance
        return (
            jnp.where(accept, offered, sigma),
            jnp.where(accept, proposed, current),
            n_moves + accept,
        )

    start = sigma, energies(sigma), jnp.zeros_like(sigma)
    sigma, _, n_moves = jax.lax.fori_loop(0, n_rounds, one_round, start)
    return sigma, jnp.mean(n_moves, dtype=jnp.float32) / n_rounds.astype(jnp.float32)


def swap_singly(key: Array, sigma: Array, energy: Array, n_rounds: Array) -> Array:
    """Rounds of n/2 steps of the published Gibbs rule, on one chain of shape ``(n,)``."""
    n = len(sigma)

    def propose(sigma: Array, draw: tuple[Array, Array]) -> tuple[Array, None]:
        rows, threshold = draw
        columns = take(sigma, rows)
        fall = jnp.sum(take(energy, rows, columns) - take(energy, rows, columns[::-1]))
        return put(sigma, rows, jnp.where(fall > threshold, columns[::-1], columns)), None

    def one_round(index: Array, sigma: Array) -> Array:
        keys, shape = jax.random.split(jax.random.fold_in(key, index), 3), (n // 2,)
        i = jax.random.randint(keys[0], shape, 0, n, jnp.int32)
        j = (i + jax.random.randint(keys[1], shape, 1, n, jnp.int32)) % n
        thresholds = jax.random.logistic(keys[2], shape, jnp.float32)
        return jax.lax.scan(propose, sigma, (jnp.stack([i, j], axis=1), thresholds))[0]

    return jax.lax.fori_loop(0, n_rounds, one_round, sigma)
