"""The two-sample statistics as defined, in float64."""

import numpy as np
from scipy.spatial.distance import cdist, pdist


def pooled_median(x, y):
    squares = pdist(np.vstack([x, y]), "sqeuclidean")
    return np.median(squares[squares > 0])


def mmd(x, y, scale=None, unbiased=False):
    scale = scale or pooled_median(x, y)

    def mean(a, b):
        matrix = np.exp(-cdist(a, b, "sqeuclidean") / scale)
        return matrix[~np.eye(len(a), dtype=bool)].mean() if unbiased and a is b else matrix.mean()

    return mean(x, x) + mean(y, y) - 2 * mean(x, y)


def assert_level(pvalues, level):
    """Within four standard errors of the nominal rate."""
    error = np.sqrt(level * (1 - level) / len(pvalues))
    assert abs(np.mean(pvalues <= level) - level) < 4 * error
