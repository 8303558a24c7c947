"""Test a fitted model for one change in its parameters."""

import dataclasses
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jprob.change import bootstrap
from jprob.change.components import changed_components
from jprob.change.dependence import can_adapt, find_dependence
from jprob.change.information import InformationPath, scores_and_hessians
from jprob.change.model import Model, as_watched_model
from jprob.change.refitting import Refitter
from jprob.change.result import ChangeTestResult
from jprob.change.scores import as_block_size, as_score_matrix, compute_scores, finite_inputs
from jprob.change.signs import pvalue_and_threshold
from jprob.change.sketching import as_sketch
from jprob.change.statistics import combined, n_screened, scales_of, union_bound_pvalue
from jprob.change.whitening import Whitened, unsaturated, whiten
from jprob.core.intake import ArrayLike, as_array
from jprob.core.kernel import kernel
from jprob.core.options import as_choice, as_count, as_fraction, as_key
from jprob.core.pytrees import Loss, PyTree
from jprob.core.status import Check

# Wider scores are sketched by default: screening them costs d^1.5 per split and resample.
WIDEST_UNSKETCHED = 512


class _Plan(NamedTuple):
    statistic: str
    splits: range
    n_resamples: int | None
    level: float
    information: bool
    block_size: int
    adapts: bool
    sketch: int | None


class _Rows(NamedTuple):
    """What the statistic sums, what its bootstrap flips, and the uncorrelated scores."""

    observed: Whitened
    flipped: Whitened
    independent: Array
    lags: Array


def change_test(
    key: Array,
    loss: Loss,
    params: PyTree,
    data: PyTree,
    *,
    statistic: str = "auto",
    trim: float = 0.1,
    n_resamples: int = 999,
    level: float = 0.05,
    watch: Any = None,
    sequential: bool = False,
    block_size: int | str | None = None,
    sketch: int | str | None = "auto",
    calibration: str = "bootstrap",
    normalizer: str = "scores",
) -> ChangeTestResult:
    r"""Test whether a model's parameters changed along the rows, and say when and which.

    This is the auto-test of Liu, Salmon and Harchaoui (2021). With centred gradients
    :math:`g_i` of the loss, at each split :math:`\tau` and for a set J of components:

    .. math:: R(\tau, J) = S_\tau[J]^\top V_\tau[J, J]^{-1} S_\tau[J], \quad
        S_\tau = \sum_{i > \tau} g_i, \quad V_\tau = \frac{\tau (n - \tau)}{n^2} \sum_i g_i g_i^\top

    Where the scores are autocorrelated, their long-run covariance takes the place of the last sum.
    ``path`` and the linear statistic keep the formula, and only their bootstrap changes.

    Args:
        key: Draws the bootstrap's signs and the sketch.
        loss: ``loss(params, example)``, a scalar.
        params: A pytree near the optimum on all the rows. Newton steps finish the fit.
        data: A pytree of n examples, in time order.
        statistic: "linear" is the largest R of all components. "scan" takes the 1 to
            :math:`\sqrt d` largest components, for sparse changes. "auto" is the larger of both,
            each scaled so that its published threshold is 1.
        trim: The share of rows at each end where no change is looked for.
        n_resamples: The number of sign flips.
        level: Sets ``threshold``, ``components`` and the scales of "scan" and "auto".
        watch: The parameters to test: names such as ``"head"`` or ``["w[0]", "b"]``, positions in
            the flattened tree, or a pytree of booleans. The default is all.
        sequential: For models with memory. ``loss(params, data)`` then returns all n conditional
            negative log-likelihoods at once.
        block_size: By default, autocorrelation that the scores show is allowed for by an
            autoregression. A number gives that many rows one sign instead: 1 assumes uncorrelated
            scores, as the published calibration does by default, and "auto" is √n.
        sketch: Test this many random sums of the scores. "auto" sketches when there are more
            than 512 scores or more than half as many as blocks; ``None`` never does.
        calibration: "bootstrap", or "published" for the conservative union bound.
        normalizer: "scores", or "information" for the published V, built from Hessians. With the
            published calibration that needs a correct negative log-likelihood.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> y = rng.normal(size=200) + 4.0 * (np.arange(200) >= 120)
        >>> loss = lambda params, y: (y - params["mean"]) ** 2
        >>> result = jprob.change_test(jax.random.key(0), loss, {"mean": y.mean()}, y)
        >>> int(result.location), round(float(result.pvalue), 3), result.component_names
        (120, 0.001, ('mean',))
    """
    model, data, n = as_watched_model(loss, params, data, watch, bool(sequential))
    information = as_choice("normalizer", normalizer, ("scores", "information")) == "information"
    shape = n, len(model.watched.indices)
    plan = _plan(
        shape, statistic, trim, n_resamples, level, block_size, sketch, calibration, information
    )
    result = _change_test(as_key(key), model, data, None, plan=plan)
    return dataclasses.replace(result, labels=model.watched)


