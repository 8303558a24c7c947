"""Tell lost variety from lost quality, on handwritten digits."""

import jax
import numpy as np
from matplotlib.axes import Axes
from sklearn.datasets import load_digits

import jprob


def run(ax: Axes) -> None:
    images, digits = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    first, second = np.array_split(rng.permutation(len(images)), 2)
    reference, held_out = images[first], images[second]
    spoiled = held_out.copy()
    spoiled[::2] = rng.permuted(held_out[::2], axis=1)
    models = {
        "held-out digits": held_out,
        "only 0 to 4": held_out[digits[second] < 5],
        "half scrambled": spoiled,
    }
    result = jprob.compare_samples(jax.random.key(0), reference, models)
    print(f"Frontier integral against {len(reference)} handwritten digits:")
    columns = result.frontier_integral, result.stderr, result.null_frontier_integral, result.pvalue
    for name, value, stderr, null, pvalue in zip(models, *map(np.asarray, columns), strict=True):
        print(f"  {name:16} {value:.3f} ± {stderr:.3f}  (one law: {null:.3f}, p = {pvalue:.2f})")
    jprob.plot.frontiers(result, ax=ax)
    ax.set_title("Divergence frontiers of three models of digits")
