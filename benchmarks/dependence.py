"""ETIC against the published algorithm, and the independence tests against hyppo and dcor.

``python -m benchmarks.dependence [etic | etic-test | tests]``
"""

import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

import dcor
import jax
import numpy as np
from hyppo.independence import Hsic
from numpy.typing import NDArray
from scipy.spatial.distance import pdist

import jprob
from benchmarks.baselines import tensor_sinkhorn_etic
from benchmarks.timing import duration, print_header, print_row, time_once, time_warm

N_RESAMPLES = 999
# hyppo runs this many permutations, and its time is scaled up.
PEER_RESAMPLES = {"hyppo": 25, "dcor": N_RESAMPLES}
TEST_TITLE = f"Tests with {N_RESAMPLES} permutations, n = 500"
TEST_COLUMNS = ["statistic", "d", "jprob", "peer", "its time", "ratio"]


def pairs(n: int, d: int, slope: float) -> tuple[NDArray, NDArray]:
    """Normal pairs, each variable divided by the root of its median squared distance."""
    x, noise = np.random.default_rng([n, d]).normal(size=(2, n, d))
    x, y = (z / np.median(pdist(z)) for z in (x, slope * x + noise))
    return x, y


def etic_table() -> None:
    columns = ["n", "d", "pairs", "baseline", "given scales", "ratio", "medians", "ratio", "error"]
    print_header("ETIC at default tolerance", columns)
    cases = [*itertools.product([500, 1000], [1, 2, 10], [0, 1]), (2000, 2, 0), (2000, 2, 1)]
    for n, d, slope in cases:
        x, y = pairs(n, d, slope)
        baseline, exact = min(
            time_once(functools.partial(tensor_sinkhorn_etic, x, y)) for _ in range(1 + (n == 500))
        )
        given, value = time_warm(functools.partial(jprob.etic, x, y, x_scale=1, y_scale=1))
        medians, other = time_warm(functools.partial(jprob.etic, x, y))
        error = max(abs(value / exact - 1), abs(other / exact - 1))
        timings = [(duration(seconds), f"{baseline / seconds:.0f}") for seconds in (given, medians)]
        kind = "dependent" if slope else "independent"
        print_row(n, d, kind, duration(baseline), *timings[0], *timings[1], f"{error:.0e}")


def full_time(run: Callable[[int], Any], n_resamples: int) -> float:
    """The time of a peer's full test, from a warm run of fewer permutations."""
    run(2)
    return time_once(functools.partial(run, n_resamples))[0] * (N_RESAMPLES + 1) / (n_resamples + 1)


def test(x: NDArray, y: NDArray, **options: Any) -> Any:
    return jprob.independence_test(jax.random.key(0), x, y, **options)


def report(name: str, d: int, seconds: float, peer: str, peer_seconds: float) -> None:
    ratio = f"{peer_seconds / seconds:.1f}"
    print_row(name, d, duration(seconds), peer, duration(peer_seconds), ratio)


def etic_test_table() -> None:
    print_header(TEST_TITLE, TEST_COLUMNS)
    for d in (1, 2):
        x, y = pairs(500, d, 1)
        seconds, _ = time_warm(functools.partial(test, x, y, statistic="etic", scales=1), seconds=0)
        orders = [np.random.default_rng(seed).permutation(len(y)) for seed in range(5)]
        times = [time_once(functools.partial(tensor_sinkhorn_etic, x, y[o]))[0] for o in orders]
        report("etic", d, seconds, "baseline per permutation", np.median(times) * (N_RESAMPLES + 1))


def tests_table() -> None:
    print_header(TEST_TITLE, TEST_COLUMNS)
    x, y = pairs(500, 2, 1)

    def hyppo_test(reps: int, workers: int) -> Any:
        return Hsic().test(x, y, reps=reps, workers=workers, auto=False)

    def dcor_test(reps: int, workers: int) -> Any:
        return dcor.independence.distance_covariance_test(x, y, num_resamples=reps, n_jobs=workers)

    peers = [("hsic", {"scales": 1}, "hyppo", hyppo_test), ("dcov", {}, "dcor", dcor_test)]
    for name, options, peer, run in peers:
        seconds, _ = time_warm(functools.partial(test, x, y, statistic=name, **options))
        runs = [functools.partial(run, workers=workers) for workers in (1, 2)]
        fastest = min(full_time(run, PEER_RESAMPLES[peer]) for run in runs)
        report(name, 2, seconds, peer, fastest)


if __name__ == "__main__":
    tables = {"etic": etic_table, "etic-test": etic_test_table, "tests": tests_table}
    for chosen in sys.argv[1:] or tables:
        tables[chosen]()
