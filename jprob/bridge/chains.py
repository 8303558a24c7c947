"""Run the bridge's Markov chains, with more work per draw each time, until they have mixed."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.bridge.categorical import categorical
from jprob.bridge.diagnostics import Diagnostics
from jprob.bridge.loops import run_loops
from jprob.bridge.noise import counters, uniform
from jprob.bridge.pairings import UNIFORM_EVERY, draw_pairings
from jprob.bridge.swaps import acceptance_rate, swap_pairs, swap_singly
from jprob.core.control import only_if

# Each run starts with moves that settle the chains and measure how well swaps and loops work.
# In the first of them a loop that does not finish is kept, which frees chains from their starts.
N_SETTLING, N_FORCED = 8, 2
# Rounds of swaps in a move that also has loops, as the settling ones do.
ROUNDS_WITH_LOOPS = 32
# Each run then discards one draw for this many that it keeps.
KEPT_PER_DISCARDED = 8
# The first run makes this / rate^1.5 rounds of swaps per draw: the rarer that swaps succeed, the
# more often the next one undoes them.
ROUNDS_SCALE = 2.2
# More rounds per draw than this cost as much as loops, which mix better.
MAX_ROUNDS = 128
# Loops are planned to take this share of their steps, so that most chains finish them.
PLANNED_SHARE = 0.5
# A loop visits about n rows, but among few rows it may still need this many steps.
MIN_LOOP_STEPS = 32
# The published rule's rounds of n/2 proposals per draw, in the first run.
SINGLE_SWAP_ROUNDS = 4


class Chains(NamedTuple):
    """The permutations, ``(n, n_chains)``, the acceptance rate of swaps, and loops per step."""

    sigma: Array
    swap_rate: Array
    loop_rate: Array


# (two seeds, chains, the run's number, the move's number in its run) -> chains
Move = Callable[[Array, Chains, Array, Array], Chains]


def mixed_move(seed: Array, energy: Array) -> Move:
    """Local and non-local swaps, joined by loops where swaps are not enough."""
    n = len(energy)
    pairings = draw_pairings(seed, energy)
    rows_of_columns = categorical(-energy.T)

    def move(seeds: Array, chains: Chains, run: Array, index: Array) -> Chains:
        loop_seed, swap_seed = seeds
        # The rates are frozen after settling: an effort that followed the state would be a bias.
        settling = index < N_SETTLING
        wanted = jnp.round(ROUNDS_SCALE * 3.0**run / (chains.swap_rate + 1e-6) ** 1.5)
        looping = settling | (wanted > MAX_ROUNDS) | (run > 1)
        n_rounds = jnp.where(looping, ROUNDS_WITH_LOOPS, jnp.maximum(wanted, 1))
        max_steps = max(n, MIN_LOOP_STEPS) * 2 ** jnp.maximum(run, ~settling)

        def with_loops(chains: Chains) -> Chains:
            n_loops = jnp.maximum(PLANNED_SHARE * max_steps * chains.loop_rate, 1).astype(jnp.int32)
            loops = run_loops(loop_seed, chains.sigma, rows_of_columns, n_loops, max_steps)
            kept = loops.finished | ((run == 0) & (index < N_FORCED))
            return chains._replace(
                sigma=jnp.where(kept[None, :], loops.sigma, chains.sigma),
                loop_rate=jnp.where(settling, loops.rate, chains.loop_rate),
            )

        chains = only_if(looping, with_loops, chains)
        sigma = swap_pairs(swap_seed, chains.sigma, energy, pairings, n_rounds.astype(jnp.int32))
        swap_rate = only_if(
            index == N_SETTLING - 1,
            lambda _: acceptance_rate(sigma, energy, pairings[:UNIFORM_EVERY]),
            chains.swap_rate,
        )
        return Chains(sigma, swap_rate, chains.loop_rate)

    return move


def single_swap_move(energy: Array) -> Move:
    """The published rule: one random pair of rows at a time."""

    def move(seeds: Array, chains: Chains, run: Array, index: Array) -> Chains:
        n_rounds = SINGLE_SWAP_ROUNDS * 2**run
        numbers = counters(chains.sigma.shape[1])
        every_chain = jax.vmap(swap_singly, in_axes=(None, 0, 1, None, None), out_axes=1)
        return chains._replace(sigma=every_chain(seeds[0], numbers, chains.sigma, energy, n_rounds))

    return move


class _State(NamedTuple):
    n_runs: Array
    diagnostics: Diagnostics
    chains: Chains
    draws: Array


def run_until_mixed(
    key: Array,
    make_move: Callable[[Array], Move],
    judge: Callable[[Array], Diagnostics],
    shape: tuple[int, int, int],
    max_runs: int,
    valid: Array,
) -> tuple[Array, Diagnostics, Array]:
    """The last run's draws, of shape ``(n_draws, n, n_chains)``, their verdict, and the run count.

    The chains start at independent random permutations. Each run continues from the one before,
    which so becomes its burn-in. Unless the input is ``valid`` there is no run.
    """
    n_draws, n, n_chains = shape
    n_skipped = N_SETTLING + n_draws // KEPT_PER_DISCARDED
    n_moves = n_skipped + n_draws
    # The first row sets up the move and the starts; each later one serves a run.
    seeds = jax.random.bits(key, (1 + max_runs, n_moves, 2, 2), jnp.uint32)
    move = make_move(seeds[0, 0, 0])

    def one_run(state: _State) -> _State:
        run, _, chains, draws = state

        def record(
            carry: tuple[Chains, Array], step: tuple[Array, Array]
        ) -> tuple[tuple[Chains, Array], None]:
            seeds, index = step
            chains = move(seeds, carry[0], run, index)
            slot = jnp.maximum(index - n_skipped, 0)
            draws = jax.lax.dynamic_update_index_in_dim(carry[1], chains.sigma, slot, 0)
            return (chains, draws), None

        steps = seeds[1 + run], counters(n_moves)
        (chains, draws), _ = jax.lax.scan(record, (chains, draws), steps)
        return _State(run + 1, judge(draws), chains, draws)

    starts = jnp.argsort(uniform(seeds[0, 0, 1], 0, counters(n, n_chains)), axis=0)
    chains = Chains(starts.astype(jnp.int32), jnp.float32(1), jnp.float32(1 / n))
    draws = jnp.zeros(shape, jnp.int32)
    unjudged = jax.tree.map(jnp.zeros_like, jax.eval_shape(judge, draws))

    def goes_on(state: _State) -> Array:
        # No further run cures a NaN, which comes from bad input.
        hopeless = ~valid | jnp.any(jnp.isnan(state.diagnostics.r_hat))
        return (state.n_runs < max_runs) & ~jnp.all(state.diagnostics.mixed) & ~hopeless

    last = jax.lax.while_loop(goes_on, one_run, _State(jnp.int32(0), unjudged, chains, draws))
    return last.draws, last.diagnostics, last.n_runs
