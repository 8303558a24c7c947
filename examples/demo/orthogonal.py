"""Body mass and the progress of diabetes. Data: Efron et al. (2004), from scikit-learn."""

import jax
import numpy as np
from matplotlib.axes import Axes
from sklearn.datasets import load_diabetes

import jprob


def run(ax: Axes) -> None:
    controls, progress = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    mass = controls.pop("bmi")
    result = jprob.partially_linear(jax.random.key(0), progress, mass, controls)
    slope, (low, high) = float(result.estimate), result.confidence_interval()
    unadjusted = np.polyfit(mass, progress, 1)[0]
    print("Progress of diabetes per unit of body mass index:")
    print(f"  {unadjusted:.1f} raw; {slope:.1f} (95%: {low:.1f} to {high:.1f}) given 9 controls.")

    noise, unexplained_mass = np.asarray(result.nuisance_scores).T
    ends = np.array([unexplained_mass.min(), unexplained_mass.max()])
    ax.scatter(unexplained_mass, noise + slope * unexplained_mass, s=6, color="0.6")
    ax.plot(ends, slope * ends, label=f"adjusted slope {slope:.1f}")
    ax.plot(ends, unadjusted * ends, ls="--", label=f"unadjusted slope {unadjusted:.1f}")
    ax.set(
        title="Partially linear model",
        xlabel="body mass index, less its prediction",
        ylabel="progress, less its prediction",
    )
    ax.legend()
