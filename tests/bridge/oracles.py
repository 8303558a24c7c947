"""The bridge from its definition, in float64."""

import itertools

import numpy as np
from scipy.special import logsumexp
from scipy.stats import nchypergeom_fisher


def squared(x, y):
    x, y = (np.reshape(z, (len(z), -1)).astype(float) for z in (x, y))
    return np.sum((x[:, None] - y[None]) ** 2, axis=2)


def enumerated(cost, epsilon):
    """The coupling and the log permanent, from every permutation."""
    n = len(cost)
    sigmas = np.array(list(itertools.permutations(range(n))))
    totals = cost[np.arange(n), sigmas].sum(axis=1)
    log_weights = -(totals - totals.min()) / epsilon
    coupling = np.zeros((n, n))
    weights = np.exp(log_weights - logsumexp(log_weights))
    np.add.at(coupling, (np.arange(n)[None], sigmas), weights[:, None] / n)
    return coupling, logsumexp(log_weights) - totals.min() / epsilon


def two_atoms(n, x_zeros, y_zeros, epsilon):
    """Samples of zeros and ones, and their bridge's mean cost from the hypergeometric law."""
    x, y = (1.0 * (np.arange(n) >= zeros) for zeros in (x_zeros, y_zeros))
    both_zero = nchypergeom_fisher(n, x_zeros, y_zeros, np.exp(2 / epsilon)).mean()
    return x, y, (x_zeros + y_zeros - 2 * both_zero) / n
