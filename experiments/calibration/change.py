"""Level and power of change detection: ``python -m experiments.calibration.change [PART ...]``."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jprob
from benchmarks.timing import print_header, print_row

KEY = jax.random.key(0)
LOSS = jprob.losses.squared_error
NOISES = ("Gaussian", "heteroscedastic", "t3", "variance jumps")
# The level is the same at any multiple of 20, less one; power grows a little with more.
FEW, FEWEST = 99, 19
# The AR and MA coefficients, and whether every direction has them or only one.
PROCESSES = {
    "independent": (0, 0, 1),
    "AR 0.2": (0.2, 0, 1),
    "AR 0.4": (0.4, 0, 1),
    "AR 0.8": (0.8, 0, 1),
    "AR -0.6": (-0.6, 0, 1),
    "MA 0.8": (0, 0.8, 1),
    "ARMA 0.7, -0.3": (0.7, -0.3, 1),
    "AR 0.4 in one direction": (0.4, 0, 0),
    "AR 0.8 in one direction": (0.8, 0, 0),
}
BURN_IN = 50


def regression(key: Array, n: int, d: int, noise: Array | int) -> tuple[Array, Array]:
    """An intercept and Gaussian predictors, and noise of the kind at that position of NOISES."""
    x_key, noise_key = jax.random.split(key)
    x = jax.random.normal(x_key, (n, d)).at[:, 0].set(1)
    z = jax.random.normal(noise_key, (4, n))
    spreads = (
        jnp.ones(n),
        jnp.sqrt(0.25 + x[:, -1] ** 2),
        jax.lax.rsqrt(jnp.mean(z[1:] ** 2, axis=0)),
        1.0 + 2 * (jnp.arange(n) >= 0.7 * n),
    )
    return x, z[0] * jnp.stack(spreads)[noise]


def least_squares(x: Array, y: Array) -> Array:
    return jnp.linalg.solve(x.T @ x, x.T @ y)


def report(
    title: str,
    trial: Callable[..., dict[str, Any]],
    settings: tuple[str, ...],
    n_replicates: int,
    chunk_size: int = 1,
) -> None:
    """Print how often each outcome of ``trial(key, setting)`` rejects or alarms."""
    grid = {"setting": np.arange(len(settings))}
    study = jprob.power(KEY, trial, grid, n_replicates=n_replicates, chunk_size=chunk_size)
    print_header(f"{title}, {n_replicates} replicates", ["", *study.rate, "failed"])
    for i, name in enumerate(settings):
        rates = (f"{study.rate[k][i]:.1%} ± {study.stderr[k][i]:.1%}" for k in study.rate)
        print_row(name, *rates, max(failed[i] for failed in study.n_failed.values()))


def level() -> None:
    def trial(key: Array, setting: Array) -> dict[str, Any]:
        data_key, key = jax.random.split(key)
        x, y = regression(data_key, 500, 10, setting)
        return {"auto": jprob.change_test(key, LOSS, least_squares(x, y), (x, y), n_resamples=FEW)}

    report("False alarms, n = 500, d = 10", trial, NOISES, 1000)


def power() -> None:
    def trial(key: Array, setting: Array) -> dict[str, Any]:
        data_key, key = jax.random.split(key)
        x, y = regression(data_key, 500, 10, 0)
        y += 0.4 * x[:, 1] * (jnp.arange(500) >= 250)
        test = functools.partial(jprob.change_test, key, LOSS, least_squares(x, y), (x, y))
        published = test(calibration="published", normalizer="information")
        return {"default": test(), "block_size=1": test(block_size=1), "published": published}

    report("Power, n = 500, d = 10", trial, ("one slope +0.4 at the middle",), 300)


def online() -> None:
    def trial(m: int, key: Array, setting: Array) -> dict[str, Any]:
        x, y = regression(key, m + 1000, 5, setting)
        params, past = least_squares(x[:m], y[:m]), (x[:m], y[:m])
        state = jprob.monitor_init(LOSS, params, past, horizon=m + 1000)
        state, _ = jax.lax.scan(jprob.monitor_update, state, (x[m:], y[m:]))
        return {"alarm": (state.alarm, state.status)}

    for m in (100, 500):
        title = f"Online false alarms, d = 5, {m} training and 1000 monitored"
        report(title, functools.partial(trial, m), NOISES[:3], 2000, chunk_size=100)


def several() -> None:
    def trial(key: Array, setting: Array) -> dict[str, Any]:
        data_key, key = jax.random.split(key)
        x, y = regression(data_key, 600, 3, setting % 3)
        count = 3 * (setting // 3)
        y += 1.5 * x[:, 1] * (jnp.arange(600) // 150 % 2) * (count > 0)
        found = jprob.find_changes(key, LOSS, least_squares(x, y), (x, y), n_resamples=FEW)
        return {
            "too many": (found.n_changes > count, found.status),
            "too few": (found.n_changes < count, found.status),
        }

    settings = (*(f"no change, {noise}" for noise in NOISES[:3]), "three changes, Gaussian")
    report("Several changes, n = 600, d = 3", trial, settings, 200)


def nuisance() -> None:
    settings = {
        "nothing": (0, 0, 0),
        "outcome nuisance": (1, 0, 0),
        "both nuisances": (1, 1, 0),
        "both nuisances, slightly": (0.3, 0.3, 0),
        "both, and the effect by 0.3": (1, 1, 0.3),
    }

    def trial(key: Array, setting: Array) -> dict[str, Any]:
        data_key, fit_key, key = jax.random.split(key, 3)
        z = jax.random.normal(data_key, (1000, 5))
        late = jnp.arange(1000) >= 300
        alpha, beta, theta = jnp.array(list(settings.values()))[setting][:, None] * late
        d = (1 + beta) * z[:, 0] + z[:, 3]
        y = (0.5 + theta) * d + (1 + alpha) * z[:, 0] + z[:, 1] + z[:, 4]
        learner = jprob.learners.ridge()
        fit = functools.partial(jprob.partially_linear, fit_key, y, d, z[:, :3], learner=learner)
        return {
            "pooled scores": jprob.change_test_from_scores(key, fit().scores, n_resamples=FEW),
            "with nuisance": jprob.change_test_with_nuisance(
                key, fit, z[:, :3], max_changes=3, n_resamples=FEW
            ),
        }

    report("Alarms when this changes at row 300 of 1000", trial, tuple(settings), 1000)


def dependent_rows(key: Array, n: int, d: int, setting: Array) -> Array:
    """Rows of the process at that position of PROCESSES, in columns that mix its directions."""
    memory, echo, everywhere = jnp.array(list(PROCESSES.values()))[setting]
    dependent = jnp.maximum(jnp.arange(d) == 0, everywhere)
    shocks = jax.random.normal(key, (n + BURN_IN, d))
    shocks = shocks[1:] + echo * dependent * shocks[:-1]

    def step(last: Array, shock: Array) -> tuple[Array, Array]:
        return (memory * dependent * last + shock,) * 2

    return jax.lax.scan(step, jnp.zeros(d), shocks)[1][-n:] @ (jnp.eye(d) - 1 / (d + 1))


def mean_loss(mean: Array, row: Array) -> Array:
    return jnp.sum((row - mean) ** 2)


def dependence() -> None:
    def trial(n: int, d: int, key: Array, setting: Array) -> dict[str, Any]:
        data_key, key = jax.random.split(key)
        rows = dependent_rows(data_key, 3 * n, d, setting)
        test = functools.partial(jprob.change_test_from_scores, key, rows[:n], n_resamples=FEWEST)
        found = jprob.find_changes_from_scores(
            key, rows[:n], n_resamples=FEWEST, resolution=n // 50
        )
        state = jprob.monitor_init(mean_loss, jnp.zeros(d), rows[:n], horizon=3 * n)
        state, _ = jax.lax.scan(jprob.monitor_update, state, rows[n:])
        return {
            "default": test(),
            "linear": test(statistic="linear"),
            "block_size=1": test(block_size=1),
            "find_changes": (found.n_changes > 0, found.status),
            "monitor": (state.alarm, state.status),
        }

    for n, d in [(100, 2), (1000, 5)]:
        title = f"False alarms on dependent scores, n = {n}, d = {d}"
        report(title, functools.partial(trial, n, d), tuple(PROCESSES), 1000)


def trends() -> None:
    def trial(n: int, key: Array, setting: Array) -> dict[str, Any]:
        data_key, key = jax.random.split(key)
        t = jnp.arange(n) / n
        means = jnp.stack(
            [9 * (t >= 0.5), 20 * (4 * t // 1 % 2), 16 * t, 20 * jnp.sin(9 * t), 50 * (t >= 0.5)]
        )
        rows = dependent_rows(data_key, n, 2, list(PROCESSES).index("AR 0.8") * (setting == 4))
        rows += means[setting][:, None] * jnp.array([2, -1]) / (3 * n**0.5)
        test = functools.partial(jprob.change_test_from_scores, key, rows, n_resamples=FEW)
        return {"default": test(), "block_size=1": test(block_size=1)}

    settings = "a step", "three steps", "a straight drift", "a wave", "a step in AR 0.8"
    for n in (100, 1000):
        report(f"Power, n = {n}, d = 2", functools.partial(trial, n), settings, 500)


PARTS = {
    part.__name__: part for part in (level, online, nuisance, power, several, dependence, trends)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