def change_test_from_scores(
    key: Array,
    scores: ArrayLike,
    *,
    statistic: str = "auto",
    trim: float = 0.1,
    n_resamples: int = 999,
    level: float = 0.05,
    block_size: int | str | None = None,
    sketch: int | str | None = "auto",
    calibration: str = "bootstrap",
    information: ArrayLike | None = None,
) -> ChangeTestResult:
    r"""Test for a change in the mean of per-example scores, from any source.

    .. math:: H_0: \mathbb E\, g_1 = \dots = \mathbb E\, g_n

    The method (Liu, Salmon and Harchaoui 2021) and the other options are :func:`change_test`'s.

    Args:
        key: Draws the bootstrap's signs and the sketch.
        scores: Shape ``(n,)`` or ``(n, d)``, in time order. A DataFrame's columns name them.
        information: Each example's Hessian, shape ``(n, d, d)``, to normalise as published.

    Example:
        >>> result = jprob.change_test_from_scores(jax.random.key(0), np.arange(60) >= 23)
        >>> int(result.location)
        23
    """
    scores, labels = as_score_matrix(scores, centre=information is None)
    if information is not None:
        information, wanted = as_array("information", information), (*scores.shape, scores.shape[1])
        if information.shape != wanted:
            raise ValueError(f"information must have shape {wanted}, got {information.shape}.")
    plan = _plan(
        scores.shape,
        statistic,
        trim,
        n_resamples,
        level,
        block_size,
        sketch,
        calibration,
        information is not None,
    )
    run = _change_test.with_options(name="change_test_from_scores")
    return dataclasses.replace(
        run(as_key(key), None, scores, information, plan=plan), labels=labels
    )


