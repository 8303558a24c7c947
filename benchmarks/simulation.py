"""Sweeps against hand-written JAX and against a loop over hyppo's permutation test."""

import argparse
import functools
import resource
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jprob
from benchmarks.timing import duration, print_header, print_row, time_once, time_warm

KEY = jax.random.key(0)


def sample_mean(key: Array, t: Array) -> Array:
    return jnp.mean(t + jax.random.normal(key, (100,)))


def least_squares(key: Array, t: Array) -> Array:
    data = jax.random.normal(key, (200, 6))
    x, y = data[:, 1:], data[:, 0] + t * data[:, 1]
    return jnp.linalg.solve(x.T @ x, x.T @ y)


def gram_sum(key: Array, t: Array) -> Array:
    x = jax.random.normal(key, (200, 8))
    return jnp.mean(jnp.exp(-t * (x @ x.T) ** 2))


def gamma_mean(key: Array, t: Array) -> Array:
    return jnp.mean(jax.random.gamma(key, 1 + t, (20,)))


def transport(key: Array, t: Array) -> Array:
    x, y = jax.random.normal(key, (2, 64, 2))
    return jprob.sinkhorn(x, y, epsilon=t).value


def by_hand(fn: Callable[..., Array], n_replicates: int) -> Callable[[Array, Any], Array]:
    def run(key: Array, values: Array) -> Array:
        keys = jax.random.split(key, (len(values), n_replicates))
        return jax.vmap(jax.vmap(fn, (0, None)))(keys, values)

    return jax.jit(run)


def swept(fn: Callable[..., Array], values: Any, n_replicates: int, **options: Any) -> Any:
    grid = {"t": values}
    return jprob.sweep(KEY, fn, grid, n_replicates=n_replicates, **options).values


def overhead() -> None:
    columns = ["function", "points x replicates", "jit(vmap)", "sweep", "ratio", "first calls"]
    print_header("Against a hand-written jit(vmap)", columns)
    for fn, n_points, n_replicates in [
        (sample_mean, 4, 100),
        (sample_mean, 8, 2_000),
        (sample_mean, 8, 25_000),
        (sample_mean, 20_000, 5),
        (least_squares, 8, 1_000),
        (gram_sum, 8, 200),
        (gamma_mean, 2_000, 2),
        (transport, 8, 200),
    ]:
        compare(fn, np.linspace(0.5, 2, n_points), n_replicates)


def compare(fn: Callable[..., Array], values: Any, n_replicates: int) -> None:
    hand = by_hand(fn, n_replicates)
    calls = [lambda: hand(KEY, values), lambda: swept(fn, values, n_replicates)]
    first = ", ".join(duration(time_once(call)[0]) for call in calls)
    theirs, ours = (time_warm(call)[0] for call in calls)
    size = f"{len(values)} x {n_replicates}"
    print_row(fn.__name__, size, duration(theirs), duration(ours), f"{ours / theirs:.2f}", first)


def straggler() -> None:
    columns = ["method", "31 easy", "1 hard", "all 32", "all / (easy + hard)"]
    print_header("One hard epsilon among 32, 64 replicates of Sinkhorn at n = 64", columns)
    easy, hard = np.linspace(0.5, 2, 31), np.array([0.001])
    hand = by_hand(transport, 64)
    methods = {"sweep": lambda t: swept(transport, t, 64), "jit(vmap)": lambda t: hand(KEY, t)}
    for name, run in methods.items():
        parts = [easy, hard, np.insert(easy, 16, hard)]
        times = [time_warm(lambda: run(part))[0] for part in parts]  # noqa: B023
        print_row(name, *map(duration, times), f"{times[2] / (times[0] + times[1]):.2f}")


def million() -> None:
    """Peak memory is the process's, so this part runs first."""

    def long_mean(key: Array, t: Array) -> Array:
        return jnp.mean(t + jax.random.normal(key, (1000,)) ** 2)

    print_header("Replicates of 1000 normal draws", ["replicates", "store", "time", "peak memory"])
    with tempfile.TemporaryDirectory() as folder:
        for n_replicates, store, label in [
            (10**3, None, "none"),
            (10**6, None, "none"),
            (10**6, folder, "empty"),
            (10**6, folder, "complete"),
        ]:
            seconds, _ = time_once(lambda: swept(long_mean, [0.0], n_replicates, store=store))  # noqa: B023
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
            print_row(n_replicates, label, duration(seconds), f"{peak:.0f} MiB")


def parabola(key: Array, signal: Any) -> tuple[Array, Array]:
    x, noise = jax.random.normal(key, (2, 100, 2))
    return x, signal * x**2 + noise


def parabola_test(key: Array, signal: Array, **options: Any) -> Any:
    data_key, test_key = jax.random.split(key)
    return jprob.independence_test(test_key, *parabola(data_key, signal), **options)


def study() -> None:
    """hyppo's loop would take many minutes, so it is timed on one data set per signal."""
    from hyppo.independence import Dcorr, Hsic

    grid, n_replicates = {"signal": [0.0, 0.2, 0.3, 0.5]}, 250
    n_tests = len(grid["signal"]) * n_replicates
    columns = ["test", "hyppo loop", "power", "ratio", "first call", "ratio", "rates"]
    print_header(f"{n_tests} independence tests, n = 100, 999 permutations", columns)
    samples = [np.array(parabola(KEY, signal), float) for signal in grid["signal"]]
    loops = {peer: n_tests * seconds_per_test(peer, samples) for peer in (Hsic, Dcorr)}
    for statistic, scales, peer in [("hsic", 1, Hsic), ("dcov", None, Dcorr), ("auto", None, Hsic)]:
        test = functools.partial(parabola_test, statistic=statistic, scales=scales)
        run = functools.partial(jprob.power, KEY, test, grid, n_replicates=n_replicates)
        (first, _), (warm, result) = time_once(run), time_once(run)
        theirs = loops[peer]
        ratios = f"{theirs / warm:.0f}", f"{theirs / first:.0f}"
        times = duration(theirs), duration(warm), ratios[0], duration(first), ratios[1]
        print_row(f"{statistic} against {peer.__name__}", *times, result.rate)


def seconds_per_test(peer: Any, samples: list[Any]) -> float:
    """At the better of one worker and all, once Numba has compiled and the workers have started."""

    def loop(workers: int, reps: int) -> list[float]:
        options = {"reps": reps, "workers": workers, "auto": False}
        return [peer().test(x, y, **options).pvalue for x, y in samples]

    times = []
    for workers in (1, -1):
        with warnings.catch_warnings(action="ignore"):  # It asks for 1000 permutations or more.
            loop(workers, 20)
            times.append(time_once(functools.partial(loop, workers, 999))[0])
    return min(times) / len(samples)


PARTS = {"million": million, "overhead": overhead, "straggler": straggler, "study": study}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    chosen = parser.parse_args().parts or PARTS
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"no part named {', '.join(unknown)}")
    for name in filter(chosen.__contains__, PARTS):
        PARTS[name]()


if __name__ == "__main__":
    main()
