"""The features of an adaptive kernel: linear, additive in the columns, joint, and products.

After a fit, each part's prior variance becomes the variance of its fitted share, as in the adaptive
ridge. The joint part's metric becomes the covariance of the fit's gradient, as in the recursive
feature machines of Radhakrishnan, Beaglehole, Pandit and Belkin, plus the curvature that is left
in the residuals, as in Li's principal Hessian directions, which finds pure interactions.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.core.blocks import sum_blocks
from jprob.core.factorisations import cholesky
from jprob.core.units import probabilities
from jprob.estimation.orthogonal.learning.base import BLOCK_ROWS
from jprob.estimation.orthogonal.learning.inputs import INPUTS_PER_COLUMN
from jprob.estimation.orthogonal.learning.penalty import Data
from jprob.estimation.orthogonal.learning.products import (
    Products,
    adapted_products,
    factors,
    first_products,
)

# Frequencies are in radians per standard deviation. The constants were chosen on simulated smooth
# functions of 5 and 20 Gaussian columns.
ADDITIVE_FREQUENCIES = np.array([0.9, 1.9, 3.1])
JOINT_FREQUENCIES = (0.5, 2.0)
# A cosine this slow is a square in the bulk of the data, but stays bounded at outliers.
SQUARE_FREQUENCY = 0.3
SQUARE_AMPLITUDE = 0.6 / SQUARE_FREQUENCY**2
# Entries of the residual curvature within this many standard errors of zero are noise.
CURVATURE_CUTOFF = 2.5
# How much a column's own curve counts towards its weight in the joint part.
ADDITIVE_SHARE = 0.1
# A first fit sees only the slope of a curve along a sum of many columns. So the second looks for
# one along the mean gradient, which has this weight in its metric.
INDEX_WEIGHT = 0.4
# Mixing in the metric's square suppresses directions that only fit noise.
SHARPENING = 0.8
# Keeps a part that one round found useless within reach of the next.
VARIANCE_FLOOR = 1e-3
# With this many columns or more, each has curves in only one of its inputs.
MIN_CURVED = 16


class Waves(NamedTuple):
    """Features ``amplitude * cos(frequency * z + phase)``."""

    frequencies: Array
    phases: Array
    amplitudes: Array


class Features(NamedTuple):
    """The waves, which are drawn once, and the prior variances and the metric, which adapt."""

    own: Waves
    joint: Waves
    curved: Array
    products: Products
    linear_variances: Array
    additive_variances: Array
    joint_variance: Array
    metric_root: Array

    def __call__(self, z: Array) -> Array:
        """The ``(n, width)`` features of standardised rows."""
        additive = _cos(self.own_angles(z))
        additive *= self.own.amplitudes[:, None] * jnp.sqrt(self.additive_variances)
        joint = _cos(self.angles(z)) * (self.joint.amplitudes * jnp.sqrt(self.joint_variance))
        linear = z * jnp.sqrt(self.linear_variances)
        products = self.products(z)
        return jnp.concatenate([linear, additive.reshape(len(z), -1), joint, products], axis=1)

    def own_angles(self, z: Array) -> Array:
        own = self.own
        return (z @ self.curved)[:, None, :] * own.frequencies[:, None] + own.phases[:, None]

    def angles(self, z: Array) -> Array:
        return z @ (self.metric_root @ self.joint.frequencies) + self.joint.phases


def draw_features(key: Array, varies: Array, n_features: int) -> Features:
    """Features that treat alike all the columns where the boolean ``varies`` holds."""
    p, n_squares = len(varies), n_features // 4
    n_columns = p // INPUTS_PER_COLUMN
    count = int(np.clip(n_features // (2 * n_columns), 1, len(ADDITIVE_FREQUENCIES)))
    own = _waves(np.repeat(ADDITIVE_FREQUENCIES[:count], 2), np.tile([0, np.pi / 2], count), 1)
    sizes = np.geomspace(*JOINT_FREQUENCIES, n_features - n_squares)
    golden_phases = np.pi * (np.sqrt(5) - 1) * np.arange(len(sizes)) % (2 * np.pi)
    joint = _waves(sizes, golden_phases, n_squares)
    # Drawn in float32, so that both precisions fit the same features.
    directions = jax.random.normal(key, (p, n_features), jnp.float32).astype(float)
    joint = joint._replace(frequencies=directions * joint.frequencies)
    equal = probabilities(varies + jnp.finfo(directions.dtype).eps, p)
    products = first_products(varies)
    curved, root = _curved_inputs(varies), jnp.diag(jnp.sqrt(equal))
    return Features(own, joint, curved, products, 2 * equal, equal @ curved, jnp.ones(()), root)


def _curved_inputs(varies: Array) -> Array:
    """A one-hot selection: of each column its scores, if it has any, and then the other inputs."""
    columns, scores = jnp.split(varies, INPUTS_PER_COLUMN)
    order = jnp.argsort(~jnp.concatenate([~scores, scores]), stable=True)
    return jax.nn.one_hot(order[: max(len(columns), MIN_CURVED)], len(varies), axis=0)


def adapted(
    features: Features,
    mean: Array,
    coefficients: Array,
    data: Data,
    spreads: Array,
    inflation: Array,
    first: Array,
) -> tuple[Features, Array]:
    """The next round's features, and the ratio of the noise's variance to their prior's.

    Args:
        features: Those of the fit ``(features(z) - mean) @ coefficients``.
        mean: Their means.
        coefficients: A column for each target.
        data: The inputs z, the standardised targets, and row weights that sum to one.
        spreads: The variances of the inputs' products.
        inflation: The factor by which the fit's own residuals understate the noise's variance.
        first: Whether this was the first fit.
    """
    z, targets, _ = data
    own, p, k = features.own, z.shape[1], targets.shape[1]
    q = features.curved.shape[1]
    cuts = np.cumsum([p, q * len(own.phases), len(features.joint.phases)])
    linear, additive, joint, paired = jnp.split(coefficients, cuts)
    additive = additive.reshape(-1, q, k)
    amplitudes = features.joint.amplitudes * jnp.sqrt(features.joint_variance)
    slopes = features.metric_root @ features.joint.frequencies * amplitudes

    def sums(block: tuple[Array, Array, Array], present: Array) -> tuple[Array, ...]:
        rows, share = block[0], block[2] * present
        centred = features(rows) - mean
        _, own_part, joint_part, _ = jnp.split(centred, cuts, axis=1)
        own_part = own_part.reshape(len(rows), -1, q, 1)
        curves = sum(own_part[:, j] * additive[j] for j in range(len(additive)))
        sines = _cos(features.angles(rows) + np.pi / 2)
        gradients = jnp.einsum("nm,kmp->knp", sines, joint.T[:, :, None] * slopes.T)
        waves = _cos(features.own_angles(rows) + np.pi / 2)
        errors = block[1] - centred @ coefficients
        bounded = factors(rows)
        pulls = (errors * share[:, None]).T[:, :, None] * bounded
        return (
            (share @ jnp.square(curves).reshape(len(rows), -1)).reshape(q, k).sum(axis=1),
            jnp.sum(share @ jnp.square(joint_part @ joint)),
            jnp.einsum("knp,n->kp", gradients, share),
            (share @ waves.reshape(len(rows), -1)).reshape(-1, q),
            jnp.einsum("knp,knq->pq", gradients * share[:, None], gradients),
            jnp.einsum("knp,nq->kpq", pulls, bounded),
            jnp.einsum("knp,nq->kpq", pulls**2, bounded**2),
            jnp.sum(share @ errors**2),
        )

    curves, surface, tilt, own_tilt, steepness, pull, noise, error = sum_blocks(
        sums, data, BLOCK_ROWS
    )
    tiny = jnp.finfo(jnp.float32).eps
    noise *= inflation
    bend = pull * jnp.maximum(0, 1 - CURVATURE_CUTOFF**2 * noise / (pull**2 + tiny**2))
    metric = steepness - tilt.T @ tilt + jnp.einsum("kpr,kqr->pq", bend, bend)
    own_tilt *= (own.amplitudes * own.frequencies)[:, None] * jnp.sqrt(features.additive_variances)
    index = tilt + linear.T * jnp.sqrt(features.linear_variances)
    index += jnp.einsum("jp,jpk->kp", own_tilt, additive) @ features.curved.T
    metric += first * INDEX_WEIGHT * index.T @ index
    metric += jnp.diag(
        ADDITIVE_SHARE * (features.curved @ curves) + VARIANCE_FLOOR * jnp.diag(steepness) + tiny
    )
    metric /= jnp.trace(metric)
    metric = (1 - SHARPENING) * metric + SHARPENING * metric @ metric / jnp.sum(metric**2)
    lines = features.linear_variances * jnp.sum(linear**2, axis=1)
    products, of_pairs = adapted_products(features.products, paired, spreads, pull, noise)
    total = jnp.sum(lines) + jnp.sum(curves) + surface + of_pairs + tiny
    floor = VARIANCE_FLOOR / (p // INPUTS_PER_COLUMN)
    features = features._replace(
        products=products._replace(right=products.right * jax.lax.rsqrt(total)),
        linear_variances=lines / total + VARIANCE_FLOOR,
        additive_variances=curves / total + floor,
        joint_variance=4 * (surface / total + VARIANCE_FLOOR),
        metric_root=cholesky(metric + jnp.eye(p) * floor / 10),
    )
    return features, error * inflation / total


def _waves(frequencies: np.ndarray, phases: np.ndarray, n_squares: int) -> Waves:
    """Waves whose amplitudes fall with frequency, followed by some that act as squares."""
    amplitudes = 1 / (1 + frequencies**2)
    square_amplitude = SQUARE_AMPLITUDE / np.sqrt(max(n_squares, 1))
    parts = (
        np.append(frequencies, [SQUARE_FREQUENCY] * n_squares),
        np.append(phases, [0.0] * n_squares),
        np.append(amplitudes / np.linalg.norm(amplitudes), [square_amplitude] * n_squares),
    )
    return Waves(*(jnp.asarray(part, float) for part in parts))


def _cos(angle: Array) -> Array:
    """The cosine to 2e-6 from a polynomial, which vectorises where the exact one does not."""
    turns = angle / (2 * np.pi)
    t = jnp.square(turns - jnp.round(turns))
    return 1 + t * (-19.739034 + t * (64.930613 + t * (-85.295946 + t * (58.912422 - t * 21.2821))))
