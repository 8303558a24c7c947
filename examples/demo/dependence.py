"""Test the independence of two measurements whose correlation is nearly zero."""

import jax
import numpy as np
from matplotlib.axes import Axes
from sklearn.datasets import load_wine

import jprob


def run(ax: Axes) -> None:
    wine = load_wine(as_frame=True).frame
    x, y = wine["alcohol"], wine["hue"]
    test = jprob.independence_test(jax.random.key(0), x, y, statistic="etic", scales=1)
    print(f"Alcohol and hue of {len(wine)} Italian wines (Forina et al., UCI repository):")
    print(f"  their correlation is only {np.corrcoef(x, y)[0, 1]:.2f}")
    print(f"  but ETIC is {test.statistic:.4f}, with p = {test.pvalue:.3f}: they are dependent")
    ax.scatter(x, y, c=wine["target"], s=12)
    title = f"Wines of three cultivars: ETIC's p = {test.pvalue:.3f}"
    ax.set(xlabel="alcohol (%)", ylabel="hue", title=title)
