"""Sinkhorn against ott-jax and POT, each at its best setting that reaches the same accuracy.

``python -m benchmarks.sinkhorn [solve | small | batch | gradient] [N ...]``
"""

import functools
import itertools
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import ot
from jax import Array
from numpy.typing import NDArray
from ott.geometry.pointcloud import PointCloud
from ott.problems.linear.linear_problem import LinearProblem
from ott.solvers.linear.acceleration import Momentum
from ott.solvers.linear.sinkhorn import Sinkhorn, iterations
from ott.tools.sinkhorn_divergence import sinkdiv

import jprob
from benchmarks.timing import duration, print_header, print_row, time_once, time_warm

TOL = 1e-3
DIMENSIONS = (2, 8, 64)
RELATIVE_EPSILONS = (0.05, 0.01, 0.001)
# A peer's setting is dropped once it has taken this many times jprob's time; if all are, the
# ratio is reported as this bound.
TIME_LIMIT = 10
MAX_ITER = 20_000
# A peer's run of fewer seconds than this is noisy, and counts as its best of five.
SHORT_RUN = 0.02


def clouds(n: int, d: int, batch: tuple[int, ...] = ()) -> tuple[NDArray, NDArray, float]:
    """A Gaussian and a shifted uniform sample, and their mean cost."""
    rng = np.random.default_rng([n, d])
    x, y = rng.normal(size=(*batch, n, d)), rng.uniform(-1.5, 2.5, size=(*batch, n, d))
    return x.astype("f4"), y.astype("f4"), d * (1 + 4 / 3 + 0.25)


@jax.jit
def ours(x: Array, y: Array, epsilon: float) -> tuple[Array, Array, Array]:
    result = jprob.sinkhorn(x, y, epsilon=epsilon, tol=TOL)
    return result.value, result.f, result.g


@functools.partial(jax.jit, static_argnames=["log_domain", "momentum"])
def ott_solve(
    x: Array, y: Array, epsilon: float, limit: int, *, log_domain: bool, momentum: bool
) -> tuple[Array, Array]:
    class LimitedSinkhorn(Sinkhorn):
        """The iteration limit is traced, so that raising it needs no recompiling."""

        def _continue(self, state: Any, iteration: int) -> Array:
            return super()._continue(state, iteration) & (iteration < limit)

    solver = LimitedSinkhorn(
        lse_mode=log_domain,
        threshold=TOL,
        max_iterations=MAX_ITER,
        momentum=Momentum(start=20) if momentum else None,
    )
    problem = LinearProblem(PointCloud(x, y, epsilon=epsilon))
    start = solver.initializer(problem, lse_mode=log_domain)
    output = iterations(problem, solver, start).set_cost(problem, log_domain, True)
    # `output.converged` is also true of a run that the limit cut short.
    errors = jnp.where(output.errors == -1, jnp.inf, output.errors)
    return output.reg_ot_cost, jnp.min(errors) <= TOL


def pot_solve(
    x: NDArray, y: NDArray, epsilon: float, limit: int, *, method: str, dtype: str
) -> NDArray:
    weights = np.full(len(x), 1 / len(x), dtype)
    costs = ot.dist(x.astype(dtype), y.astype(dtype))
    # POT stops on the L2 error; this threshold gives an L1 error of at most about TOL.
    return ot.sinkhorn(
        weights, weights, costs, epsilon, method, limit, stopThr=TOL / np.sqrt(len(x)), warn=False
    )


def has_converged(output: Any) -> bool:
    """Judge, outside the timing, ott-jax's value and flag or POT's plans."""
    if isinstance(output, tuple):
        return bool(np.all(output[1]))
    plans = np.asarray(output)
    errors = sum(np.abs(plans.sum(axis=a) - 1 / plans.shape[-1]).sum(axis=-1) for a in (-1, -2))
    return bool(np.all(errors <= 1.5 * TOL))


def peer_settings(x: NDArray, y: NDArray, epsilon: float) -> Iterator[tuple[str, Callable]]:
    """Each takes an iteration limit and returns what `has_converged` reads."""
    for dtype, method in [("f4", "sinkhorn"), ("f8", "sinkhorn"), ("f8", "sinkhorn_stabilized")]:
        name = f"POT {method} {np.dtype(dtype)}"
        yield name, functools.partial(pot_solve, x, y, epsilon, method=method, dtype=dtype)
    points = jnp.asarray(x), jnp.asarray(y)
    for log_domain, momentum in itertools.product((False, True), repeat=2):
        name = f"ott-jax {'log' if log_domain else 'kernel'}{' momentum' * momentum}"
        options = {"log_domain": log_domain, "momentum": momentum}
        yield name, functools.partial(ott_solve, *points, jnp.float32(epsilon), **options)


def best_peer(settings: Iterator[tuple[str, Callable]], limit: float) -> tuple[str, float]:
    """The fastest setting that converges. Each runs until it is slower than the best so far."""
    best = "none", limit
    for name, solve in settings:
        if "ott" in name:
            jax.block_until_ready(solve(0))  # Compiles it.
        n_iter = 11
        while True:
            run = functools.partial(solve, n_iter)
            seconds, output = time_once(run)
            if seconds < SHORT_RUN:
                seconds = min(time_once(run)[0] for _ in range(5))
            if has_converged(output):
                if seconds < 1.5 * best[1]:
                    seconds = min(seconds, time_warm(run, seconds=0.05)[0])
                best = min(best, (name, seconds), key=lambda entry: entry[1])
                break
            # A run that overflowed stops early, and so reaches MAX_ITER in a few turns.
            if seconds > best[1] or n_iter >= MAX_ITER:
                break
            n_iter = min(int(n_iter * max(1.5 * best[1] / seconds, 2)), MAX_ITER)
    return best


