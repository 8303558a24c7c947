"""How many patients does an interval need? A coverage study that resamples real visit counts."""

import jax
import jax.numpy as jnp
from jax import Array
from matplotlib.axes import Axes
from scipy import stats
from statsmodels.datasets import randhie

import jprob

SIZES = [10, 20, 50, 100, 200, 500]
N_REPLICATES = 4_000


def run(ax: Axes) -> None:
    visits = randhie.load_pandas().data["mdvis"].to_numpy(float)
    quantiles = stats.t.ppf(0.975, range(1, max(SIZES)))

    def intervals(key: Array, n: Array) -> dict[str, tuple[Array, Array]]:
        # With a mask in place of a shape, all sizes share one compilation.
        sample, taken = jax.random.choice(key, visits, (max(SIZES),)), jnp.arange(max(SIZES)) < n
        mean = sample.mean(where=taken)
        half = jnp.asarray(quantiles)[n - 2] * sample.std(ddof=1, where=taken) / jnp.sqrt(n)
        return {
            "t interval": (mean - half, mean + half),
            "t interval of the log": (mean * jnp.exp(-half / mean), mean * jnp.exp(half / mean)),
        }

    study = jprob.coverage(
        jax.random.key(0), intervals, {"n": SIZES}, truth=visits.mean(), n_replicates=N_REPLICATES
    )
    print("Nominal 95% intervals for the mean number of doctor visits (RAND health experiment):")
    print(study)
    jprob.plot.sweep(study, nominal=0.95, ax=ax)
    ax.set(xscale="log", xlabel="patients sampled", title="Coverage on skewed counts")
