"""Functions that the tests sweep, here and in other processes."""

import jax
import jax.numpy as jnp
import numpy as np

import jprob

GRID = {"n": [2, 3], "t": [0.5, 1.0, 2.0]}
TABLE = np.arange(4.0, dtype=np.float32)


@jax.jit
def _looked_up(index):
    return jnp.asarray(TABLE)[index]


def draws(key, n, t):
    """Exact in floating point, so that any change of the draws, and nothing else, shows."""
    bits = jax.random.bits(key, (n,))
    # A loop that depends on the point, as a solver does.
    turns = jax.lax.while_loop(lambda i: i < 4 * t, lambda i: i + 1, 0)
    scaled = jax.nn.relu(_looked_up(bits[0] % 4) * t)
    return {"bits": bits[:2], "scaled": scaled, "turns": turns}


def run(n_replicates=50, *, seed=0, fn=draws, grid=GRID, **options):
    key = jax.random.key(seed)
    return jprob.sweep(key, fn, grid, n_replicates=n_replicates, static=["n"], **options)


def assert_same(left, right):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), left, right)
