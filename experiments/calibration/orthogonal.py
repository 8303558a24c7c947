"""Coverage with a nuisance: ``python -m experiments.calibration.orthogonal [PART ...]``."""

import functools
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jprob
from benchmarks.timing import print_header, print_row

EFFECT = 0.5
# The designs of tails_trial, in its order.
TAILS = (
    "√x, x = exp(2z)",
    "log x, x = exp(2z)",
    "x / (1 + x), x = exp(2z)",
    "x, x = exp(z)",
    "x², x = t₃",
    "exp x, x = z",
)
# Those of products_trial.
PRODUCTS = ("10 pairs", "19 neighbours, correlated", "all 190 pairs", "10 pairs of logarithms")
Trial = Callable[[int, Array], jprob.OrthogonalResult]


def report(trial: Trial, names: tuple[str, ...], n_replicates: int) -> None:
    # One replicate at a time: under vmap, orthogonal_fit could not skip its unneeded rounds.
    @jax.jit
    def run(setting: int, key: Array) -> Array:
        result = trial(setting, key)
        return (result.estimate - EFFECT) / result.stderr

    for setting, name in enumerate(names):
        keys = jax.random.split(jax.random.key(setting), n_replicates)
        z = np.array([run(setting, key) for key in keys])
        rate = np.mean(np.abs(z) < 1.959964)
        coverage = f"{rate:.1%} ± {np.sqrt(rate * (1 - rate) / len(z)):.1%}"
        moments = f"{np.nanmean(z):.2f}", f"{np.nanstd(z):.2f}"
        print_row(name, len(z), coverage, *moments, np.isnan(z).sum())


def waves(x: Array) -> tuple[Array, Array]:
    """Smooth nuisances that share a cosine and an interaction."""
    shared = jnp.cos(1.5 * x[:, 0]) + 0.5 * jnp.tanh(x[:, 1]) * x[:, 2]
    return shared + jnp.sin(x[:, 3]), shared + jnp.log1p(x[:, 3] ** 2)


def correlated(z: Array) -> Array:
    """Columns whose correlation is 0.7 to the power of their distance."""
    index = np.arange(z.shape[1])
    return z @ np.linalg.cholesky(0.7 ** np.abs(index[:, None] - index)).T


def sigmoids(x: Array) -> tuple[Array, Array]:
    """The design of Chernozhukov et al. (2018), as in DoubleML's ``make_plr_CCDDHNR2018``."""
    x = correlated(x)
    return x[:, 0] + jax.nn.sigmoid(x[:, 2]) / 4, jax.nn.sigmoid(x[:, 0]) + x[:, 2] / 4


def linear_trial(
    nuisances: Callable[[Array], tuple[Array, Array]], p: int, _: int, key: Array
) -> jprob.OrthogonalResult:
    data_key, key = jax.random.split(key)
    z = jax.random.normal(data_key, (2000, p + 2))
    x, (beta, alpha) = z[:, :p], nuisances(z[:, :p])
    d = beta + z[:, -1]
    return jprob.partially_linear(key, EFFECT * d + alpha + z[:, -2], d, x)


def tails_trial(setting: int, key: Array) -> jprob.OrthogonalResult:
    """Three heavy-tailed controls, and a confounder that is a function of the first."""
    data_key, t_key, key = jax.random.split(key, 3)
    z, t = jax.random.normal(data_key, (2000, 5)), jax.random.t(t_key, 3, (2000, 3))
    wide = jnp.exp(2 * z[:, :3])
    designs = [
        (wide, jnp.sqrt(wide[:, 0])),
        (wide, z[:, 0]),
        (wide, 4 * wide[:, 0] / (1 + wide[:, 0])),
        (jnp.sqrt(wide), jnp.sqrt(wide[:, 0])),
        (t, t[:, 0] ** 2 / 4),
        (z[:, :3], jnp.exp(z[:, 0])),
    ]
    x, confounder = (jnp.stack(parts)[setting] for parts in zip(*designs, strict=True))
    d = confounder + z[:, 3]
    return jprob.partially_linear(key, EFFECT * d + confounder + z[:, 4], d, x)


def products_trial(setting: int, key: Array) -> jprob.OrthogonalResult:
    """Twenty controls, and a confounder of variance 4 that is a sum of their products."""
    data_key, weight_key, key = jax.random.split(key, 3)
    z, noise = jnp.split(jax.random.normal(data_key, (2000, 22)), [20], axis=1)
    weights, chain = jnp.triu(jax.random.normal(weight_key, (20, 20)), 1), correlated(z)
    designs = [
        (z, z[:, ::2] * z[:, 1::2]),
        (chain, chain[:, 1:] * chain[:, :-1]),
        (z, z @ weights * z),
        (jnp.exp(z), z[:, ::2] * z[:, 1::2]),
    ]
    x = jnp.stack([x for x, _ in designs])[setting]
    confounder = jnp.stack([terms.sum(axis=1) for _, terms in designs])[setting]
    confounder *= 2 / confounder.std()
    d = confounder + noise[:, 0]
    return jprob.partially_linear(key, EFFECT * d + confounder + noise[:, 1], d, x)


def logistic_trial(_: int, key: Array, *, oracle: bool = False) -> jprob.OrthogonalResult:
    """The oracle is given the nuisance's terms, and shows how much of a miss is the draws'."""

    def loss(effect: Array, g: Array, row: tuple[Array, Array]) -> Array:
        logit = effect * row[0] + g
        return jax.nn.softplus(logit) - row[1] * logit

    data_key, label_key, key = jax.random.split(key, 3)
    z = jax.random.normal(data_key, (1000, 3))
    d = jnp.cos(1.5 * z[:, 0]) + z[:, 1] / 2 + z[:, 2]
    logit = EFFECT * d + jnp.cos(1.5 * z[:, 0]) - jnp.tanh(z[:, 1])
    y = jax.random.bernoulli(label_key, jax.nn.sigmoid(logit))
    if not oracle:
        return jprob.orthogonal_fit(key, loss, 0.0, (d, y), x=z[:, :2])
    terms = jnp.column_stack([jnp.cos(1.5 * z[:, 0]), jnp.tanh(z[:, 1]), z[:, 1]])
    learner = jprob.learners.ridge(penalty=0.0)
    return jprob.orthogonal_fit(key, loss, 0.0, (d, y), x=terms, learner=learner)


PARTS: dict[str, tuple[Trial, tuple[str, ...], int]] = {
    "waves": (functools.partial(linear_trial, waves, 5), ("waves",), 400),
    "tails": (tails_trial, TAILS, 40),
    "sigmoids": (functools.partial(linear_trial, sigmoids, 20), ("sigmoids",), 40),
    "products": (products_trial, PRODUCTS, 25),
    "logistic": (logistic_trial, ("logistic",), 200),
    "oracle": (functools.partial(logistic_trial, oracle=True), ("oracle",), 200),
    "oracle-long": (functools.partial(logistic_trial, oracle=True), ("oracle",), 2000),
}

if __name__ == "__main__":
    print_header("95% intervals", ["", "replicates", "coverage", "mean z", "deviation", "failed"])
    for name in sys.argv[1:] or PARTS:
        report(*PARTS[name])
