import numpy as np
import pytest
from matplotlib.figure import Figure

import jprob

PLAN = np.array([[0.4, 0.1, 0.0], [0.0, 0.2, 0.3]])


@pytest.fixture
def ax():
    return Figure().subplots()


def test_links_join_the_heaviest_pairs_with_their_mass_as_opacity(ax):
    jprob.plot.coupling(PLAN, [[0, 0], [1, 1]], [[5, 5], [6, 6], [7, 7]], max_links=2, ax=ax)
    links = ax.collections[0]
    np.testing.assert_array_equal(links.get_segments(), [[[1, 1], [7, 7]], [[0, 0], [5, 5]]])
    np.testing.assert_allclose(links.get_colors()[:, 3], [0.75, 1])


def test_points_on_a_line_get_two_levels(ax):
    jprob.plot.coupling(PLAN, [0, 1], [5, 6, 7], ax=ax)
    np.testing.assert_array_equal(ax.collections[0].get_segments()[-1], [[0, 1], [5, 0]])


def test_without_points_it_is_a_heat_map(ax):
    np.testing.assert_array_equal(jprob.plot.coupling(PLAN, ax=ax).images[0].get_array(), PLAN)


@pytest.mark.parametrize(
    ("args", "pattern"),
    [
        ((jprob.ExactBridge(value=1, coupling=None, log_permanent=0),), "return_coupling"),
        ((PLAN * np.nan,), "finite"),
        ((PLAN[None],), "one matrix"),
        ((PLAN, [0, 1]), "both x and y"),
        ((PLAN, [0, 1], [0, 1]), "y must have 3 rows"),
    ],
)
def test_bad_input_is_refused(ax, args, pattern):
    with pytest.raises(ValueError, match=pattern):
        jprob.plot.coupling(*args, ax=ax)
