"""Time cross-fitting: ``python -m benchmarks.orthogonal [doubleml] [calls]``."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

import jprob
from benchmarks.timing import duration, print_header, print_row, time_once, time_warm

KEY = jax.random.key(0)
N, P, N_FOLDS = 2000, 20, 5
FOLDS = np.arange(N) % N_FOLDS
OLS = jprob.learners.ridge(penalty=0.0)


def draw(key: Array) -> tuple[Array, Array, Array]:
    z = jax.random.normal(key, (N, P + 2))
    d = z[:, 0] + z[:, 1] / 2 + z[:, -1]
    return 0.5 * d + z[:, 0] - z[:, 2] + z[:, -2], d, z[:, :P]


def doubleml() -> None:
    from doubleml import DoubleMLData, DoubleMLPLR
    from sklearn.linear_model import LinearRegression, Ridge

    splits = [(np.flatnonzero(k != FOLDS), np.flatnonzero(k == FOLDS)) for k in range(N_FOLDS)]

    def theirs(learner: Any, y: np.ndarray, d: np.ndarray, x: np.ndarray) -> list[float]:
        data = DoubleMLData.from_arrays(x, y, d)
        model = DoubleMLPLR(data, learner, learner, draw_sample_splitting=False)
        model.set_sample_splitting(splits).fit(store_predictions=False)
        return [model.coef[0], model.se[0]]

    def ours(y: Any, d: Any, x: Any) -> tuple[Array, Array]:
        result = jprob.partially_linear(KEY, y, d, x, learner=OLS, folds=FOLDS)
        return result.estimate, result.stderr

    def replicate(key: Array) -> tuple[Array, Array]:
        return ours(*draw(key))

    data = [np.asarray(array, np.float64) for array in draw(KEY)]
    peer, want = min(
        time_warm(functools.partial(theirs, learner, *data), seconds=0.5)
        for learner in (LinearRegression(), Ridge(alpha=0, solver="cholesky"))
    )
    eager, got = time_warm(functools.partial(ours, *data))
    print_header(f"Partially linear model, n = {N}, {P} controls", ["", "per fit", "ratio"])
    print_row("DoubleML, its faster linear learner", duration(peer), 1)
    print_row("jprob, eager", duration(eager), f"{peer / eager:.1f}")
    count = 1000
    sweep = functools.partial(jprob.sweep, KEY, replicate, {}, n_replicates=count)
    for name in ("first sweep, compiling", "second sweep"):
        seconds = time_once(lambda: sweep().values)[0] / count
        print_row(f"jprob, {name}, {count} draws", duration(seconds), f"{peer / seconds:.1f}")
    print(
        f"\nEstimate and error differ by {np.max(np.abs(np.divide(got, want) - 1)):.1e}, relative."
    )


def calls() -> None:
    def logistic(effect: Array, g: Array, row: tuple[Array, Array]) -> Array:
        logit = effect * row[0] + g
        return jax.nn.softplus(logit) - row[1] * logit

    y, d, x = map(np.asarray, draw(KEY))
    jobs: dict[str, Callable[[], Any]] = {
        "partially_linear, default learner": lambda: jprob.partially_linear(KEY, y, d, x),
        "orthogonal_fit, logistic, ridge": lambda: jprob.orthogonal_fit(
            KEY, logistic, 0.0, (d, y > 0), x=x, learner=jprob.learners.ridge()
        ),
    }
    print_header(f"One call, n = {N}, {P} controls", ["", "first call", "warm"])
    for name, job in jobs.items():
        print_row(name, duration(time_once(job)[0]), duration(time_warm(job)[0]))


PARTS = {part.__name__: part for part in (doubleml, calls)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
