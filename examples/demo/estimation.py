"""Doctor visits in the RAND Health Insurance Experiment, under a Poisson model that is wrong."""

import numpy as np
import statsmodels.api as sm
from matplotlib.axes import Axes

import jprob


def run(ax: Axes) -> None:
    survey = sm.datasets.randhie.load_pandas().data[::4]
    x = sm.add_constant(survey[["lncoins", "idp", "physlm", "disea"]])
    x.columns = ["intercept", "log coinsurance", "deductible", "limitation", "diseases"]
    result = jprob.fit(jprob.losses.poisson, np.zeros(5), (x, survey["mdvis"]))
    print(result.summary())
    print("A correct Poisson model would have an effective dimension near 5.")
    jprob.plot.confidence_ellipse(result, ["log coinsurance", "deductible"], ax=ax)
    ax.set_title("Doctor visits: a robust 95% set")
