import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import jprob
from jprob.frontiers.features import columns_to_keep, pooled_features
from jprob.frontiers.noise import resampled_counts

KEY = jax.random.key(0)


def compare(x, y, key=KEY, **options):
    """The tests of one model all use 300 + 300 rows in two columns, which compile once."""
    return jprob.compare_samples(key, x, y, return_labels=True, **options)


@pytest.fixture
def pair(rng):
    return rng.normal(size=(2, 300, 2))


@pytest.fixture(scope="module")
def digits():
    images, classes = load_digits(return_X_y=True)
    models = {
        "same": images[1::3],
        "_half $x$": images[2::3][classes[2::3] < 5],
        "inverted": np.vstack([images[2::3][:200], 16 - images[2::3][200:400]]),
    }
    options = {"n_bins": 30, "return_labels": True}
    return images[::3], models, jprob.mauve_from_features(KEY, images[::3], models, **options)


def test_fields_follow_from_the_labels(pair):
    result = compare(pair[0], pair[1] + 1)
    p, q = (np.bincount(labels, minlength=33) + 0.5 for labels in np.split(result.labels, 2))
    np.testing.assert_allclose([result.p, result.q], [p / p.sum(), q / q.sum()], rtol=1e-6)
    assert result.frontier_integral == pytest.approx(float(jprob.frontier_integral(p, q)), rel=1e-5)
    assert result.mauve == pytest.approx(float(jprob.mauve(p, q)), rel=1e-5)
    ends = result.frontier[0, 0], result.frontier[-1, 1]
    np.testing.assert_allclose(ends, [stats.entropy(p, q), stats.entropy(q, p)], rtol=1e-4)
    pooled = np.vstack([pair[0], pair[1] + 1])
    inertia = sum(
        np.var(rows := pooled[result.labels == a], 0).sum() * len(rows) for a in range(33)
    )
    assert result.inertia == pytest.approx(inertia, rel=1e-4)
    low, high = result.confidence_interval()
    assert low < 0.277 < high  # The frontier integral of these two normal laws.


def test_nothing_is_normalised_unless_asked(pair):
    result = compare(pair[0], 100 * pair[0])
    assert result.frontier_integral > 0.5
    assert result.pvalue == pytest.approx(0.01)


def test_stderr_covers_the_spread_over_keys(pair):
    results = [compare(pair[0], pair[1] + 0.5, key) for key in jax.random.split(KEY, 10)]
    for value, error in [("frontier_integral", "stderr"), ("mauve", "mauve_stderr")]:
        spread = np.std([getattr(result, value) for result in results], ddof=1)
        assert 0 < spread < min(getattr(result, error) for result in results)


@pytest.mark.parametrize("shift", [0, 0.7])
def test_stderr_and_null_value_match_repeated_samples(shift, rng):
    draws = rng.normal(size=(60, 2, 300, 2))
    keys = jax.random.split(KEY, len(draws))
    results = [compare(x, y + shift, key) for (x, y), key in zip(draws, keys, strict=True)]
    values, errors, nulls = np.array(
        [(r.frontier_integral, r.stderr, r.null_frontier_integral) for r in results]
    ).T
    assert 0.8 < errors.mean() / values.std() < 1.7
    if shift == 0:
        assert abs(values.mean() - nulls.mean()) < 3 * stats.sem(values)
        assert stats.kstest([r.pvalue for r in results], "uniform").pvalue > 0.01
        # Correctly rounded, so that a p-value equal to a level is not above it.
        assert np.isin([r.pvalue for r in results], np.float32(np.arange(1, 101) / 100)).all()


def test_one_point_and_equal_samples_give_zero(pair):
    for sample in (np.ones((300, 2)), pair[0]):
        result = compare(sample, sample)
        assert result.frontier_integral == 0
        assert result.mauve == pytest.approx(1, abs=1e-5)
        assert result.pvalue == 1


def test_few_distinct_rows_are_not_diluted_by_unused_bins():
    x, y = (np.repeat(np.eye(2), sizes, axis=0) for sizes in ([240, 60], [90, 210]))
    want = jprob.frontier_integral([240.5, 60.5], [90.5, 210.5])
    assert compare(x, y).frontier_integral == pytest.approx(float(want), rel=1e-5)


@pytest.mark.parametrize("distance", [1e3, 1e20])
def test_an_outlier_changes_little(pair, distance):
    x, y = pair[0].copy(), pair[1] + 1
    clean = compare(x, y)
    x[0] = distance
    assert abs(compare(x, y).frontier_integral - clean.frontier_integral) < 2 * clean.stderr


def test_rounding_among_equally_near_centres_moves_tied_data_by_less_than_its_stderr(pair):
    """Tenths are not floats, so their ties break in other ways than those of whole numbers."""
    x, y = np.round(2 * pair[0]), np.round(2 * pair[1] + 1)
    for key in jax.random.split(KEY, 10):
        whole, tenths = compare(x, y, key), compare(x / 10, y / 10, key)
        assert abs(whole.frontier_integral - tenths.frontier_integral) < whole.stderr
        assert abs(whole.mauve - tenths.mauve) < whole.mauve_stderr


