import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jprob.core import factorisations

PAIRS = {
    "inverse_cholesky": (
        factorisations.inverse_cholesky,
        lambda a: jnp.linalg.inv(jnp.linalg.cholesky(a)).T,
    ),
    "invert_upper": (
        lambda a: factorisations.invert_upper(jnp.triu(a)),
        lambda a: jnp.linalg.inv(jnp.triu(a)),
    ),
    "qr": (
        lambda a: jnp.vstack(factorisations.qr(a[:, :3])),
        lambda a: jnp.vstack(jnp.linalg.qr(a[:, :3])),
    ),
    "eigh": (
        lambda a: jnp.vstack(factorisations.eigh(a)),
        lambda a: jnp.vstack(jnp.linalg.eigh(a)),
    ),
}


@pytest.mark.parametrize(("name", "d"), [*((name, 4) for name in PAIRS), ("inverse_cholesky", 37)])
def test_batched_values_and_gradients_match_jax(name, d, rng):
    x = rng.normal(size=(2, 3 * d, d))

    def run(function):
        scalar = jax.value_and_grad(lambda x: jnp.sum(jnp.sin(function(x.T @ x))))
        return jax.jit(jax.vmap(scalar))(x)

    for got, want in zip(*map(run, PAIRS[name]), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-3 * np.abs(want).max())
