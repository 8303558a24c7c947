"""Time change detection: ``python -m benchmarks.change [baseline] [calls] [scaling] [others]``."""

import functools
import sys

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


PARTS = {part.__name__: part for part in (baseline, calls, scaling)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
