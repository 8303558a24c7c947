"""Coverage of the error bars of `compare_samples`, and the level of its p-value.

Run as ``python -m experiments.calibration.frontiers``.
"""

import argparse
import dataclasses
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax import Array

import jprob
from benchmarks.timing import print_header, print_row

Z_95 = 1.959964


@dataclasses.dataclass(frozen=True)
class Setting:
    """Two samples of one family; every coordinate of the second is moved by each shift in turn."""

    draw: Callable[[Array, tuple[int, int]], Array]
    n: int
    m: int
    d: int
    shifts: tuple[float, ...]
    compare: Callable[..., jprob.SampleComparison] = jprob.compare_samples


def few_values(key: Array, shape: tuple[int, int]) -> Array:
    return jax.numpy.round(jax.random.normal(key, shape))


normal = jax.random.normal
SETTINGS = {
    "normal": Setting(normal, 300, 300, 2, (0, 0.2, 0.5, 1, 3)),
    "unequal": Setting(normal, 1000, 60, 2, (0, 0.5, 1.5)),
    "cauchy": Setting(jax.random.cauchy, 200, 200, 12, (0, 1)),
    "discrete": Setting(few_values, 200, 200, 1, (0, 1)),
    "good_turing": Setting(
        normal, 100, 100, 2, (0, 1), partial(jprob.compare_samples, smoothing="good_turing")
    ),
    "mauve_recipe": Setting(normal, 300, 300, 16, (0, 0.15, 0.4), jprob.mauve_from_features),
}


def replicate(key: Array, shift: Array, *, setting: Setting) -> dict[str, Array]:
    x_key, y_key, key = jax.random.split(key, 3)
    x = setting.draw(x_key, (setting.n, setting.d))
    result = setting.compare(key, x, setting.draw(y_key, (setting.m, setting.d)) + shift)
    fields = "frontier_integral stderr null_frontier_integral pvalue mauve mauve_stderr"
    return {field: getattr(result, field) for field in fields.split()}


def coverage(values: np.ndarray, errors: np.ndarray) -> str:
    return f"{np.mean(np.abs(values - values.mean()) <= Z_95 * errors):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--replicates", type=int, default=400)
    args = parser.parse_args()
    columns = "setting|n, m, d|shift|mean|null value|stderr / spread|coverage|for MAUVE|p ≤ 0.05"
    print_header(f"95% intervals over {args.replicates} pairs of samples", columns.split("|"))
    for name in args.settings:
        setting = SETTINGS[name]
        runs = jprob.sweep(
            jax.random.key(0),
            partial(replicate, setting=setting),
            {"shift": np.array(setting.shifts, float)},
            n_replicates=args.replicates,
        )
        for position, shift in enumerate(setting.shifts):
            run = {field: values[position] for field, values in runs.values.items()}
            print_row(
                name,
                f"{setting.n}, {setting.m}, {setting.d}",
                shift,
                f"{run['frontier_integral'].mean():.4f}",
                f"{run['null_frontier_integral'].mean():.4f}",
                f"{np.sqrt(np.mean(run['stderr'] ** 2)) / run['frontier_integral'].std():.2f}",
                coverage(run["frontier_integral"], run["stderr"]),
                coverage(run["mauve"], run["mauve_stderr"]),
                f"{np.mean(run['pvalue'] <= 0.05):.3f}",
            )


if __name__ == "__main__":
    main()
