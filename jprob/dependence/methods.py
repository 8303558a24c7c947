"""The ways to compute ETIC, and the choice of one and of its rank."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
from jax import Array

from jprob.core.memory import fits, how_many_fit, require_fit
from jprob.core.options import as_choice, as_count
from jprob.core.stopping import Stopping
from jprob.dependence import dense, features, quadrature
from jprob.dependence.estimate import Estimate
from jprob.dependence.nodes import choose_pivots
from jprob.dependence.variable import Variable

# The nodes needed grow exponentially with the number of columns.
MAX_QUADRATURE_COLUMNS = 3
# Nodes per variable under tracing, by its columns: enough for normal data at the default scale.
TRACED_RANKS = {1: 32, 2: 128, 3: 384}
# An eager call doubles the nodes, up to this many, until the kernel's residual is this small.
MOST_NODES = 4096
WANTED_RESIDUAL = 1e-3
DEFAULT_FEATURES = 512


class Method(NamedTuple):
    """A method's name, and the nodes or features of each variable."""

    name: str
    ranks: tuple[int, ...] = ()

    def basis(self, position: int, points: Array, key: Array) -> Any:
        """The pivots or the features' noise of variable 0 or 1, from its scaled points."""
        rank = self.ranks[position]
        if self.name == "quadrature":
            return choose_pivots(points, rank)
        return features.draw_noise(jax.random.fold_in(key, position), rank, points.shape[1])

    @property
    def approximation(self) -> ModuleType:
        """The module of a method other than "dense"."""
        return quadrature if self.name == "quadrature" else features

    def prepare_side(
        self, position: int, variable: Variable, key: Array, stopping: Stopping
    ) -> Any:
        """All that no permutation changes. It does not depend on the order of the rows."""
        if self.name == "dense":
            return dense.prepare_side(variable, stopping)
        points = variable.scaled_points()
        return self.approximation.prepare_side(points, self.basis(position, points, key), stopping)

    def permuted(self, x_side: Any, y_side: Any, stopping: Stopping, order: Array) -> Estimate:
        """ETIC for the default costs with y in another order. It carries no derivative."""
        if self.name == "dense":
            return dense.estimate(x_side, y_side, stopping, symmetric=True, order=order)
        return self.approximation.solve(x_side, y_side, stopping, order).estimate


def choose_method(
    function: str,
    method: str,
    max_rank: int | None,
    *,
    n: int,
    columns: tuple[int, int],
    default_costs: bool,
    scaled_points: Callable[[], tuple[Array, ...]],
    most_dense_pairs: float = float("inf"),
    copies: int = 1,
) -> Method:
    """Resolve "auto" from the shapes, choose the ranks, and refuse what cannot fit.

    Args:
        function: The public function, for errors.
        method: The user's choice.
        max_rank: The user's rank, if any.
        n: The number of pairs.
        columns: The two variables' numbers of columns.
        default_costs: Whether both costs are squared distances.
        scaled_points: Gives the variables in units of their kernels, to read a rank from.
        most_dense_pairs: Above this "auto" prefers quadrature, where that applies.
        copies: How many scales are held at once.
    """
    name = as_choice("method", method, ("auto", "dense", "quadrature", "features"))
    rank = None if max_rank is None else as_count("max_rank", max_rank, minimum=4)
    dense_floats = (dense.DENSE_MATRICES + 2 * dense.SIDE_MATRICES * (copies - 1)) * n**2
    if name == "auto":
        if default_costs and max(columns) <= MAX_QUADRATURE_COLUMNS:
            name = "dense" if fits(dense_floats) and n <= most_dense_pairs else "quadrature"
        else:
            name = "dense" if fits(dense_floats) or not default_costs else "features"
    if name == "dense":
        advice = 'Use method="quadrature" or "features", with the default costs'
        require_fit(f"{function}: the dense method", dense_floats, advice)
        return Method(name)
    if not default_costs:
        raise ValueError(f"{function}: method={name!r} needs the default costs.")
    floats_each = copies * n * (features.MATRICES if name == "features" else quadrature.MATRICES)
    if name == "features":
        ranks = (rank or DEFAULT_FEATURES,) * 2
    elif rank is not None:
        ranks = (min(rank, n),) * 2
    else:
        most = max(how_many_fit(2 * floats_each, min(n, MOST_NODES)), min(n, TRACED_RANKS[1]))
        require_fit(
            f"{function}: quadrature",
            2 * floats_each * min(most, TRACED_RANKS[1]),
            "Use fewer pairs",
        )
        ranks = tuple(_nodes_needed(points, most) for points in scaled_points())  # type: ignore[assignment]
    require_fit(f"{function}: the {name} method", floats_each * sum(ranks), "Lower max_rank")
    return Method(name, ranks)


def _nodes_needed(points: Array, most: int) -> int:
    rank = min(TRACED_RANKS[min(points.shape[1], MAX_QUADRATURE_COLUMNS)], most)
    while rank < most:
        too_few = _too_few(points, rank)
        if isinstance(too_few, jax.core.Tracer) or not too_few:
            break
        rank = min(2 * rank, most)
    return rank


@functools.partial(jax.jit, static_argnums=1)
def _too_few(points: Array, rank: int) -> Array:
    with jax.default_matmul_precision("highest"):
        return choose_pivots(jax.lax.stop_gradient(points), rank).residual > WANTED_RESIDUAL
