"""The published algorithms written plainly, as the speed baselines where no package exists."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

TOLERANCE, CHECK_EVERY, MAX_ITER = 1e-8, 10, 1000


def _entropic_value(apply_kernel: Callable[[NDArray], NDArray], a: NDArray, b: NDArray) -> float:
    """Plain Sinkhorn for a symmetric kernel at epsilon 1, stopped on the L2 marginal error."""
    u = np.full(a.shape, 1 / a.size)
    for step in range(MAX_ITER):
        v = b / apply_kernel(u)
        u = a / apply_kernel(v)
        if step % CHECK_EVERY == 0 and np.linalg.norm(v * apply_kernel(u) - b) < TOLERANCE:
            break
    support = a > 0
    return a[support] @ np.log(u[support] / a[support]) + np.sum(b * np.log(v / b))


def tensor_sinkhorn_etic(x: NDArray, y: NDArray) -> float:
    """ETIC at epsilon 1 with cost |x-x'|^2 + |y-y'|^2 (Liu, Pal and Harchaoui 2022), float64."""
    n = len(x)
    kx, ky = (np.exp(-cdist(z, z, "sqeuclidean")) for z in (x, y))
    uniform = np.full(n, 1 / n)
    cross = _entropic_value(lambda u: kx @ u @ ky, np.diag(uniform), np.outer(uniform, uniform))
    own = [_entropic_value(k.dot, uniform, uniform) for k in (kx * ky, kx, ky)]
    return cross - sum(own) / 2


def single_swap_gibbs(
    key: Array, cost: Array, epsilon: float, start: Array, n_records: int
) -> Array:
    """One chain of the published bridge sampler; records the mean cost every n/2 proposals."""
    n = len(cost)

    def propose(sigma: Array, draw: tuple[Array, Array, Array]) -> tuple[Array, None]:
        i, j, threshold = draw
        p, q = sigma[i], sigma[j]
        swap = cost[i, p] + cost[j, q] - cost[i, q] - cost[j, p] > epsilon * threshold
        pair = jnp.where(swap, jnp.stack([q, p]), jnp.stack([p, q]))
        return sigma.at[jnp.stack([i, j])].set(pair), None

    def record(sigma: Array, key: Array) -> tuple[Array, Array]:
        keys, shape = jax.random.split(key, 3), (n // 2,)
        i = jax.random.randint(keys[0], shape, 0, n)
        j = (i + jax.random.randint(keys[1], shape, 1, n)) % n
        sigma, _ = jax.lax.scan(propose, sigma, (i, j, jax.random.logistic(keys[2], shape)))
        return sigma, cost[jnp.arange(n), sigma].mean()

    return jax.lax.scan(record, start, jax.random.split(key, n_records))[1]


def sup_score_pvalue(
    rng: np.random.Generator, scores: NDArray, trim: float = 0.1, n_resamples: int = 999
) -> float:
    """The linear change statistic with a sign-flip bootstrap, one NumPy pass per resample."""
    n = len(scores)
    white = np.linalg.solve(np.linalg.cholesky(scores.T @ scores), scores.T).T
    split = np.arange(int(trim * n), int((1 - trim) * n) + 1)

    def statistic(rows: NDArray) -> float:
        sums = rows.cumsum(0)
        bridge = sums[split - 1] - np.outer(split / n, sums[-1])
        return np.max((bridge**2).sum(1) * n**2 / (split * (n - split)))

    null = [statistic(white * rng.choice([-1.0, 1.0], (n, 1))) for _ in range(n_resamples)]
    return (1 + np.sum(np.array(null) >= statistic(white))) / (1 + n_resamples)
