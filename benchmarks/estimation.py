"""``python -m benchmarks.estimation [PART ...]``: fits with sandwich errors against statsmodels."""

import argparse
import functools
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


def ours(loss: Callable[..., Any], x: Any, y: Any, covariance: str = "hc0") -> tuple[Any, Any]:
    result = jprob.fit(loss, np.zeros(x.shape[-1]), (x, y), covariance=covariance)
    return result.params, result.stderr


def own_logistic(params: jax.Array, example: tuple[jax.Array, jax.Array]) -> jax.Array:
    x, y = example
    return jnp.logaddexp(0, x @ params) - y * (x @ params)


def gap(got: Any, want: np.ndarray) -> str:
    """The largest difference in an estimate or a standard error, in standard errors."""
    return f"{np.max(np.abs(np.stack(got) - want) / want[1]):.0e}"


def compare(title: str, models: list[tuple[str, Callable[..., Any]]], batched: bool) -> None:
    columns = [
        "loss",
        "n",
        "d",
        "statsmodels HC0",
        "jprob HC0",
        "ratio",
        "gap",
        "jprob HC3",
        "ratio",
    ]
    print_header(title, columns)
    for family, loss in models:
        for n, d, batch in SIZES:
            x, y = simulate(family, n, d, batch if batched else 1)
            sets = list(zip(x[:PEER_FITS], y[:PEER_FITS], strict=True))
            theirs, want = time_warm(lambda f=family, s=sets: [peer(f, *pair) for pair in s])  # type: ignore[misc]
            cells = [duration(theirs / len(sets))]
            for covariance in ("hc0", "hc3"):
                call: Any = functools.partial(ours, loss, covariance=covariance)
                if batched:
                    call = functools.partial(jax.jit(jax.vmap(call)), *jax.device_put((x, y)))
                seconds, got = time_warm(call if batched else functools.partial(call, *sets[0]))
                assert np.isfinite(got).all()
                cells += [
                    duration(seconds / len(x)),
                    f"{theirs / len(sets) / seconds * len(x):.1f}×",
                ]
                if covariance == "hc0":
                    cells.append(gap([part[0] for part in got] if batched else got, want[0]))
            print_row(family, n, d, *cells)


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


def matrix_free() -> None:
    n, d = 20_000, 10_000
    rng = np.random.default_rng(0)
    # Each example has ten active features, as in a model of ratings or of text.
    data = (
        rng.integers(d, size=(10 * n, 10)),
        rng.normal(size=(10 * n, 10)),
        rng.normal(size=10 * n),
    )

    def loss(params: jax.Array, example: Any) -> jax.Array:
        active, values, y = example
        return (y - params[active] @ values) ** 2 / 2

    print_header("Matrix-free fit", ["n", "d", "covariance", "first call", "effective dimension"])
    for covariance in ("hc0", "hc3"):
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
        print_row(10 * n, d, covariance, duration(time.perf_counter() - start), size)


def main() -> None:
    built_in = [(family, getattr(jprob.losses, family)) for family in FAMILIES]
    own = [("logistic", own_logistic)]
    parts: dict[str, Callable[[], None]] = {
        "vmap": lambda: compare("Time per fit under jit and vmap", built_in, True),
        "eager": lambda: compare("One eager fit of NumPy data", built_in, False),
        "own-vmap": lambda: compare("A user's own loss under jit and vmap", own, True),
        "own-eager": lambda: compare("A user's own loss, eagerly", own, False),
        "calls": calls,
        "matrix-free": matrix_free,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
