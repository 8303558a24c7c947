"""Match flowers of two iris species by their sepals, with the uncertainty of each match."""

from matplotlib.axes import Axes
from sklearn.datasets import load_iris

import jprob

EPSILON = 0.15
N_SHOWN = 14


def run(ax: Axes) -> None:
    iris = load_iris()
    versicolor, virginica = (iris.data[iris.target == species, :2] for species in (1, 2))
    x, y = versicolor[:N_SHOWN], virginica[:N_SHOWN]
    bridge = jprob.bridge_exact(x, y, epsilon=EPSILON)
    print(f"Sepals of {N_SHOWN} versicolor and {N_SHOWN} virginica irises (Fisher, 1936):")
    print(f"  mean squared distance over all matchings, by weight: {bridge.value:.3f} cm²")
    print(f"  the surest match has probability {N_SHOWN * bridge.coupling.max():.2f}")
    low, high = jprob.bridge_limit(versicolor, virginica, epsilon=EPSILON).confidence_interval()
    print(f"  95% interval for the two species, from 50 flowers each: {low:.2f} to {high:.2f} cm²")
    jprob.plot.coupling(bridge, x, y, ax=ax)
    ax.legend(ax.collections[1:], ["versicolor", "virginica"], fontsize="small")
    ax.set(xlabel="sepal length (cm)", ylabel="sepal width (cm)", title="Schrödinger bridge")
