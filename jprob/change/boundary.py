"""Quantiles of the largest squared norm of a Brownian motion on [0, 1], computed on the host."""

import functools

import numpy as np
from numpy.typing import NDArray

# Past this many dimensions the series cancels beyond what float64 holds.
MAX_DIMENSION = 128
# And so does any tail below this.
MIN_LEVEL = 1e-6


@functools.cache
def boundary(dimension: int, level: float) -> float:
    r"""The b with ``P(sup ‖W‖² > b) = level``, from Kiefer's (1959) series.

    .. math:: P(\sup \|W\|^2 \le x) = \sum_k
        \frac{j_k^{\nu - 1} e^{-j_k^2 / 2x}}{2^{\nu - 1} \Gamma(\nu + 1) J_{\nu + 1}(j_k)}

    Here ν = dimension / 2 - 1, and the j are the zeros of the Bessel function of that order.
    """
    from scipy import special

    # The endpoint alone, and Lévy's inequality, bracket the answer.
    low, high = special.chdtri(dimension, [level, level / 2]) * [1, 1.001]
    order = dimension / 2 - 1
    zeros = _bessel_zeros(order, up_to=np.sqrt(2 * high * (50 + 2 * dimension)))
    logs = (order - 1) * np.log(zeros / 2) - special.gammaln(order + 1)
    slopes = special.jv(order + 1, zeros)
    while high - low > 1e-10 * high:
        middle = (low + high) / 2
        tail = 1 - np.sum(np.exp(logs - zeros**2 / (2 * middle)) / slopes)
        low, high = (middle, high) if tail > level else (low, middle)
    return float(high)


def _bessel_zeros(order: float, up_to: float) -> NDArray[np.float64]:
    from scipy.special import jv

    grid = np.arange(max(order, 0.5), up_to + 4)  # Zeros exceed the order and are about π apart.
    zeros = grid[:-1][np.diff(np.sign(jv(order, grid))) != 0] + 0.5
    for _ in range(5):
        value = jv(order, zeros)
        zeros -= value / (order / zeros * value - jv(order + 1, zeros))
    return zeros
