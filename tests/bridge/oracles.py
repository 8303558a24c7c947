"""The bridge from its definition, in float64."""

import itertools

import numpy as np
import ot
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


def spectral(p, q, cost, eta, epsilon):
    """θ, s, f, g and γ, from the singular value decomposition of a square plan."""
    plan = ot.sinkhorn(p, q, cost, epsilon, method="sinkhorn_log", stopThr=1e-13, numItermax=10**4)
    left, s, right = np.linalg.svd(plan / np.sqrt(np.outer(p, q)))
    alpha, beta, s = left[:, 1:] / np.sqrt(p)[:, None], right[1:].T / np.sqrt(q)[:, None], s[1:]
    theta, kappa, other = (
        np.sum(plan * eta),
        (plan * eta).sum(1) @ alpha,
        (plan * eta).sum(0) @ beta,
    )
    f, g = alpha @ ((kappa - s * other) / (1 - s**2)), beta @ ((other - s * kappa) / (1 - s**2))
    return theta, s, f, g, alpha.T @ (plan * (eta - theta - f[:, None] - g[None])) @ beta
