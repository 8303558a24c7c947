"""A scikit-learn estimator as a learner. It runs on the host, so it has no derivatives."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jprob.core.options import import_extra
from jprob.core.results import static_field
from jprob.estimation.orthogonal.learning.base import Learner, Predictor

# A target with this many distinct values goes to the classifier, if there is one.
N_CLASSES = 2


class HostEstimator(Learner):
    """See :func:`jprob.learners.from_sklearn`."""

    regressor: Any = static_field()
    classifier: Any = static_field()
    ignores_shifts: ClassVar[bool] = False

    def fitted_values(self, key: Array, x: Array, y: Array, weights: Array) -> Array:
        def on_host(seed: Any, x: Any, y: Any, weights: Any) -> NDArray[Any]:
            x, y, weights = map(np.asarray, (x, y, weights))
            if not (all(np.isfinite(a).all() for a in (x, y, weights)) and weights.any()):
                return np.full_like(y, np.nan)  # The kernel's own checks name the cause.
            return self._fit(int(seed), x, y, weights)(x).astype(y.dtype)

        output = jax.ShapeDtypeStruct(y.shape, y.dtype)
        return jax.pure_callback(
            on_host, output, _seed(key), x, y, weights, vmap_method="sequential"
        )

    def checked_train(self, key: Array, x: Array, y: Array, weights: Array | None) -> Predictor:
        given = np.ones(len(x)) if weights is None else np.asarray(weights)
        if not (np.isfinite(given).all() and given.min() >= 0 and given.any()):
            raise ValueError("weights must be finite, not negative and not all zero.")
        return self._fit(int(_seed(key)), np.asarray(x), np.asarray(y), given)

    def checked_predict(self, model: Predictor, x: Array, vector: bool) -> Array:
        return jnp.asarray(model(x)[:, 0] if vector else model(x), float)

    def _fit(self, seed: int, x: NDArray[Any], y: NDArray[Any], weights: NDArray[Any]) -> Any:
        used = weights > 0
        x, y, weights = (array[used].astype(np.float64) for array in (x, y, weights))
        models = [self._fit_column(seed, x, column, weights) for column in y.T]
        return lambda rows: np.stack([model(np.asarray(rows, np.float64)) for model in models], 1)

    def _fit_column(
        self, seed: int, x: NDArray[Any], y: NDArray[Any], weights: NDArray[Any]
    ) -> Any:
        values, labels = np.unique(y, return_inverse=True)
        classify = self.classifier is not None and len(values) == N_CLASSES
        chosen = self.classifier if classify else self.regressor
        model = import_extra("sklearn.base", "demo").clone(chosen)
        unseeded = [
            name
            for name, value in model.get_params().items()
            if name.split("__")[-1] == "random_state" and value is None
        ]
        model.set_params(**dict.fromkeys(unseeded, seed))
        options = {} if np.ptp(weights) == 0 else {_weight_name(model): weights / weights.mean()}
        model.fit(x, labels if classify else y, **options)
        if classify:
            return lambda rows: model.predict_proba(rows) @ values
        return lambda rows: np.ravel(model.predict(rows))


def _seed(key: Array) -> Array:
    return jax.random.bits(key, dtype=jnp.uint32)


def _weight_name(model: Any) -> str:
    """A pipeline takes its last step's weights under that step's name."""
    if hasattr(model, "steps"):
        return f"{model.steps[-1][0]}__{_weight_name(model.steps[-1][1])}"
    return "sample_weight"
