"""Run the bridge's Markov chains, with more work per draw each time, until they have mixed."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.bridge.categorical import categorical
from jprob.bridge.diagnostics import Diagnostics
from jprob.bridge.loops import run_loops
from jprob.bridge.swaps import draw_pairings, swap_pairs, swap_singly
from jprob.core.control import only_if

# Each run starts with moves that settle the chains and measure how well swaps and loops work.
# In the first of them a loop that does not finish is kept, which frees chains from their starts.
N_SETTLING, N_FORCED = 6, 4
SETTLING_ROUNDS = 16
# Each run then discards one draw for this many that it keeps.
KEPT_PER_DISCARDED = 16
# The first run's rounds of swaps per draw are chosen to move each row about this often.
MOVES_PER_DRAW = 1.5
# More rounds per draw than this cost as much as loops, which mix better.
MAX_ROUNDS = 16
# Loops are planned to take this share of their steps, so that most chains finish them.
PLANNED_SHARE = 0.5
# A loop visits about n rows, but among few rows it may still need this many steps.
MIN_LOOP_STEPS = 32


class Chains(NamedTuple):
    """The permutations, ``(n, n_chains)``, with the measured swaps per row and loops per step."""

    sigma: Array
    swap_rate: Array
    loop_rate: Array


# (key, chains, the run's number, the move's number in its run) -> chains
Move = Callable[[Array, Chains, Array, Array], Chains]


def mixed_move(key: Array, energy: Array) -> Move:
    """Local and non-local swaps, joined by loops where swaps are not enough."""
    n = len(energy)
    pairings = draw_pairings(key, categorical(-energy), n)
    rows_of_columns = categorical(-energy.T)

    def move(key: Array, chains: Chains, run: Array, index: Array) -> Chains:
        loop_key, swap_key = jax.random.split(key)
        # The rates are frozen after settling: an effort that followed the state would be a bias.
        settling = index < N_SETTLING
        wanted = jnp.round(MOVES_PER_DRAW * 3.0**run / (chains.swap_rate + 1e-6))
        n_rounds = jnp.where(settling, SETTLING_ROUNDS, jnp.clip(wanted, 1, MAX_ROUNDS))
        max_steps = max(n, MIN_LOOP_STEPS) * 2 ** jnp.maximum(run, 1)

        def with_loops(chains: Chains) -> Chains:
            n_loops = jnp.maximum(PLANNED_SHARE * max_steps * chains.loop_rate, 1).astype(jnp.int32)
            loops = run_loops(loop_key, chains.sigma, rows_of_columns, n_loops, max_steps)
            kept = loops.finished | ((run == 0) & (index < N_FORCED))
            return chains._replace(
                sigma=jnp.where(kept[None, :], loops.sigma, chains.sigma),
                loop_rate=jnp.where(settling, loops.rate, chains.loop_rate),
            )

        chains = only_if(settling | (wanted > MAX_ROUNDS) | (run > 1), with_loops, chains)
        sigma, rate = swap_pairs(
            swap_key, chains.sigma, energy, pairings, n_rounds.astype(jnp.int32)
        )
        return Chains(sigma, jnp.where(settling, rate, chains.swap_rate), chains.loop_rate)

    return move


def single_swap_move(energy: Array) -> Move:
    """The published rule: one random pair of rows at a time."""

    def move(key: Array, chains: Chains, run: Array, index: Array) -> Chains:
        n_rounds = jnp.where(index < N_SETTLING, SETTLING_ROUNDS, 4) * 2**run
        keys = jax.random.split(key, chains.sigma.shape[1])
        every_chain = jax.vmap(swap_singly, in_axes=(0, 1, None, None), out_axes=1)
        return chains._replace(sigma=every_chain(keys, chains.sigma, energy, n_rounds))

    return move


class _State(NamedTuple):
    n_runs: Array
    diagnostics: Diagnostics
    chains: Chains
    draws: Array


def run_until_mixed(
    key: Array,
    move: Move,
    judge: Callable[[Array], Diagnostics],
    shape: tuple[int, int, int],
    max_runs: int,
) -> tuple[Array, Diagnostics, Array]:
    """The last run's draws, of shape ``(n_draws, n, n_chains)``, their verdict, and the run count.

    The chains start at independent random permutations. Each run continues from the one before,
    which so becomes its burn-in.
    """
    n_draws, n, n_chains = shape
    n_skipped = N_SETTLING + n_draws // KEPT_PER_DISCARDED
    start_key, key = jax.random.split(key)

    def one_run(state: _State) -> _State:
        run, _, chains, draws = state

        def record(
            carry: tuple[Chains, Array], step: tuple[Array, Array]
        ) -> tuple[tuple[Chains, Array], None]:
            key, index = step
            chains = move(key, carry[0], run, index)
            slot = jnp.maximum(index - n_skipped, 0)
            return (
                chains,
                jax.lax.dynamic_update_index_in_dim(carry[1], chains.sigma, slot, 0),
            ), None

        n_moves = n_skipped + n_draws
        steps = jax.random.split(jax.random.fold_in(key, run), n_moves), jnp.arange(n_moves)
        (chains, draws), _ = jax.lax.scan(record, (chains, draws), steps)
        return _State(run + 1, judge(draws), chains, draws)

    starts = jnp.argsort(jax.random.bits(start_key, (n, n_chains), jnp.uint32), axis=0)
    chains = Chains(starts.astype(jnp.int32), jnp.float32(1), jnp.float32(1 / n))
    draws = jnp.zeros(shape, jnp.int32)
    unjudged = jax.tree.map(jnp.zeros_like, jax.eval_shape(judge, draws))

    def goes_on(state: _State) -> Array:
        # No further run cures a NaN, which comes from bad input.
        hopeless = jnp.any(jnp.isnan(state.diagnostics.r_hat))
        return (state.n_runs < max_runs) & ~jnp.all(state.diagnostics.mixed) & ~hopeless

    last = jax.lax.while_loop(goes_on, one_run, _State(jnp.int32(0), unjudged, chains, draws))
    return last.draws, last.diagnostics, last.n_runs