def _plan(
    shape: tuple[int, ...],
    statistic: str,
    trim: float,
    n_resamples: int,
    level: float,
    block_size: int | str | None,
    sketch: int | str | None,
    calibration: str,
    information: bool,
) -> _Plan:
    adapts = block_size is None and can_adapt(shape[0])
    (n, width), block_size = shape, as_block_size(block_size, shape[0])
    if not isinstance(trim, numbers.Real) or not 0 <= float(trim) <= 0.5:
        raise ValueError(f"trim must be an untraced number from 0 to 0.5, got {trim!r}.")
    published = as_choice("calibration", calibration, ("bootstrap", "published")) == "published"
    if information and (sketch not in ("auto", None) or (published and block_size > 1)):
        raise ValueError(
            "the information normaliser takes no sketch, and takes blocks only with the bootstrap."
        )
    return _Plan(
        as_choice("statistic", statistic, ("auto", "linear", "scan")),
        range(max(1, int(trim * n)), min(n - 1, int((1 - trim) * n)) + 1),
        None if published else as_count("n_resamples", n_resamples),
        as_fraction("level", level),
        information,
        block_size,
        adapts and not published,
        None if information else as_sketch(sketch, width, n // block_size, WIDEST_UNSKETCHED),
    )


@kernel("change_test", static=("plan",))
def _change_test(
    key: Array, model: Model | None, data: PyTree, hessians: Array | None, *, plan: _Plan
) -> tuple[ChangeTestResult, list[Check]]:
    sketch_key, sign_key = jax.random.split(key)
    inputs = finite_inputs(model, data)
    model = None if model is None else Refitter(model, data).on_all_rows()
    scores = compute_scores(sketch_key, model, data, plan.sketch)
    (n, width), splits = scores.columns.shape, plan.splits
    n_sizes = n_screened(plan.statistic, width)
    white = whiten(scores.columns, plan.block_size)
    rows = _Rows(white, white, scores.columns, jnp.zeros((), int))
    rows = _allowing_for_dependence(rows, plan) if plan.adapts else rows
    if plan.information:
        gradients, hessians = (
            (data, hessians) if model is None else scores_and_hessians(model, data)
        )
        assert hessians is not None
        watched = np.arange(width) if model is None else model.watched.indices
        path = InformationPath(gradients, hessians, watched, splits)
        forms, rank, n_active = path.observed_forms(n_sizes), path.rank, path.n_active
        checks, classical = path.checks, forms[0]
    else:
        forms, rank = bootstrap.observed_forms(rows.observed, splits, n_sizes), rows.observed.rank
        classical = bootstrap.observed_forms(white, splits, 0)[0]
        n_active = jnp.sum(jnp.diag(white.correlation) > 0)
        checks = [unsaturated(rank, -(-n // plan.block_size))]
    scales = scales_of(plan.statistic, width, len(splits), plan.level, rank, n_active)
    values = combined(forms, scales)
    best = jnp.argmax(values)
    if plan.n_resamples is None:
        null, pvalue = None, union_bound_pvalue(jnp.stack([jnp.max(f) for f in forms]), scales)
        bounds = scales_of("auto", width, len(splits), plan.level, rank, n_active)
        threshold = (bounds.centres + bounds.spreads)[0] if plan.statistic == "linear" else 1.0
    else:
        keys = jax.random.split(sign_key, plan.n_resamples)
        if plan.information:
            null = path.null_distribution(keys, scales, plan.block_size, plan.adapts)
        else:
            null = bootstrap.null_distribution(keys, rows.flipped, scales, splits, plan.block_size)
        pvalue, threshold = pvalue_and_threshold(values[best], null, plan.level)
    location = splits.start + best
    scores = scores._replace(columns=rows.independent)
    components = changed_components(
        scores, jnp.array(0), location, jnp.array(n), plan.block_size, plan.level
    )
    result = ChangeTestResult(
        statistic=values[best],
        pvalue=pvalue,
        threshold=jnp.asarray(threshold, float),
        location=location,
        components=components & (values[best] > threshold),
        lags=rows.lags,
        path=classical,
        statistic_path=values,
        null_distribution=null,
        rank=rank,
        candidates=splits,
        sketch=plan.sketch,
    )
    return result, inputs + scores.checks + checks


def _allowing_for_dependence(rows: _Rows, plan: _Plan) -> _Rows:
    white, columns = rows.observed, rows.independent
    dependence = find_dependence(columns, white)
    independent = columns + dependence.corrections()
    independent -= jnp.mean(independent, axis=0)
    # Under negative correlation, short sums vary more than the long-run covariance says.
    calming = dependence.filter.where_negative().corrections(dependence.residuals)
    if plan.statistic == "linear":
        observed, flipped = white, white.of(independent - calming / plan.splits.start)
    else:
        # Under positive correlation, the scores' own sums place a change more sharply.
        flipped = whiten(independent, 1)
        observed = flipped.of(columns + calming)
    return _Rows(observed, flipped, independent, dependence.filter.lags)
