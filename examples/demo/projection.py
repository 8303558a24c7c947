"""Repair a sample of voters that over-represents graduates and the old, by raking its weights."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from statsmodels.datasets import anes96

import jprob


def run(ax: Axes) -> None:
    voters = anes96.load_pandas().data
    voters["older"], voters["education"] = voters["age"] >= 45, voters["educ"].clip(3, 6)
    chance = (0.15 + 0.2 * (voters["education"] - 3)) * np.where(voters["older"], 1.3, 0.8)
    sample = voters[np.random.default_rng(0).random(len(voters)) < chance]
    targets = {name: voters[name].value_counts() for name in ("older", "education")}
    raked = jprob.rake_weights(sample, targets)
    print(f"{len(sample)} of {len(voters)} voters (ANES 1996), raked by age and education;")
    print(f"effective size {raked.ess:.0f}. Mean income bracket, which the raking did not use:")
    views = {
        "all voters": (voters, None),
        "sample": (sample, None),
        "raked sample": (sample, np.asarray(raked.weights)),
    }
    shares = {}
    for label, (rows, weights) in views.items():
        print(f"  {label:12} {np.average(rows['income'], weights=weights):.1f}")
        counts = np.histogram(rows["income"], [1, 13, 17, 21, 25], weights=weights)[0]
        shares[label] = counts / counts.sum()
    pd.DataFrame(shares, ["1-12", "13-16", "17-20", "21-24"]).plot.bar(ax=ax, rot=0)
    ax.set(xlabel="income bracket", ylabel="share", title="Raking by age and education")
