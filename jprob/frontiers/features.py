"""Pool samples into one array for clustering: unit rows if asked, then principal components."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.centring import central_row
from jprob.core.factorisations import eigh
from jprob.core.kernel import kernel
from jprob.core.memory import require_fit
from jprob.core.status import Check, Status
from jprob.frontiers.rows import map_rows, sum_rows

# The largest entry is scaled to 2**40. Its square can be summed, and 1e-30 of it still squares.
LARGEST_EXPONENT = 40
# An eager call keeps a multiple of this many components, so that similar data compile once.
MIN_RANK_STEP = 16
# Square matrices that an eigendecomposition holds at once.
EIGH_COPIES = 4


class Features(NamedTuple):
    """Rows of all the samples, near the origin, and the way to their principal components."""

    points: Array
    # The length, in the user's units, of one unit of `points`.
    unit: Array
    # Principal axes as columns, largest first and zero from `rank` on; None without PCA.
    axes: Array | None
    rank: Array


@kernel("compare_samples", static=("names", "normalize", "max_rank"))
def pooled_features(
    samples: list[Array],
    explained_variance: Array | None,
    *,
    names: tuple[str, ...],
    normalize: bool,
    max_rank: int | None,
) -> tuple[Features, list[Check]]:
    """The first stage of a comparison. An eager caller reads the rank from it."""
    samples = jax.lax.stop_gradient(samples)
    valid = checks.finite(**dict(zip(names, samples, strict=True)))
    if normalize:
        samples = [sample / map_rows(_row_lengths, sample) for sample in samples]
    origin = central_row(samples[0])
    unit = jnp.ones((), origin.dtype) if normalize else _safe_unit(samples, origin)
    points = (jnp.concatenate(samples) - origin) / unit
    features = Features(points, unit, None, jnp.int32(points.shape[1]))
    if explained_variance is None:
        return features, valid
    axes, rank = _principal_axes(features.points, jax.lax.stop_gradient(explained_variance))
    outside = ~((explained_variance > 0) & (explained_variance <= 1))
    valid.append(Check(outside, Status.BAD_INPUT, "explained_variance must lie in (0, 1]."))
    if max_rank is not None:
        message = f"that share of variance takes {{0:.0f}} components. Raise max_rank={max_rank}."
        valid.append(Check(rank > max_rank, Status.BAD_INPUT, message, (rank,)))
    return features._replace(axes=axes[:, :max_rank], rank=rank), valid


def columns_to_keep(features: Features) -> int | None:
    """The rank, rounded up by at most an eighth of itself or one step; all columns if traced."""
    if features.axes is None or isinstance(features.rank, jax.core.Tracer):
        return None
    rank = int(features.rank)
    step = max(MIN_RANK_STEP, 2 ** (rank.bit_length() - 4))
    return step * math.ceil(rank / step)


def _safe_unit(samples: list[Array], origin: Array) -> Array:
    """A length in which squares neither overflow nor vanish; a power of two, so it is exact."""
    corners = [side(sample, axis=0) for sample in samples for side in (jnp.min, jnp.max)]
    extent = jnp.max(jnp.abs(jnp.stack(corners) - origin))
    exponent = jnp.maximum(jnp.frexp(extent)[1] - LARGEST_EXPONENT, jnp.finfo(extent.dtype).minexp)
    return jnp.ldexp(jnp.ones_like(extent), exponent)


def _row_lengths(rows: Array) -> Array:
    """A column of the rows' lengths, with 1 for a zero row."""
    largest = jnp.max(jnp.abs(rows), axis=1, keepdims=True)
    largest = jnp.where(largest > 0, largest, 1)
    return largest * jnp.maximum(jnp.linalg.norm(rows / largest, axis=1, keepdims=True), 1)


def _principal_axes(points: Array, explained_variance: Array) -> tuple[Array, Array]:
    """The fewest axes that hold this share of the variance, from the smaller Gram matrix."""
    n, d = points.shape
    require_fit("PCA", EIGH_COPIES * min(n, d) ** 2, "Reduce the number of features first")
    mean = jnp.mean(points, axis=0)
    if d <= n:

        def scatter(rows: Array, _: Array, present: Array) -> Array:
            rows = jnp.where(present[:, None], rows - mean, 0)
            return rows.T @ rows

        gram = sum_rows(scatter, points)
    else:
        points = points - mean
        gram = points @ points.T
    total = jnp.trace(gram)
    shares, vectors = eigh(jnp.where(total > 0, gram / total, 0))
    shares, vectors = shares[::-1], vectors[:, ::-1]
    # Directions that hold only rounding error are never kept.
    real = shares > jnp.finfo(shares.dtype).eps * shares[0]
    kept = real & (jnp.cumsum(shares) - shares < explained_variance)
    if d > n:
        vectors = points.T @ (vectors / jnp.sqrt(jnp.where(kept, shares * total, 1)))
    return jnp.where(kept, vectors, 0), jnp.maximum(jnp.sum(kept, dtype=jnp.int32), 1)
