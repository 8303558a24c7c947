"""Time, memory and error of the methods for large samples.

``python -m benchmarks.large [accuracy | quadrature | features | blocked | memory]``
"""

import functools
import itertools
import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

import jprob
from benchmarks.timing import duration, print_header, print_row, time_once, time_warm

# Each variable is padded with zeros to this many columns, so that all cases share a compilation.
ACCURACY_COLUMNS = 3


def pairs(n: int, d: int, slope: float = 0.5, tails: str = "normal") -> tuple[NDArray, NDArray]:
    rng = np.random.default_rng([n, d])
    x, noise = rng.normal(size=(2, n, d)) if tails == "normal" else rng.standard_t(3, (2, n, d))
    return x, slope * x + noise


def accuracy_table(n: int = 2000) -> None:
    print_header(f"Quadrature against dense, n = {n}", ["d", "tails", "pairs", "dense", "error"])
    for d, tails, slope in itertools.product((1, 2, 3), ("normal", "t3"), (0, 0.5)):
        padding = ((0, 0), (0, ACCURACY_COLUMNS - d))
        x, y = (np.pad(z, padding) for z in pairs(n, d, slope, tails))
        exact = jprob.etic(x, y, method="dense")
        error = jprob.etic(x, y, method="quadrature") - exact
        kind = "dependent" if slope else "independent"
        print_row(d, tails, kind, f"{exact:.3g}", f"{error:.0e} ({abs(error / exact):.2%})")


def quadrature_table() -> None:
    print_header("Time of ETIC", ["method", "n", "d", "time", "value"])
    for n, d in [(10**5, 1), (10**6, 1), (10**4, 2), (10**5, 2)]:
        call = functools.partial(jprob.etic, *pairs(n, d), method="quadrature")
        seconds, value = time_warm(call, seconds=0)
        print_row("quadrature", n, d, duration(seconds), f"{value:.4f}")
    with jprob.memory_budget(2**33):
        x, y = pairs(10**4, 2)
        compiled = jax.jit(functools.partial(jprob.etic, method="dense")).lower(x, y).compile()
    seconds, value = time_once(lambda: compiled(x, y))
    print_row("dense", len(x), 2, duration(seconds), f"{value:.4f}")


def features_table(n: int = 1000, n_keys: int = 4) -> None:
    ranks = (128, 512)
    print_header(
        f"Root-mean-square relative error of features, n = {n}", ["d", "dense", *map(str, ranks)]
    )
    for d in (2, 5, 10):
        x, y = (np.pad(z, ((0, 0), (0, 10 - d))) for z in pairs(n, d))
        exact = jprob.etic(x, y)
        etic = functools.partial(jprob.etic, x, y, method="features", strict=False)
        values = [[etic(key=jax.random.key(k), max_rank=p) for k in range(n_keys)] for p in ranks]
        errors = np.sqrt(np.mean((np.array(values) / exact - 1) ** 2, axis=1))
        print_row(d, f"{exact:.3g}", *(f"{error:.1%}" for error in errors))


def blocked_table(n: int = 20_000) -> None:
    from ott.geometry.pointcloud import PointCloud
    from ott.solvers import linear

    from benchmarks.sinkhorn import TOL, clouds, ours

    print_header(f"Sinkhorn in blocks, n = {n}, d = 3", ["solver", "time", "value"])
    x, y, mean_cost = clouds(n, 3)
    inputs = jnp.asarray(x), jnp.asarray(y), 0.05 * mean_cost

    def peer(x: Array, y: Array, epsilon: float, *, log_domain: bool) -> tuple[Array]:
        geometry = PointCloud(x, y, epsilon=epsilon, batch_size=256)
        output = linear.solve(geometry, threshold=TOL, lse_mode=log_domain, inner_iterations=2)
        return (jnp.where(output.converged, output.reg_ot_cost, jnp.nan),)

    solvers: dict[str, Callable] = {
        "jprob": ours,
        "ott-jax kernel": functools.partial(peer, log_domain=False),
        "ott-jax log": functools.partial(peer, log_domain=True),
    }
    for name, solver in solvers.items():
        compiled = jax.jit(solver).lower(*inputs).compile()
        seconds, output = time_once(functools.partial(compiled, *inputs))
        print_row(name, duration(seconds), f"{output[0]:.4f}")


def feature_etic() -> Any:
    return jprob.etic(*pairs(20_000, 5), method="features", max_rank=256, strict=False)


def divergence_gradient() -> Any:
    divergence = functools.partial(jprob.sinkhorn_divergence, tol=1e-3)
    return jax.jit(jax.value_and_grad(divergence))(*pairs(10**5, 3))[0]


def measured(job: Callable[[], Any]) -> tuple[float, float, float]:
    seconds, value = time_once(job)
    return seconds, float(value), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def memory_table() -> None:
    print_header("Peak memory of a new process", ["job", "first call", "value", "GiB"])
    for job in (feature_etic, divergence_gradient):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, value, peak = pool.submit(measured, job).result()
        print_row(job.__name__, duration(seconds), f"{value:.4g}", f"{peak:.2f}")


if __name__ == "__main__":
    tables: dict[str, Callable[[], None]] = {
        "accuracy": accuracy_table,
        "quadrature": quadrature_table,
        "features": features_table,
        "blocked": blocked_table,
        "memory": memory_table,
    }
    for chosen in sys.argv[1:] or tables:
        tables[chosen]()
