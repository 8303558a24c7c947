"""Standard errors for the mean of several Markov chains, and whether they can be believed."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# Each chain is cut into this many batches.
N_BATCHES = 4
# Asks for about 25 effective draws in each half of a chain.
MAX_R_HAT = 1.02
# Disagreement, in standard deviations, that chance does not explain.
MAX_SURPRISE = 4.5


class Diagnostics(NamedTuple):
    """Of one quantity, or of each of several under ``vmap``."""

    stderr: Array
    r_hat: Array
    ess: Array
    mixed: Array


def diagnose(draws: Array, resolution: Array) -> Diagnostics:
    """Judge draws of shape ``(n_draws, n_chains)``; differences below ``resolution`` are rounding.

    The split R-hat overlooks a frozen or drifting component that is small beside the fast ones,
    yet large beside the standard error. So the chains' means must also agree as well as their own
    batches do, and the first half of the run must agree with the second.
    """
    n_draws, n_chains = draws.shape
    centred = draws - draws[:1, :1]
    # In units of the spread, so that no square overflows.
    unit = jnp.maximum(jnp.max(jnp.abs(centred)), resolution) + jnp.finfo(draws.dtype).tiny
    values, floor = centred / unit, jnp.maximum((resolution / unit) ** 2, 1e-20)

    halves = values.reshape(2, -1, n_chains)
    half_means = jnp.mean(halves, axis=1)
    within = jnp.mean(jnp.var(halves, axis=1, ddof=1)) + floor
    variance = within * (1 - 2 / n_draws) + jnp.var(half_means, ddof=1)
    r_hat = jnp.sqrt(jnp.maximum(variance / within, 1))

    batches = jnp.mean(values.reshape(N_BATCHES, -1, n_chains), axis=1)
    by_chain = jnp.var(jnp.mean(batches, axis=0), ddof=1) / n_chains
    by_batch = (jnp.mean(jnp.var(batches, axis=0, ddof=1)) + floor) / batches.size
    squared_error = jnp.maximum(by_chain, by_batch)

    log_f_spread = math.sqrt(2 / (n_chains - 1) + 2 / (batches.size - n_chains))
    frozen = by_chain > by_batch * math.exp(MAX_SURPRISE * log_f_spread)
    drift = jnp.mean(half_means[0] - half_means[1]) / (2 * jnp.sqrt(squared_error))
    return Diagnostics(
        stderr=unit * jnp.sqrt(squared_error),
        r_hat=r_hat,
        ess=jnp.where(variance > 2 * floor, variance / squared_error, draws.size),
        mixed=(r_hat <= MAX_R_HAT) & ~frozen & (jnp.abs(drift) <= MAX_SURPRISE),
    )
