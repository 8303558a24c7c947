"""Power, time and level of the independence tests.

``python -m experiments.calibration.independence [--replicates N] [--tests NAME ...]``
"""

import argparse
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jprob
from experiments.models import MODELS

N_RESAMPLES = 199
TESTS: dict[str, dict[str, Any]] = {
    "auto": {},
    "hsic": {"statistic": "hsic"},
    "dcov": {"statistic": "dcov"},
    "etic": {"statistic": "etic"},
}


def independent(key: Array, kind: Array, n: int = 30) -> tuple[Array, Array]:
    """Independent variables: normal, tied, heavy-tailed, mostly zero, or with a constant."""
    draws = jax.random.normal(key, (3, 2, n))
    normal, tied, cauchy = draws[0], jnp.round(draws[0]), draws[0] / draws[1]
    sparse, constant = jnp.where(draws[2] > 0.84, normal, 0), normal.at[1].set(3)
    x, y = jnp.stack([normal, tied, cauchy, sparse, constant])[kind]
    return x, y


def pvalue(model: Callable[..., tuple[Array, Array]], test: str, key: Array, **point: Any) -> Array:
    data_key, test_key = jax.random.split(key)
    x, y = model(data_key, **point)
    return jprob.independence_test(test_key, x, y, n_resamples=N_RESAMPLES, **TESTS[test]).pvalue


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--tests", nargs="+", default=list(TESTS), choices=list(TESTS))
    options = parser.parse_args()
    key, n = jax.random.key(2), options.replicates
    for test in options.tests:
        for name, model in MODELS.items():
            start = time.perf_counter()
            found = jprob.power(key, functools.partial(pvalue, model, test), {}, n_replicates=n)
            seconds = time.perf_counter() - start
            print(f"{test}, {name}: power {found.rate:.3f} ± {found.stderr:.3f} in {seconds:.0f} s")
        study = functools.partial(pvalue, independent, test)
        level = jprob.power(key, study, {"kind": range(5)}, n_replicates=2 * n)
        print(f"{test}, level (normal, ties, Cauchy, sparse, constant): {level.rate.round(4)}")
        print(f"{test}, failed: {level.n_failed}", flush=True)


if __name__ == "__main__":
    main()
