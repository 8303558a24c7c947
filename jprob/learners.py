"""Regressions for nuisance functions. All fit an intercept.

A learner is called as ``learner(key, x, y, weights=None)`` and returns the fitted function. Any
JAX function of that form can stand in for one; it must ignore rows of weight zero, which is how
cross-fitting holds a fold out.
"""

from collections.abc import Sequence
from typing import Any

from jprob.core.intake import ArrayLike, as_optional_scalar, as_scalar
from jprob.core.options import as_count, import_extra
from jprob.estimation.orthogonal.learning.base import Learner
from jprob.estimation.orthogonal.learning.host import HostEstimator
from jprob.estimation.orthogonal.learning.kernel_ridge import KernelRidge
from jprob.estimation.orthogonal.learning.network import Network
from jprob.estimation.orthogonal.learning.ridge import Ridge

__all__ = ["Learner", "from_sklearn", "kernel_ridge", "mlp", "ridge"]


def ridge(*, penalty: ArrayLike | None = None) -> Learner:
    r"""Linear regression with a squared penalty on the standardised columns z.

    .. math:: \min_{b, \beta} \sum_i w_i (y_i - b - z_i^\top \beta)^2 + \lambda \|\beta\|^2

    This is the ridge regression of Hoerl and Kennard (1970). The positive weights are scaled to
    mean one. Repeated and constant columns do no harm.

    Args:
        penalty: :math:`\lambda`, which may be traced; 0 is least squares. By default each target
            gets the value with the least exact leave-one-out error.

    Example:
        >>> predict = jprob.learners.ridge(penalty=0.0)(jax.random.key(0), [0, 1, 2], [1, 3, 5])
        >>> round(float(predict([10])[0]), 3)
        21.0
    """
    return Ridge(as_optional_scalar("penalty", penalty))


def kernel_ridge(
    *, penalty: ArrayLike | None = None, n_features: int = 128, n_rounds: int = 3
) -> Learner:
    r"""Ridge regression on random Fourier features (Rahimi and Recht 2007): the default learner.

    .. math:: f(z) = b + z^\top \beta + \sum_j f_j(z_j) + \sum_{j \le k} B_{jk} z_j z_k
        + \sum_m c_m \cos(\omega_m^\top z + u_m)

    Each round refits with the four parts, and the terms within them, weighted by their share
    of the previous fit. So it learns smooth functions of a few columns among many, and up to 240
    interactions of two.
    :math:`z` holds the standardised columns, and the normal scores of those far from Gaussian.

    Args:
        penalty: The last round's, as in :func:`ridge`. The default is leave-one-out's choice;
            cross-fitting takes a third of it, since shrinkage biases an orthogonal estimate.
        n_features: The number of joint features. Each column also gets 4 to 14 of its own.
        n_rounds: The number of fits; 1 is a plain kernel that treats all columns alike.

    Example:
        >>> x = np.linspace(-3, 3, 200)
        >>> predict = jprob.learners.kernel_ridge()(jax.random.key(0), x, np.sin(x))
        >>> round(float(predict([1.0])[0]), 2)
        0.84
    """
    return KernelRidge(
        as_optional_scalar("penalty", penalty),
        as_count("n_features", n_features),
        as_count("n_rounds", n_rounds),
    )


def mlp(
    *,
    hidden: Sequence[int] = (32, 32),
    n_steps: int = 1000,
    batch_size: int = 64,
    learning_rate: ArrayLike = 0.01,
) -> Learner:
    r"""A multilayer perceptron trained with optax's AdamW (Loshchilov and Hutter 2019).

    .. math:: \min_f \sum_i w_i (y_i - f(z_i))^2

    The inputs are those of :func:`kernel_ridge`, and the targets are standardised. A fifth of the
    rows is held out, and the checkpoint that predicts them best is kept.

    Args:
        hidden: The widths of the GELU layers.
        n_steps: The number of gradient steps.
        batch_size: The rows in each step.
        learning_rate: The first step size, which may be traced; it decays along a cosine.

    Example:
        >>> x = np.linspace(-3, 3, 200)
        >>> predict = jprob.learners.mlp()(jax.random.key(0), x, x**2)
        >>> round(float(predict([2.0])[0]))
        4
    """
    if not isinstance(hidden, Sequence):
        raise ValueError(f"hidden must be a sequence of widths, such as (32, 32), got {hidden!r}.")
    return Network(
        as_scalar("learning_rate", learning_rate),
        tuple(as_count("each width in hidden", width) for width in hidden),
        as_count("n_steps", n_steps),
        as_count("batch_size", batch_size),
    )


def from_sklearn(estimator: Any, *, classifier: Any = None) -> Learner:
    """Use a scikit-learn regressor or pipeline, cloned for each fold and each target.

    It runs on the host and sees the columns as a NumPy array, uncentred. It works under ``jit``
    and ``vmap`` but has no derivatives. A ``random_state`` left at ``None`` is set from the key.

    Args:
        estimator: A regressor. :func:`jprob.orthogonal_fit` needs its ``sample_weight``, unless
            the loss has constant curvature.
        classifier: If given, its ``predict_proba`` serves the targets that take two values.

    Example:
        >>> from sklearn.linear_model import LinearRegression
        >>> learner = jprob.learners.from_sklearn(LinearRegression())
        >>> round(float(learner(jax.random.key(0), [0, 1, 2], [1, 3, 5])([10])[0]), 3)
        21.0
    """
    base = import_extra("sklearn.base", "demo")
    if isinstance(estimator, type) or not all(hasattr(estimator, a) for a in ("fit", "predict")):
        raise ValueError(f"estimator must be an instance with fit and predict, got {estimator!r}.")
    if hasattr(estimator, "predict_proba") or base.is_classifier(estimator):
        raise ValueError(
            "estimator must be a regressor. For two-valued targets, add a classifier: "
            "from_sklearn(regressor, classifier=...)."
        )
    if classifier is not None and not hasattr(classifier, "predict_proba"):
        raise ValueError(f"classifier must have predict_proba, got {classifier!r}.")
    return HostEstimator(base.clone(estimator), base.clone(classifier, safe=False))
