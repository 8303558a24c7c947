"""``python -m benchmarks.estimation [PART ...]``: fits with sandwich errors against statsmodels.

The gap is the largest difference, in standard errors, of an estimate or, for HC0, of its error.
"""

import argparse
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm

import jprob
from benchmarks.timing import duration, print_header, print_row, time_once, time_warm

# Examples, parameters and the number of data sets in a batch.
SIZES = [(100, 5, 256), (1000, 20, 64), (10_000, 50, 8)]
# The loop is timed on this many of the data sets.
PEER_FITS = 3
FAMILIES = ("logistic", "poisson")

Model = tuple[str, Callable[..., Any]]


def simulate(family: str, n: int, d: int, batch: int) -> tuple[np.ndarray, np.ndarray]:
    """An intercept and normal predictors, with a linear predictor of deviation about 0.7."""
    rng = np.random.default_rng(n)
    x = rng.normal(size=(batch, n, d))
    x[..., 0] = 1
    eta = np.einsum("bnd,bd->bn", x, rng.normal(size=(batch, d)) * (0.5 / d) ** 0.5)
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.logistic(size=eta.shape) < eta
    return x, y.astype(float)


def peer(family: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """statsmodels' fastest setting: a discrete model, Newton's method and no rank check."""
    model = {"logistic": sm.Logit, "poisson": sm.Poisson}[family](y, x, check_rank=False)
    result = model.fit(disp=False, cov_type="HC0")
    return np.stack([result.params, result.bse])


def peer_loop(family: str, sets: list[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    return [peer(family, x, y) for x, y in sets]


def ours(loss: Callable[..., Any], x: Any, y: Any, covariance: str = "hc0") -> tuple[Any, Any]:
    result = jprob.fit(loss, np.zeros(x.shape[-1]), (x, y), covariance=covariance)
    return result.params, result.stderr


def own_logistic(params: jax.Array, example: tuple[jax.Array, jax.Array]) -> jax.Array:
    x, y = example
    return jnp.logaddexp(0, x @ params) - y * (x @ params)


def compare(title: str, models: list[Model], batched: bool, options: argparse.Namespace) -> None:
    print_header(
        title, ["loss", "n", "d", "statsmodels HC0", "covariance", "jprob", "ratio", "gap"]
    )
    for (family, loss), (n, d, batch) in itertools.product(models, SIZES):
        if n not in options.n:
            continue
        x, y = simulate(family, n, d, batch if batched else 1)
        sets = list(zip(x[:PEER_FITS], y[:PEER_FITS], strict=True))
        theirs, want = time_warm(functools.partial(peer_loop, family, sets))
        for covariance in options.covariance:
            call: Any = functools.partial(ours, loss, covariance=covariance)
            arguments = jax.device_put((x, y)) if batched else sets[0]
            call = jax.jit(jax.vmap(call)) if batched else call
            seconds, got = time_warm(functools.partial(call, *arguments))
            assert np.isfinite(got).all()
            first = np.stack([part[0] for part in got] if batched else got)
            compared = slice(None) if covariance == "hc0" else slice(1)
            gap = np.max(np.abs(first - want[0])[compared] / want[0][1])
            slow, fast = theirs / len(sets), seconds / len(x)
            times = duration(slow), covariance, duration(fast), f"{slow / fast:.1f}×"
            print_row(family, n, d, *times, f"{gap:.0e}")


def calls() -> None:
    print_header(
        "Other ways to call a logistic fit", ["n", "d", "first call", "jit", "jit of grad"]
    )
    for n, d, _ in SIZES[::2]:
        x, y = (jnp.asarray(part[0]) for part in simulate("logistic", n + 1, d, 1))
        call = functools.partial(ours, jprob.losses.logistic, covariance="hc3")
        first = time_once(functools.partial(call, x, y))[0]
        gradient = jax.grad(lambda x, y, call=call: sum(part[1] for part in call(x, y)))
        warm = [time_warm(functools.partial(jax.jit(f), x, y))[0] for f in (call, gradient)]
        print_row(n + 1, d, *map(duration, [first, *warm]))


def matrix_free(covariances: list[str]) -> None:
    n, d = 100_000, 10_000
    rng = np.random.default_rng(0)
    # Each example has ten active features, as in a model of ratings or of text.
    data = (
        rng.integers(d, size=(n, 10)),
        rng.normal(size=(n, 10)),
        rng.normal(size=n),
    )

    def loss(params: jax.Array, example: Any) -> jax.Array:
        active, values, y = example
        return (y - params[active] @ values) ** 2 / 2

    print_header("Matrix-free fit", ["n", "d", "covariance", "first call", "effective dimension"])
    for covariance in covariances:
        start = time.perf_counter()
        result = jprob.fit_matrix_free(
            jax.random.key(0),
            loss,
            np.zeros(d),
            data,
            function=lambda p: p[:3],
            covariance=covariance,
        )
        size = f"{result.effective_dimension:.0f} ± {result.effective_dimension_stderr:.0f}"
        print_row(n, d, covariance, duration(time.perf_counter() - start), size)


def main() -> None:
    built_in = [(family, getattr(jprob.losses, family)) for family in FAMILIES]
    own: list[Model] = [("logistic", own_logistic)]
    parts: dict[str, Callable[[], None]] = {
        "vmap": lambda: compare("Time per fit under jit and vmap", built_in, True, options),
        "eager": lambda: compare("One eager fit of NumPy data", built_in, False, options),
        "own-vmap": lambda: compare("A user's own loss under jit and vmap", own, True, options),
        "own-eager": lambda: compare("A user's own loss, eagerly", own, False, options),
        "calls": calls,
        "matrix-free": lambda: matrix_free(options.covariance),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--n", nargs="+", type=int, default=[size[0] for size in SIZES])
    parser.add_argument("--covariance", nargs="+", default=["hc0", "hc3"])
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
