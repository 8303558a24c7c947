"""The Nile's flow at Aswan, 1871-1970, drops after 1898. Data: Cobb (1978), from statsmodels."""

import jax
import numpy as np
from matplotlib.axes import Axes
from statsmodels.datasets import nile

import jprob


def run(ax: Axes) -> None:
    data = nile.load_pandas().data
    years, flow = data["year"].to_numpy(int), data["volume"].to_numpy()

    def loss(params: dict[str, jax.Array], volume: jax.Array) -> jax.Array:
        return (volume - params["mean flow"]) ** 2

    params = {"mean flow": flow.mean()}
    result = jprob.change_test(jax.random.key(0), loss, params, flow, statistic="linear")
    before, after = np.split(flow, [int(result.location)])
    print(f"The Nile's mean flow changed after {years[len(before) - 1]}, p = {result.pvalue:.3f}:")
    print(f"  from {before.mean():.0f} to {after.mean():.0f} (10⁸ m³ a year).")
    jprob.plot.change_path(result, times=years, ax=ax)
    ax.set(title="Change in the Nile's flow", xlabel="year")
