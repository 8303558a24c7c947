"""Do the two sexes in the diabetes study differ in age, body mass and cholesterol?"""

import jax
from matplotlib.axes import Axes
from sklearn.datasets import load_diabetes

import jprob


def run(ax: Axes) -> None:
    data = load_diabetes(as_frame=True).data
    first, second = (group[["age", "bmi", "s1"]] for _, group in data.groupby("sex"))
    result = jprob.two_sample_test(jax.random.key(0), first, second)
    print(f"Age, body mass and cholesterol by sex ({len(first)} and {len(second)} patients):")
    print(f"  energy distance {jprob.energy_distance(first, second):.2g}")
    print(f"  pooled MMD test, p = {result.pvalue:.3f}")
    jprob.plot.null_distribution(result, ax=ax)
    ax.set(xlabel="pooled MMD, in standard deviations", title="Two groups of diabetes patients")
