"""Figures of results. Each function draws on ``ax``, or on a new figure, and returns the axes."""

from jprob.plot.bridge import *  # noqa: F403
from jprob.plot.change import *  # noqa: F403
from jprob.plot.estimation import *  # noqa: F403
from jprob.plot.frontiers import *  # noqa: F403
from jprob.plot.resampling import *  # noqa: F403
from jprob.plot.simulation import *  # noqa: F403
