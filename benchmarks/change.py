"""Time change detection: ``python -m benchmarks.change [baseline] [calls] [scaling] [others]``."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jprob
from benchmarks import baselines
from benchmarks.timing import duration, print_header, print_row, time_once, time_warm

KEY = jax.random.key(0)


def centred_scores(n: int, d: int) -> np.ndarray:
    scores = np.random.default_rng(0).standard_t(5, size=(n, d))
    return scores - scores.mean(axis=0)


def baseline() -> None:
    print_header("Linear test, 999 resamples", ["n, d", "NumPy", "jprob", "ratio", "p-values"])
    for n, d in [(500, 10), (20_000, 12)]:
        scores = centred_scores(n, d)
        theirs, pvalue = time_once(
            functools.partial(baselines.sup_score_pvalue, np.random.default_rng(1), scores)
        )
        ours, result = time_warm(
            functools.partial(jprob.change_test_from_scores, KEY, scores, statistic="linear")
        )
        ratio, pvalues = f"{theirs / ours:.1f}", f"{pvalue:.3f}, {result.pvalue:.3f}"
        print_row(f"{n}, {d}", duration(theirs), duration(ours), ratio, pvalues)


def calls() -> None:
    print_header("Default test, 999 resamples", ["n, d", "first call", "warm"])
    for n, d in [(100, 1), (500, 10), (20_000, 12), (1000, 100)]:
        call = functools.partial(jprob.change_test_from_scores, KEY, centred_scores(n, d))
        print_row(f"{n}, {d}", duration(time_once(call)[0]), duration(time_warm(call)[0]))


def scaling() -> None:
    print_header("Linear test, d = 12, 999 resamples", ["n", "time", "per row", "working memory"])
    for n in (10**4, 10**5, 10**6):
        scores = jax.device_put(centred_scores(n, 12))
        test = functools.partial(jprob.change_test_from_scores, KEY, statistic="linear")
        compiled = jax.jit(test).lower(scores).compile()
        seconds = time_once(functools.partial(compiled, scores))[0]
        memory = compiled.memory_analysis().temp_size_in_bytes / 2**20  # type: ignore[union-attr]
        print_row(n, duration(seconds), f"{seconds / n * 1e6:.1f} µs", f"{memory:.0f} MiB")


def others() -> None:
    def loss(mean: jax.Array, row: jax.Array) -> jax.Array:
        return ((row - mean) ** 2).sum()

    noise = centred_scores(100_000, 5)
    stepped = noise + 0.3 * (np.arange(len(noise)) // 20_000 % 2)[:, None]
    state = jprob.monitor_init(loss, np.zeros(5), noise[:500])
    follow = jax.jit(functools.partial(jax.lax.scan, jprob.monitor_update))
    jobs: dict[str, Callable[[], Any]] = {
        "find_changes, 4 changes": lambda: jprob.find_changes(KEY, loss, np.zeros(5), stepped),
        "monitor_update under scan, all rows": lambda: follow(state, noise),
        "monitor_update, one eager step": lambda: jprob.monitor_update(state, noise[0]),
    }
    print_header("n = 100000, d = 5", ["", "first call", "warm"])
    for name, job in jobs.items():
        print_row(name, duration(time_once(job)[0]), duration(time_warm(job)[0]))


PARTS = {part.__name__: part for part in (baseline, calls, scaling, others)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
