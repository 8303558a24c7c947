"""Pairs of dependent variables, from Liu, Pal and Harchaoui (2022)."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def linear(key: Array, n: int = 50, d: int = 10) -> tuple[Array, Array]:
    """X is standard normal, and Y is its first coordinate plus standard normal noise."""
    draws = jax.random.normal(key, (n, d + 1))
    return draws[:, :d], draws[:, 0] + draws[:, d]


def sign(key: Array, n: int = 200, d: int = 3) -> tuple[Array, Array]:
    """Y has the sign of the product of X's coordinates, so it is independent of any fewer."""
    draws = jax.random.normal(key, (n, d + 1))
    return draws[:, :d], jnp.abs(draws[:, d]) * jnp.prod(jnp.sign(draws[:, :d]), axis=1)


def subspace(
    key: Array, n: int = 64, d: int = 2, angle: ArrayLike = jnp.pi / 8
) -> tuple[Array, Array]:
    """Two bimodal sources, mixed by a rotation, each padded with noise and turned at random."""
    sign_key, noise_key, turn_key = jax.random.split(key, 3)
    noise = jax.random.normal(noise_key, (2, n, d))
    first, second = 0.98 * jax.random.rademacher(sign_key, (2, n)) + 0.2 * noise[:, :, 0]
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    mixed = jnp.stack([cos * first - sin * second, sin * first + cos * second])
    x, y = noise.at[:, :, 0].set(mixed) @ jax.random.orthogonal(turn_key, d, (2,))
    return x, y


MODELS = {"linear": linear, "subspace": subspace, "sign": sign}
