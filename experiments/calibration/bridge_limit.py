"""Coverage of the 95% intervals: ``python -m experiments.calibration.bridge_limit``."""

import argparse
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

import jprob
from benchmarks.timing import print_header, print_row

N = 200
# Lower dimensions are padded with zeros, so that they share one compilation.
MAX_DIMENSION = 5
QUADRATURE_POINTS = 1500


class Gaussians(NamedTuple):
    """N(0, I) against N(mean, deviation² I) in d dimensions."""

    d: float
    mean: float
    deviation: float
    epsilon: float

    @property
    def covariance(self) -> Array:
        """Between a coordinate of x and the same one of y, under the bridge."""
        return jnp.sqrt(self.deviation**2 + self.epsilon**2 / 16) - self.epsilon / 4


GAUSSIANS = [
    Gaussians(1.0, 0.0, 1.0, 4.0),
    Gaussians(1.0, 0.0, 1.0, 1.0),
    Gaussians(1.0, 1.0, 1.5, 1.0),
    Gaussians(2.0, 0.0, 1.0, 4.0),
    Gaussians(2.0, 0.0, 1.0, 1.0),
    Gaussians(2.0, 0.5, 1.5, 1.0),
    Gaussians(5.0, 0.0, 1.0, 4.0),
    Gaussians(5.0, 0.5, 1.0, 2.0),
    Gaussians(1.0, 0.0, 1.0, 0.25),
    Gaussians(2.0, 0.0, 1.0, 0.5),
]


def gaussian_interval(key: Array, law: Gaussians, m: int, paired: bool) -> tuple[Array, ...]:
    x, noise = jax.random.normal(key, (2, max(N, m), MAX_DIMENSION))
    slope = law.covariance * paired
    y = law.mean + slope * x + jnp.sqrt(law.deviation**2 - slope**2) * noise
    used = jnp.arange(MAX_DIMENSION)[None, :] < law.d
    limit = jprob.bridge_limit(x[:N] * used, y[:m] * used, epsilon=law.epsilon, paired=paired)
    truth = law.d * (law.mean**2 + 1 + law.deviation**2 - 2 * law.covariance)
    return *limit.confidence_interval(), truth


def report(title: str, labels: list[str], study: jprob.RateResult) -> None:
    print_header(title, ["Case", "Coverage", "Simulation error", "Refused"])
    for row in zip(labels, study.rate, study.stderr, study.n_failed, strict=True):
        print_row(row[0], f"{row[1]:.1%}", f"{row[2]:.1%}", row[3])


def gaussians(key: Array, n_replicates: int, laws: list[Gaussians], m: int, paired: bool) -> None:
    named = {
        f"d={d:g}, N({mean:g}, {sd:g}²), epsilon={e:g}": Gaussians(d, mean, sd, e)
        for d, mean, sd, e in laws
    }
    study = jprob.coverage(
        key,
        lambda key, law: gaussian_interval(key, Gaussians(*law), m, paired),
        {"law": named},
        n_replicates=n_replicates,
        chunk_size=1,
    )
    report(f"{N} + {m} points, {'paired' if paired else 'independent'}", list(named), study)


def other_eta(key: Array, n_replicates: int) -> None:
    """Uniform against a skewed beta law, for P(x < y) and a smooth eta; the truth by quadrature."""
    levels = (np.arange(QUADRATURE_POINTS) + 0.5) / QUADRATURE_POINTS
    atoms = levels, stats.beta.ppf(levels, 2, 5)
    plan = np.asarray(jprob.sinkhorn(*atoms, epsilon=0.1, return_coupling=True).coupling)
    etas = {"x < y": lambda x, y: 1.0 * (x < y), "x sin(6y)": lambda x, y: x * jnp.sin(6 * y)}

    def interval(key: Array, which: Array) -> tuple[Array, ...]:
        rows = jax.random.randint(key, (2, N), 0, QUADRATURE_POINTS)
        x, y = (jnp.asarray(z)[row] for z, row in zip(atoms, rows, strict=True))
        eta = jnp.stack([eta(x[:, None], y[None]) for eta in etas.values()])[which]
        return *jprob.bridge_limit(x, y, epsilon=0.1, eta=eta).confidence_interval(), truths[which]

    truths = jnp.array(
        [np.sum(plan * eta(atoms[0][:, None], atoms[1][None])) for eta in etas.values()]
    )
    study = jprob.coverage(
        key, interval, {"which": [0, 1]}, n_replicates=n_replicates, chunk_size=1
    )
    report("Uniform against Beta(2, 5), epsilon=0.1, by eta", list(etas), study)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    keys = jax.random.split(jax.random.key(args.seed), 4)
    gaussians(keys[0], args.replicates, GAUSSIANS, N, paired=False)
    gaussians(keys[1], args.replicates, [GAUSSIANS[0], GAUSSIANS[5]], N, paired=True)
    gaussians(keys[2], args.replicates, [GAUSSIANS[5]], 2 * N, paired=False)
    other_eta(keys[3], args.replicates)


if __name__ == "__main__":
    main()