def peer_cells(name: str, peer: float, seconds: float) -> tuple[str, str, str]:
    if name == "none":
        return name, "", f"> {TIME_LIMIT}"
    return name, duration(peer), f"{peer / seconds:.1f}"


def solve_table(sizes: list[int]) -> None:
    columns = ["n", "d", "epsilon / mean cost", "jprob", "eager", "best peer", "its time", "ratio"]
    print_header("Sinkhorn to marginal error 1e-3", columns)
    ratios = []
    for n, d, relative in itertools.product(sizes, DIMENSIONS, RELATIVE_EPSILONS):
        x, y, mean_cost = clouds(n, d)
        epsilon, points = relative * mean_cost, (jnp.asarray(x), jnp.asarray(y))
        seconds, (value, _, _) = time_warm(
            functools.partial(ours, *points, jnp.float32(epsilon)), seconds=0.1
        )
        eagerly = functools.partial(jprob.sinkhorn, x, y, epsilon=epsilon, tol=TOL)
        eager, _ = time_warm(eagerly, seconds=0.1)
        assert np.isfinite(value)
        name, peer = best_peer(peer_settings(x, y, epsilon), TIME_LIMIT * seconds)
        ratios.append(peer / seconds)
        times = duration(seconds), duration(eager)
        print_row(n, d, relative, *times, *peer_cells(name, peer, seconds))
    print(f"\nLeast {min(ratios):.1f}, geometric mean {statistics.geometric_mean(ratios):.1f}")


def batch_table(sizes: list[int]) -> None:
    columns = ["n", "d", "epsilon / mean cost", "jprob", "best peer", "its time", "ratio"]
    print_header("1000 problems under vmap", columns)
    batched = jax.jit(jax.vmap(ours, (0, 0, None)))

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def ott_batch(log_domain: bool, momentum: bool, x: Array, y: Array, *shared: Any) -> Any:
        options = {"log_domain": log_domain, "momentum": momentum}
        return jax.vmap(lambda x, y: ott_solve(x, y, *shared, **options))(x, y)

    def pot_loop(x: NDArray, y: NDArray, *shared: Any, dtype: str) -> list[NDArray]:
        options: dict[str, Any] = {"method": "sinkhorn", "dtype": dtype}
        return [pot_solve(p, q, *shared, **options) for p, q in zip(x, y, strict=True)]

    for n, d, relative in itertools.product(sizes, (2, 16), (0.05, 0.01)):
        x, y, mean_cost = clouds(n, d, (1000,))
        epsilon, points = relative * mean_cost, (jnp.asarray(x), jnp.asarray(y))
        seconds, (values, _, _) = time_warm(functools.partial(batched, *points, epsilon))
        assert np.isfinite(values).all()
        settings = [
            (
                f"ott-jax {'log' if log else 'kernel'}{' momentum' * momentum}",
                functools.partial(ott_batch, log, momentum, *points, epsilon),
            )
            for log, momentum in itertools.product((False, True), repeat=2)
        ]
        settings += [
            (f"POT loop {np.dtype(dtype)}", functools.partial(pot_loop, x, y, epsilon, dtype=dtype))
            for dtype in ("f4", "f8")
        ]
        name, peer = best_peer(iter(settings), TIME_LIMIT * seconds)
        print_row(n, d, relative, duration(seconds), *peer_cells(name, peer, seconds))


def gradient_table(sizes: list[int]) -> None:
    columns = ["n", "d", "epsilon / mean cost", "jprob", "best ott-jax", "its time", "ratio"]
    print_header("Gradient of the Sinkhorn divergence", columns)

    @jax.jit
    @jax.grad
    def gradient(x: Array, y: Array, epsilon: float, tol: float) -> Array:
        return jprob.sinkhorn_divergence(x, y, epsilon=epsilon, tol=tol)

    @functools.partial(jax.jit, static_argnums=3)
    @jax.grad
    def ott_gradient(x: Array, y: Array, epsilon: float, log_domain: bool) -> Array:
        options = {"threshold": TOL, "lse_mode": log_domain}
        return sinkdiv(x, y, epsilon=epsilon, solve_kwargs=options)[0]

    for n, d, relative in itertools.product(sizes, (2, 64), (0.05, 0.01)):
        x, y, mean_cost = clouds(n, d)
        inputs = jnp.asarray(x), jnp.asarray(y), relative * mean_cost
        seconds, _ = time_warm(functools.partial(gradient, *inputs, TOL))
        exact, peers = gradient(*inputs, 1e-5), []
        for log_domain in (False, True):
            peer, found = time_warm(functools.partial(ott_gradient, *inputs, log_domain), seconds=0)
            if jnp.linalg.norm(found - exact) < 0.02 * jnp.linalg.norm(exact):
                peers.append((peer, "log" if log_domain else "kernel"))
        peer, name = min(peers)
        print_row(n, d, relative, duration(seconds), *peer_cells(name, peer, seconds))


TABLES = {
    "solve": (solve_table, [500, 2000, 4000]),
    "small": (solve_table, [50, 200]),
    "batch": (batch_table, [50]),
    "gradient": (gradient_table, [500, 2000]),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")  # POT reports each overflow.
    for chosen in sys.argv[1:2] or TABLES:
        table, default_sizes = TABLES[chosen]
        table([int(size) for size in sys.argv[2:]] or default_sizes)
