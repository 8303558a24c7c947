"""Gibbs errors and the corrected value: ``python -m experiments.calibration.bridge_gibbs``."""

import argparse

import jax
import numpy as np
from numpy.typing import NDArray
from scipy.stats import nchypergeom_fisher

import jprob
from benchmarks.timing import print_header, print_row

# Lower dimensions are padded with zeros, so that they share one compilation.
MAX_DIMENSION = 5
SMALL, LARGE = 16, 100


def padded(points: NDArray) -> NDArray:
    return np.pad(points, ((0, 0), (0, 0), (0, MAX_DIMENSION - points.shape[2])))


def report(name: str, points: NDArray, epsilon: float, truth: float | None, n_keys: int) -> None:
    """Without a truth, the mean over keys stands in for it."""
    keys = jax.random.split(jax.random.key(1), n_keys)
    runs = [jprob.bridge_gibbs(key, *points, epsilon=epsilon, strict=False) for key in keys]
    mixed = [(run.value, run.stderr) for run in runs if run.status == jprob.Status.OK]
    values, stderrs = np.array(mixed, float).T
    errors = values - (values.mean() if truth is None else truth)
    ratio = np.sqrt(np.mean(stderrs**2) / np.mean(errors**2))
    covered = np.mean(np.abs(errors) <= 2 * stderrs)
    print_row(name, epsilon, f"{ratio:.2f}", f"{covered:.0%}", f"{len(mixed)} of {n_keys}")


def stderr(rng: np.random.Generator, n_keys: int) -> None:
    print_header("Gibbs", ["Data", "epsilon", "stderr / error", "±2 stderr covers", "Mixed"])
    for d, epsilon in [(1, 1.0), (1, 0.01), (2, 0.1), (2, 0.01), (5, 0.1)]:
        points = padded(rng.normal(size=(2, SMALL, d)))
        truth = float(jprob.bridge_exact(*points, epsilon=epsilon).value)
        report(f"n={SMALL}, d={d}, against exact", points, epsilon, truth, n_keys)
    zeros = np.array([40, 55])
    atoms = padded(1.0 * (np.arange(LARGE)[None, :, None] >= zeros[:, None, None]))
    both_zero = nchypergeom_fisher(LARGE, *zeros, np.exp(2 / 0.5)).mean()
    truth = (zeros.sum() - 2 * both_zero) / LARGE
    report(f"n={LARGE}, two atoms, against the hypergeometric law", atoms, 0.5, truth, n_keys)
    for d, epsilon in [(2, 1.0), (2, 0.1)]:
        points = padded(rng.normal(size=(2, LARGE, d)))
        report(f"n={LARGE}, d={d}, against the mean", points, epsilon, None, n_keys // 2)


def corrected(rng: np.random.Generator, n_sets: int) -> None:
    """Samples from t laws with 4 or 100 degrees of freedom, in one, two or five dimensions."""
    columns = ["epsilon", "Accepted", "Median error", "Largest", "Sinkhorn's median", "Its largest"]
    print_header(f"Corrected value against exact, relative errors, n = {SMALL}", columns)
    sets = [
        padded(rng.standard_t((4, 100)[k % 2], (2, SMALL, (1, 2, 5)[k % 3]))) for k in range(n_sets)
    ]
    for epsilon in (10.0, 3.0, 1.0, 0.3, 0.1):
        errors = []
        for points in sets:
            result = jprob.bridge_corrected(*points, epsilon=epsilon, strict=False)
            if result.status == jprob.Status.OK:
                exact = float(jprob.bridge_exact(*points, epsilon=epsilon).value)
                errors.append(np.abs(np.array([result.value, result.sinkhorn_value]) / exact - 1))
        figures = np.quantile(errors or [[np.nan] * 2], [0.5, 1], axis=0).T.ravel()
        print_row(epsilon, f"{len(errors)} of {n_sets}", *(f"{figure:.1%}" for figure in figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=100)
    args = parser.parse_args()
    corrected(np.random.default_rng(0), n_sets=120)
    stderr(np.random.default_rng(1), args.keys)


if __name__ == "__main__":
    main()
