"""Compare samples of features by binning them together."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jprob.core.intake import ArrayLike, as_optional_scalar, as_scalar
from jprob.core.options import as_count, as_key
from jprob.frontiers.comparison import Plan, SampleComparison, binned_comparison
from jprob.frontiers.features import columns_to_keep, pooled_features
from jprob.frontiers.intake import as_models, as_n_bins, as_samples, default_n_bins
from jprob.frontiers.smoothing import as_smoother

# Lloyd's iteration stops when moving the centres lowers the inertia by less than this share.
DEFAULT_TOL = 1e-3


def compare_samples(
    key: Array,
    x: ArrayLike,
    y: ArrayLike,
    *,
    n_bins: int | None = None,
    smoothing: str | ArrayLike = "krichevsky_trofimov",
    normalize: bool = False,
    explained_variance: ArrayLike | None = None,
    max_rank: int | None = None,
    scaling: ArrayLike = 5.0,
    n_points: int = 25,
    n_init: int = 5,
    tol: ArrayLike = DEFAULT_TOL,
    max_iter: int = 500,
    n_resamples: int = 99,
    return_labels: bool = False,
    strict: bool = True,
) -> SampleComparison:
    """Estimate the divergence frontier between a reference sample and one or more models.

    All rows are clustered together by k-means. Each sample's counts are smoothed into a histogram,
    and those go to :func:`frontier_integral` and :func:`mauve` (Liu et al., NeurIPS 2021). The
    result is a step function of the samples; to train on it, use :func:`soft_frontier_integral`.

    Args:
        key: A random key.
        x: The reference sample, shape ``(n, d)`` or ``(n,)``.
        y: A model's sample, shape ``(m, d)``. For several models: a dict of samples, a list of
            matrices, or an array with three axes. Sizes may differ.
        n_bins: The number of clusters; by default 5 n^⅓, for the size n of the smallest sample.
        smoothing: A method of :func:`smooth`.
        normalize: Scale each row to length one first.
        explained_variance: Cluster the principal components that hold this share of the variance.
        max_rank: A cap on their number. Under ``jit`` it saves clustering in all d columns.
        scaling: MAUVE's constant.
        n_points: The number of points on the frontier.
        n_init: The number of k-means starts, at least 2, since their spread is part of ``stderr``.
        tol: k-means stops when moving the centres lowers the inertia by less than this share.
        max_iter: The most k-means steps.
        n_resamples: The number of permutations, and of halvings for ``stderr``.
        return_labels: Also return the bin of every row.
        strict: If false, accept the clustering that ``max_iter`` steps reach.

    Example:
        >>> x, y = np.random.default_rng(0).normal(size=(2, 300, 2))
        >>> result = jprob.compare_samples(jax.random.key(0), x, y + 1)
        >>> bool(result.frontier_integral > result.null_frontier_integral + 3 * result.stderr)
        True
    """
    return _compare("compare_samples", default_n_bins, **locals())


def mauve_from_features(
    key: Array,
    x: ArrayLike,
    y: ArrayLike,
    *,
    n_bins: int | None = None,
    explained_variance: ArrayLike | None = 0.9,
    max_rank: int | None = None,
    scaling: ArrayLike = 5.0,
    n_points: int = 25,
    n_init: int = 5,
    tol: ArrayLike = DEFAULT_TOL,
    max_iter: int = 500,
    n_resamples: int = 99,
    return_labels: bool = False,
    strict: bool = True,
) -> SampleComparison:
    """MAUVE by the recipe of Pillutla et al. (NeurIPS 2021), to compare with published scores.

    It is :func:`compare_samples` with rows of length one, PCA to 90% of the variance, one bin per
    ten rows of the smallest sample, the best of five starts, and no smoothing. Published scores
    bin each model with the reference alone, so pass one model at a time to match them.

    Args:
        key: A random key.
        x: Features of the reference sample, shape ``(n, d)``.
        y: Features of a model's sample. The options are those of :func:`compare_samples`.

    Example:
        >>> x, y = np.random.default_rng(0).normal(size=(2, 300, 2))
        >>> result = jprob.mauve_from_features(jax.random.key(0), x, y + 1)
        >>> bool(result.mauve < result.null_mauve - 3 * result.mauve_stderr)
        True
    """
    options = dict(locals(), smoothing="empirical", normalize=True)
    return _compare("mauve_from_features", lambda n: max(2, round(n / 10)), **options)


def _compare(name: str, default_bins: Callable[[int], int], **given: Any) -> SampleComparison:
    key, normalize, max_rank = as_key(given["key"]), bool(given["normalize"]), given["max_rank"]
    models, names = as_models(given["y"])
    samples = as_samples({"x": given["x"], **models}, normalize=normalize)
    sizes = tuple(map(len, samples))
    rule, added = as_smoother("smoothing", given["smoothing"])
    scaling, tol = (as_scalar(option, given[option]) for option in ("scaling", "tol"))
    minimums = {"n_points": 2, "n_init": 2, "max_iter": 1, "n_resamples": 19}
    plan = Plan(
        sizes=sizes,
        names=names,
        n_columns=None,
        n_bins=as_n_bins(given["n_bins"], sizes, default_bins),
        rule=rule,
        return_labels=bool(given["return_labels"]),
        **{
            option: as_count(option, given[option], minimum=low) for option, low in minimums.items()
        },
    )
    if max_rank is not None and given["explained_variance"] is None:
        raise ValueError("max_rank caps PCA, which is off. Pass explained_variance= too.")
    features = pooled_features.with_options(name=name)(
        samples,
        as_optional_scalar("explained_variance", given["explained_variance"]),
        names=("x", *models),
        normalize=normalize,
        max_rank=None if max_rank is None else as_count("max_rank", max_rank),
    )
    del samples  # They may be converted copies of gigabytes.
    plan = plan._replace(n_columns=columns_to_keep(features))
    compare = binned_comparison.with_options(name=name, strict=given["strict"])
    return compare(key, features, added, scaling, tol, plan=plan)