def test_large_integers_and_odd_units_give_the_same_bins(pair):
    x, y = np.round(pair * 64).astype(np.int64)
    want = compare(x, y).labels
    for change in (lambda z: z + 10**12, lambda z: z * 2**40, lambda z: z * 2.0**-110):
        np.testing.assert_array_equal(compare(change(x), change(y)).labels, want)


def test_models_of_unequal_size_share_one_clustering(digits):
    x, models, result = digits
    assert result.names == tuple(models)
    sizes = [len(sample) for sample in (x, *models.values())]
    parts = np.split(result.labels, np.cumsum(sizes)[:-1])
    shares = [np.bincount(labels, minlength=30) / len(labels) for labels in parts]
    np.testing.assert_allclose(np.vstack([result.p, result.q]), shares, rtol=1e-5)
    assert result.pvalue[0] > 0.05 > result.pvalue[1:].max()
    assert result.null_frontier_integral[1] > 1.2 * result.null_frontier_integral[0]
    variety, quality = result.frontier[:, 1, 0], result.frontier[:, -2, 1]
    assert variety[1] > 1.5 * quality[1]
    assert quality[2] > 1.5 * variety[2]


def test_recipe_clusters_the_principal_components_of_unit_rows(digits):
    x, models, result = digits
    pooled = np.vstack([x, *models.values()])
    scores = PCA(0.9).fit_transform(pooled / np.linalg.norm(pooled, axis=1, keepdims=True))
    assert result.rank == scores.shape[1]
    inertia = sum(
        np.var(rows := scores[result.labels == a], 0).sum() * len(rows) for a in range(30)
    )
    assert result.inertia == pytest.approx(inertia, rel=1e-3)


def test_pca_with_more_columns_than_rows_and_its_cap(rng):
    x = rng.normal(size=(20, 50)).astype(np.float32)
    options = {"names": ("x",), "normalize": False, "max_rank": 16}
    features = pooled_features([x], jnp.float32(0.8), **options)
    want = PCA(0.8).fit(x).components_
    assert features.rank == len(want) <= columns_to_keep(features)
    np.testing.assert_allclose(features.axes @ features.axes.T, want.T @ want, atol=1e-4)
    with pytest.raises(ValueError, match=r"takes 19 components\. Raise max_rank=16"):
        pooled_features([x], jnp.float32(0.9999), **options)


def test_resampled_counts_are_hypergeometric_and_ignore_padding():
    x, y = jnp.repeat(jnp.arange(2), jnp.array([15, 6])), jnp.array([0] * 3 + [1] * 7 + [2] * 5)
    draw = jax.jit(lambda: resampled_counts(KEY, x, y, n_bins=2, n_resamples=4000))
    permuted, plus, minus = np.asarray(draw())
    assert (permuted.sum(axis=2) == [21, 10]).all()
    assert (plus.sum(axis=2) == [20, 10]).all()
    assert (plus + minus == [[30, 12], [6, 14]]).all()
    laws = stats.hypergeom(31, 18, 21), stats.hypergeom(10, 3, 5)
    for counts, law in zip([permuted[:, 0, 0], plus[:, 1, 0] // 2], laws, strict=True):
        np.testing.assert_allclose(
            np.bincount(counts, minlength=20) / 4000, law.pmf(range(20)), atol=0.03
        )


def test_an_unfinished_clustering_is_reported(pair):
    with pytest.raises(jprob.NumericalError, match="max_iter=1"):
        compare(*pair, max_iter=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_bins": 601}, "more than the 600 rows"),
        ({"n_init": 1}, "n_init must be"),
        ({"max_rank": 1}, "explained_variance"),
        ({"explained_variance": 90}, r"in \(0, 1\]"),
        ({"smoothing": -1}, ">= 0"),
        ({"y": {}}, "no model"),
        ({"y": [np.ones((3, 2)), np.ones((1, 2))]}, r"y\[1\] must have at least 2 rows"),
        ({"y": {"{a}": np.full((3, 2), np.nan)}}, r"y\['\{a\}'\] contains NaN"),
    ],
)
def test_bad_options_are_refused(pair, options, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"x": pair[0], "y": pair[1], **options})


def test_plot_draws_each_model_and_keeps_its_name(digits, pair):
    result, figure = digits[2], Figure()
    ax = jprob.plot.frontiers({"digits": result, "_normal": compare(*pair)}, ax=figure.subplots())
    np.testing.assert_array_equal([line.get_xydata() for line in ax.lines[:3]], result.frontier)
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels[1].endswith(r"digits _half \$x\$")
    assert labels[3].endswith("_normal")
