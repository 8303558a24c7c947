"""Probability metrics and the inference built on them, in JAX."""

from jprob import learners as learners
from jprob import losses as losses
from jprob import plot as plot
from jprob.bridge import *  # noqa: F403
from jprob.change import *  # noqa: F403
from jprob.core.memory import get_memory_budget as get_memory_budget
from jprob.core.memory import memory_budget as memory_budget
from jprob.core.memory import set_memory_budget as set_memory_budget
from jprob.core.status import NumericalError as NumericalError
from jprob.core.status import Status as Status
from jprob.dependence import *  # noqa: F403
from jprob.estimation import *  # noqa: F403
from jprob.frontiers import *  # noqa: F403
from jprob.projection import *  # noqa: F403
from jprob.resampling import *  # noqa: F403
from jprob.simulation import *  # noqa: F403
from jprob.transport import *  # noqa: F403

__version__ = "0.1.0"
