"""The critical sample size of a logistic fit, against its dimension.

Past that size the estimate exists and n‖θ̂ − θ‖² ≲ d_n log(e/δ) in the Hessian's norm, with
probability 1 − δ. The theory leaves the constant open; here it is 1.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from numpy.typing import NDArray

import jprob
from experiments.figures import mean_band, panels
from experiments.run import Report, Run
from experiments.wrong_models import fit_wrong_model

ROWS_PER_PARAMETER = [1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 5.0, 6.0]
DELTA = 0.05


def trial(key: Array, d: int, ratio: Array) -> dict[str, Array]:
    most_rows = round(max(ROWS_PER_PARAMETER) * d)
    fit, truth = fit_wrong_model(key, "logistic", d, ratio * d, most_rows)
    whitened = jax.scipy.linalg.solve_triangular(fit.root, fit.params - truth)
    # A sample that separates has no estimate. That is an outcome here, not a failure.
    return {
        "separated": fit.status == jprob.Status.NO_SOLUTION,
        "bound": jnp.sum(whitened**2) <= fit.effective_dimension * (1 - np.log(DELTA)),
    }


def critical_ratios(holds: NDArray) -> NDArray:
    """For each d, the n/d past which the bound holds in a share 1 − δ of the replicates."""
    floors = np.minimum.accumulate(holds.mean(-1)[:, ::-1], axis=1)[:, ::-1]
    return np.array([np.interp(1 - DELTA, f, ROWS_PER_PARAMETER, right=np.nan) for f in floors])


def study(run: Run) -> Report:
    dimensions = np.array(run.size([6, 16, 40], [6, 10, 16, 24, 40, 64, 100]))
    result = jprob.sweep(
        jax.random.key(0),
        trial,
        {"d": dimensions, "ratio": ROWS_PER_PARAMETER},
        n_replicates=run.size(200, 5000),
        static=["d"],
        store=run.store("fits"),
    )
    table, holds, rng = result.summary(), result.values["bound"], np.random.default_rng(0)
    resampled = [critical_ratios(rng.choice(holds, holds.shape[-1], axis=-1)) for _ in range(200)]
    critical, stderr = dimensions * critical_ratios(holds), dimensions * np.std(resampled, axis=0)

    figure, (shares, sizes) = panels(2)
    for i, (d, rows) in enumerate(table.groupby("d")):
        bound, separated = (rows[rows.output == name] for name in ("bound", "separated"))
        mean_band(shares, bound.ratio, bound["mean"], bound.stderr, label=f"d = {d}", color=f"C{i}")
        (exists,) = shares.plot(separated.ratio, 1 - separated["mean"], "k+")
    exists.set_label("the estimate exists")
    shares.axhline(1 - DELTA, color="grey", linestyle="--", linewidth=0.8)
    shares.set(xlabel="n / d", ylabel="share of samples within the bound")
    mean_band(sizes, dimensions, critical, stderr, label="critical n", color="k")
    sizes.plot(dimensions, dimensions * np.log(dimensions), "k:", label="d log d")
    sizes.set(xlabel="d", ylabel="sample size", xlim=(0, None), ylim=(0, None))
    shares.legend()
    sizes.legend()
    found = {"d": dimensions, "output": "critical_n", "mean": critical, "stderr": stderr}
    return figure, pd.concat([table, pd.DataFrame(found)])
