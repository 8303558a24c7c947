"""ETIC as defined: three explicit transport problems, each solved in float64 by Newton's method."""

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.special import logsumexp


def entropic_value(costs, epsilon):
    """The value for equal weights, by damped Newton steps on the rows' potential."""
    n, m = costs.shape

    def dual(f, temperature):
        logits = (f[:, None] - costs) / temperature
        norms = logsumexp(logits, axis=0)
        return f.mean() - temperature * (norms.mean() - np.log(n)), np.exp(logits - norms) / m

    f = np.zeros(n)
    n_stages = int(np.log2(max(np.abs(costs).max() / epsilon, 1))) + 1
    for temperature in epsilon * 2.0 ** np.arange(n_stages)[::-1]:
        for _ in range(100):
            value, plan = dual(f, temperature)
            gradient = 1 / n - plan.sum(1)
            if np.abs(gradient).sum() < 1e-8:
                break
            hessian = np.diag(plan.sum(1) + 1e-10) - m * plan @ plan.T
            step = temperature * np.linalg.solve(hessian, gradient)
            step *= min(1, 20 * temperature / np.abs(step).max())
            while dual(f + step, temperature)[0] < value - 1e-14 * np.abs(f).max() - 1e-13:
                step /= 2
            f = f + step
    assert np.abs(gradient).sum() < 1e-7
    return value


def scaled_squares(points):
    points = np.reshape(points, (len(points), -1))
    squares = pdist(points, "sqeuclidean")
    return cdist(points, points, "sqeuclidean") / np.median(squares[squares > 0])


def cross_costs(x_costs, y_costs):
    return (x_costs[:, :, None] + y_costs[:, None, :]).reshape(len(x_costs), -1)


def explicit_etic(x_costs, y_costs, epsilon=1.0):
    owns = sum(entropic_value(costs, epsilon) for costs in (x_costs + y_costs, x_costs, y_costs))
    return entropic_value(cross_costs(x_costs, y_costs), epsilon) - owns / 2
