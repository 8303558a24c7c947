"""``python -m experiments.calibration.estimation [PART ...]``: coverage and level when wrong."""

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jprob
from benchmarks.timing import print_header, print_row
from experiments.wrong_models import FAMILIES, draw, target

SIZES = {f"{n}, {d}": (n, d) for n, d in [(100, 5), (500, 5), (200, 20), (1000, 20)]}
SETS = ("calibrated", "conservative", "wald")
TESTS = ("Wald", "likelihood ratio", "score")
# Power is the mean over nulls that are this much over √n above and below the truth.
SHIFT = 5.0


def covers(key: Array, family: str, size: tuple[int, int]) -> dict[str, Array]:
    n, d = size
    result = jprob.fit(getattr(jprob.losses, family), np.zeros(d), draw(key, family, n, d))
    truth = target(family, d)
    found = {method: result.confidence_set(method=method).contains(truth) for method in SETS}
    return found | {"failed": result.status != jprob.Status.OK}


def rejects(key: Array, family: str, size: tuple[int, int]) -> dict[str, Array]:
    """Tests at 5% of the first two slopes: of their true values, and with the first one moved."""
    n, d = size
    problem = getattr(jprob.losses, family), np.zeros(d), draw(key, family, n, d)
    result, truth = jprob.fit(*problem), target(family, d)

    def pvalues(shift: Array) -> Array:
        null: Any = {1: truth[1] + shift, 2: truth[2]}
        tests = jprob.likelihood_ratio_test, jprob.score_test
        others = [test(*problem, null=null).pvalue for test in tests]
        return jnp.stack([result.wald_test(null).pvalue, *others])

    found = jax.lax.map(pvalues, jnp.array([0, -SHIFT, SHIFT]) / n**0.5)
    rates = {f"{name} level": found[0, j] <= 0.05 for j, name in enumerate(TESTS)}
    rates |= {f"{name} power": jnp.mean(found[1:, j] <= 0.05) for j, name in enumerate(TESTS)}
    return rates | {"failed": jnp.isnan(found).any()}


def report(title: str, study: Any, sizes: list[str], n_replicates: int) -> None:
    """Print percentages of all replicates, so a failed fit counts as a set that missed."""
    families = list(FAMILIES)
    grid = {"family": families, "size": {label: SIZES[label] for label in sizes}}
    values = jprob.sweep(
        jax.random.key(0), study, grid, n_replicates=n_replicates, static=("family", "size")
    ).values
    print_header(f"{title}, {n_replicates} replicates", ["loss", "n, d", *values])
    for i, j in np.ndindex(len(families), len(sizes)):
        print_row(
            families[i], sizes[j], *(f"{100 * np.mean(v[i, j]):.1f}" for v in values.values())
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="coverage, level")
    parser.add_argument("--replicates", type=int, default=2000)
    arguments = parser.parse_args()
    studies = {
        "coverage": ("Coverage of 95% sets", covers, list(SIZES)),
        "level": ("Level and power of 5% tests", rejects, ["100, 5", "200, 20"]),
    }
    for part in arguments.parts or studies:
        report(*studies[part], arguments.replicates)


if __name__ == "__main__":
    main()
