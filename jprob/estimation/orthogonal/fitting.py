"""Solve the orthogonal score of any loss, with a cross-fitted nuisance."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jprob.core.checks import finite, map_checked
from jprob.core.factorisations import solve
from jprob.core.functions import as_function
from jprob.core.intake import ArrayLike
from jprob.core.kernel import kernel
from jprob.core.options import as_count, as_key
from jprob.core.pytrees import (
    PyTree,
    component_names,
    count_components,
    flatten,
    refuse_reordered_examples,
    unflatten,
)
from jprob.core.status import Check
from jprob.estimation.fitting import require_dense
from jprob.estimation.minimiser import minimise
from jprob.estimation.objective import Objective
from jprob.estimation.orthogonal.crossfit import (
    as_controls,
    as_min_unexplained,
    cross_predict,
    identified,
    learner_checks,
)
from jprob.estimation.orthogonal.learning.base import Learner
from jprob.estimation.orthogonal.local_scoring import as_rows, local_scoring
from jprob.estimation.orthogonal.model import (
    NuisanceLoss,
    as_nuisance,
    as_nuisance_function,
    on_pair,
    profile_loss,
    row_derivatives,
)
from jprob.estimation.orthogonal.result import OrthogonalResult, SplitFit, pooled
from jprob.estimation.orthogonal.splitting import Splitting, as_splitting, assign_folds, segments_of
from jprob.estimation.orthogonal.support import support_of_controls, support_of_fit


def orthogonal_fit(
    key: Array,
    loss: NuisanceLoss,
    init: PyTree,
    data: PyTree,
    *,
    x: ArrayLike | None = None,
    nuisance: PyTree = 0.0,
    learner: Any = None,
    penalty: Callable[[PyTree], Array] | None = None,
    folds: int | ArrayLike = 5,
    n_repeats: int = 1,
    clusters: ArrayLike | None = None,
    segments: ArrayLike | None = None,
    n_steps: int = 8,
    min_unexplained: float | None = None,
    n_folds: int | None = None,
    n_segments: int | None = None,
) -> OrthogonalResult:
    r"""Estimate parameters in the presence of a nuisance, for any smooth loss.

    The nuisance and the projection A of :func:`orthogonal_score` are fitted on the other folds.
    Then :math:`\sum_i \psi_i = 0` is solved (Chernozhukov et al. 2018; Liu, Cinelli and Harchaoui
    2022), with the nuisance following the parameters along A. The covariance is

    .. math:: J^{-1} \Big(\sum_i \psi_i \psi_i^\top\Big) J^{-\top}, \qquad
        J = \sum_i \partial \psi_i / \partial \theta

    Args:
        key: Draws the folds and the learner's randomness.
        loss: ``loss(params, nuisance, example)``, a scalar. With ``x``, ``nuisance`` is the scalar
            value g(x) at that example.
        init: The starting parameters, any pytree.
        data: A pytree of n examples.
        x: The inputs of a nuisance function, shape ``(n, p)``; ``None`` for nuisance parameters.
        nuisance: The starting nuisance: a number with ``x``, and otherwise any pytree.
        learner: With ``x``: from :mod:`jprob.learners`; the default is ``kernel_ridge()``.
        penalty: Without ``x``: a smooth function of the nuisance, added to each fold's summed loss.
        n_steps: With ``x``: the most rounds of regressions. A quadratic loss takes one.

    The other arguments are those of :func:`partially_linear`.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> x, v = rng.normal(size=(2, 500))
        >>> d = x + v
        >>> y = rng.random(500) < 1 / (1 + np.exp(x - 0.5 * d))
        >>> def logistic(effect, g, row):
        ...     logit = effect * row["d"] + g
        ...     return jax.nn.softplus(logit) - row["y"] * logit
        >>> key, learner = jax.random.key(0), jprob.learners.ridge()
        >>> fit = jprob.orthogonal_fit(key, logistic, 0.0, {"d": d, "y": y}, x=x, learner=learner)
        >>> low, high = fit.confidence_interval()
        >>> bool(low < 0.5 < high)
        True
    """
    refuse_reordered_examples(data, x=x, folds=folds, clusters=clusters, segments=segments)
    key, nuisance = as_key(key), as_nuisance(nuisance, per_row=False)[0]
    loss, init, data, n = as_nuisance_function("loss", loss, init, nuisance, data, scalar=True)
    splitting = as_splitting(
        n,
        folds,
        n_folds=n_folds,
        n_repeats=n_repeats,
        clusters=clusters,
        segments=segments,
        n_segments=n_segments,
    )
    if x is None:
        if learner is not None:
            raise ValueError("a learner needs the nuisance function's inputs: pass x=.")
        penalty = None if penalty is None else as_function("penalty", penalty, nuisance)
        return _with_parameters(key, loss, init, nuisance, data, penalty, splitting)
    if penalty is not None or getattr(nuisance, "shape", None) != ():
        raise ValueError(
            "with x, nuisance must be a single number, and the learner has the penalty."
        )
    x, learner = as_controls(key, x, learner, n)
    least, n_steps = as_min_unexplained(min_unexplained, learner), as_count("n_steps", n_steps)
    return _with_function(
        key, loss, init, nuisance, data, x, learner, splitting, least, n_steps=n_steps
    )


@kernel("orthogonal_fit", static=("n_steps",))
def _with_function(
    key: Array,
    loss: NuisanceLoss,
    init: PyTree,
    start: Array,
    data: PyTree,
    x: Array,
    learner: Learner,
    splitting: Splitting,
    min_unexplained: float,
    *,
    n_steps: int,
) -> tuple[OrthogonalResult, list[Check]]:
    fold_key, learner_key = jax.random.split(key)
    folds, checks = assign_folds(fold_key, splitting, len(x))
    supported, faded = support_of_controls(learner, x), Partial(_faded, loss, start)

    def one_split(split: tuple[Array, Array]) -> tuple[SplitFit, list[Check]]:
        def regress(targets: Array, weights: Array) -> Array:
            key, weights = jax.random.fold_in(learner_key, split[0]), weights * (supported > 0)
            return cross_predict(key, learner, x, targets, weights, split[1], splitting)

        examples = supported**2, data
        state, unexplained, found = local_scoring(faded, init, start, examples, regress, n_steps)
        rows = row_derivatives(faded, unflatten(state.theta, init), state.u, examples)
        fitted = jnp.column_stack([state.u, state.projection])
        misfit = rows.residuals(state.projection) / rows.weights[:, None]
        weights = (supported * support_of_fit(learner, fitted, misfit, rows.weights)) ** 2
        examples = weights, data
        theta, scores, influence, leverage, solved = _solve(
            faded, init, start, as_rows(state, examples)
        )
        u = state.u - state.projection @ (theta - state.theta)
        rows = row_derivatives(faded, unflatten(theta, init), u, examples)
        residuals = rows.residuals(state.projection)
        # A failed regression voids the information too, so it has to be reported first.
        found[-1:-1] = [
            *learner_checks(learner, state.projection),
            identified(unexplained, min_unexplained, "a parameter's predictor"),
        ]
        return SplitFit(theta, influence, leverage, scores, residuals, u, weights), found + solved

    fits, found = map_checked(one_split, (jnp.arange(len(folds)), folds))
    checks += finite(data=data, x=x, init=init, nuisance=start)
    return pooled(fits, splitting.clusters, init), checks + found


@kernel("orthogonal_fit")
def _with_parameters(
    key: Array,
    loss: NuisanceLoss,
    init: PyTree,
    nuisance: PyTree,
    data: PyTree,
    penalty: Callable[[PyTree], Array] | None,
    splitting: Splitting,
) -> tuple[OrthogonalResult, list[Check]]:
    n, d, k = len(jax.tree.leaves(data)[0]), count_components(init), splitting.folds.count
    require_dense(d + count_components(nuisance))
    folds, checks = assign_folds(jax.random.split(key)[0], splitting, n)
    segments, n_segments = segments_of(splitting, n)
    names = component_names(init) + component_names(nuisance, "nuisance")
    on_nuisance = None if penalty is None else Partial(_of_second, penalty)

    def one_split(folds: Array) -> tuple[SplitFit, list[Check]]:
        def one_cell(cell: Array) -> tuple[tuple[Array, Array, Array], list[Check]]:
            inside, in_fold = segments == cell // k, folds == cell % k
            weights = 1.0 * ((inside & ~in_fold) | ~jnp.any(inside & in_fold))
            joint = Objective.of(
                Partial(on_pair, loss), (init, nuisance), data, weights, on_nuisance
            )
            minimum, found = minimise(joint, flatten((init, nuisance)), names=names)
            point, root = minimum.theta, minimum.root
            # By block inversion, A = H_θg H_gg⁻¹ is read off the rows of H⁻¹ for θ.
            rows = root[:d] @ root.T / jnp.sum(root[:d] ** 2, axis=1, keepdims=True)
            return (point[d:], -solve(rows[:, :d], rows[:, d:]), point[:d]), found

        cells, found = map_checked(one_cell, jnp.arange(n_segments * k))
        fitted, projection, anchor = (values[segments * k + folds] for values in cells)
        theta, scores, influence, leverage, solved = _solve(
            loss, init, nuisance, (data, fitted, projection, anchor)
        )
        fitted -= jnp.einsum("nd,ndm->nm", theta - anchor, projection)
        residuals = jax.vmap(
            jax.grad(
                lambda g, example: loss(unflatten(theta, init), unflatten(g, nuisance), example)
            )
        )(fitted, data)
        mean = unflatten(jnp.mean(fitted, axis=0), nuisance)
        fit = SplitFit(theta, influence, leverage, scores, residuals, mean, jnp.ones(n))
        return fit, found + solved

    fits, found = map_checked(one_split, folds)
    checks += finite(data=data, init=init, nuisance=nuisance)
    return pooled(fits, splitting.clusters, init), checks + found


def _solve(
    loss: NuisanceLoss, init: PyTree, nuisance: PyTree, rows: tuple[PyTree, Array, Array, Array]
) -> tuple[Array, Array, Array, Array, list[Check]]:
    """The root of the summed scores, the scores there, and each row's influence and leverage."""
    objective = Objective.of(Partial(profile_loss, loss, nuisance), init, rows)
    minimum, checks = minimise(objective, jnp.mean(rows[3], axis=0))
    theta, root = minimum.theta, minimum.root
    scores = objective.gradients(theta)
    leverage = objective.scores(theta, root, minimum.anchor).leverage
    return theta, scores, -(scores @ root) @ root.T, leverage, checks


def _faded(
    loss: NuisanceLoss, start: Array, params: PyTree, u: Array, row: tuple[Array, PyTree]
) -> Array:
    """The loss times the row's weight. Without weight, a wild prediction could overflow it."""
    weight, example = row
    return weight * loss(params, jnp.where(weight > 0, u, start), example)


def _of_second(penalty: Callable[[PyTree], Array], pair: tuple[PyTree, PyTree]) -> Array:
    return penalty(pair[1])
