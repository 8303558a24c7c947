import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import jprob

KEY = jax.random.key(0)


def band(ax, curve, x):
    corners = ax.collections[curve].get_paths()[0].vertices
    return np.unique(corners[corners[:, 0] == x, 1])


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def result():
    def fn(key, kind, t):
        return {"y": t * len(kind) + jax.random.normal(key), "log": jnp.log(t)}

    with pytest.warns(jprob.FailedReplicatesWarning):
        return jprob.sweep(KEY, fn, {"kind": ["$a^$", "_b"], "t": [3, -1, 1]}, n_replicates=8)


def test_curves_are_means_in_order_with_t_bands_and_failures_marked(result, ax):
    jprob.plot.sweep(result, y="y", ax=ax).figure.draw_without_rendering()
    y = result.values["y"][0]
    np.testing.assert_allclose(
        ax.lines[0].get_xydata(), [[-1, np.nan], [1, y[2].mean()], [3, y[0].mean()]], rtol=1e-6
    )
    np.testing.assert_allclose(
        band(ax, 0, 3), stats.ttest_1samp(y[0], 0).confidence_interval(), 1e-6
    )
    assert ax.lines[1].get_xdata().tolist() == [-1]
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == [r"kind = \$a^\$", "kind = _b", "failed replicates (16 in all)"]


def test_a_text_axis_gets_ticks_and_error_bars(result, ax):
    jprob.plot.sweep(result, x="kind", ax=ax).figure.draw_without_rendering()
    assert [tick.get_text() for tick in ax.get_xticklabels()] == [r"\$a^\$", "_b"]
    assert len(ax.collections) == 6


def test_rates_are_drawn_with_their_limits_and_their_level(ax):
    study = jprob.power(
        KEY, lambda key, t: t * jax.random.uniform(key), {"t": [0.1, 1]}, n_replicates=50
    )
    jprob.plot.sweep(study, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), study.rate)
    np.testing.assert_allclose(band(ax, 0, 0.1), [study.low[0], study.high[0]])
    assert ax.lines[1].get_ydata()[0] == 0.05


@pytest.mark.parametrize("options", [{"x": "n"}, {"y": "z"}, {"confidence_level": 2}])
def test_unknown_names_are_refused(result, ax, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        jprob.plot.sweep(result, ax=ax, **options)
