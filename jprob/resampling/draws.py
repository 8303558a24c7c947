"""Turn random bits into rearrangements of the data, many at a time.

Each function takes ``(n, batch)`` bits and a flag for the lanes that must get the data as
observed. It makes one step for all lanes at a time: on a CPU, sorting is far slower.
"""

import jax
import jax.numpy as jnp
from jax import Array


def shuffles(bits: Array, observed: Array) -> Array:
    """``(batch, n)`` permutations, by Fisher and Yates's method."""
    positions, lanes = jnp.arange(len(bits), dtype=jnp.int32), jnp.arange(len(observed))
    partners = jnp.where(
        observed[None, :], positions[:, None], _below(bits, positions[:, None] + 1)
    )

    def insert(table: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        position, partner = step
        table = table.at[position].set(table.at[partner, lanes].get(mode="promise_in_bounds"))
        placed = table.at[partner, lanes].set(
            position, mode="promise_in_bounds", unique_indices=True
        )
        return placed, None

    return jax.lax.scan(insert, jnp.zeros_like(partners), (positions, partners))[0].T


def shuffles_in_groups(size: int, bits: Array, observed: Array) -> Array:
    """``(batch, n / size, size)`` independent permutations of ``size`` items."""
    n_groups = len(bits) // size
    orders = shuffles(bits.reshape(size, -1), jnp.tile(observed, n_groups))
    return orders.reshape(n_groups, len(observed), size).transpose(1, 0, 2)


def splits(size: int, bits: Array, observed: Array) -> Array:
    """``(batch, n)`` masks that choose ``size`` items; as observed, the first ones."""
    n = len(bits)
    draws = _below(bits, jnp.arange(n, 0, -1, dtype=jnp.int32)[:, None])

    def choose(wanted: Array, draw: Array) -> tuple[Array, Array]:
        chosen = draw < wanted
        return wanted - chosen.astype(jnp.int32), chosen

    start = jnp.full(len(observed), size, jnp.int32)
    return jax.lax.scan(choose, start, jnp.where(observed[None, :], 0, draws))[1].T


def few_of(total: int, bits: Array, observed: Array) -> Array:
    """``(batch, n)`` different numbers below ``total``, by Floyd's method; or the first ones."""
    n = len(bits)
    slots = jnp.arange(n, dtype=jnp.int32)
    draws = _below(bits, total - n + 1 + slots[:, None])

    def add(chosen: Array, slot: Array) -> tuple[Array, None]:
        taken = jnp.any(chosen == draws[slot][None, :], axis=0)
        return chosen.at[slot].set(jnp.where(taken, total - n + slot, draws[slot])), None

    chosen, _ = jax.lax.scan(add, jnp.full_like(draws, -1), slots)
    return jnp.where(observed[None, :], slots[:, None], chosen).T


def _below(bits: Array, limits: Array) -> Array:
    """Integers below ``limits``, each as likely as another to within ``limits / 2**32``."""
    return jax.lax.rem(bits, jnp.broadcast_to(limits.astype(jnp.uint32), bits.shape)).astype(
        jnp.int32
    )
