import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

import jprob
from jprob.frontiers.kmeans import kmeans

N, D, K = 601, 64, 20


@pytest.fixture(scope="module")
def cluster():
    """Compiled once, under a budget that splits the rows into uneven blocks."""

    def best(points, tol):
        return kmeans(jax.random.key(0), points, K, n_init=5, tol=tol, max_iter=100)[0]

    with jprob.memory_budget(2**19):
        compiled = jax.jit(best).lower(np.zeros((N, D), np.float32), jnp.float32(0)).compile()
    return lambda points, tol=1e-9: compiled(points.astype(np.float32), np.float32(tol))


def test_digits_reach_a_fixed_point_as_good_as_scikit_learns(cluster):
    points = load_digits().data[:N]
    best = cluster(points)
    squares = cdist(points, best.centres, "sqeuclidean")
    np.testing.assert_array_equal(best.labels, squares.argmin(axis=1))
    assert best.inertia == pytest.approx(squares.min(axis=1).sum(), rel=1e-5)
    peer = KMeans(K, init="random", n_init=5, random_state=0).fit(points)
    assert best.inertia < 1.02 * peer.inertia_


@pytest.mark.parametrize("n_distinct", [1, 7, K])
def test_every_distinct_row_gets_its_own_cluster_however_rare(cluster, rng, n_distinct):
    groups = np.maximum(np.arange(N) - N + n_distinct, 0)
    best = cluster(rng.normal(size=(K, D))[groups])
    assert best.gain == best.inertia == 0
    pairs = set(zip(groups, best.labels.tolist(), strict=True))
    assert len(pairs) == len(set(best.labels.tolist())) == n_distinct


def test_tight_groups_far_apart_are_resolved(cluster, rng):
    points = (rng.normal(size=(N, D)) + 1e4 * (np.arange(N) % 2)[:, None]).astype(np.float32)
    best = cluster(points, tol=1e-6)
    assert np.mean(best.labels == cdist(points, best.centres).argmin(axis=1)) > 0.99
