"""The discrete Schrödinger bridge by Markov chain Monte Carlo."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jprob.bridge.balance import balance
from jprob.bridge.chains import Move, mixed_move, run_until_mixed, single_swap_move
from jprob.bridge.diagnostics import MAX_R_HAT, N_BATCHES, Diagnostics, diagnose
from jprob.bridge.estimates import estimates, least_error, means_along, rounding_of_means
from jprob.bridge.noise import counters, uniform
from jprob.bridge.problem import (
    Eta,
    Matrices,
    Problem,
    as_problem,
    common_size,
    matrices_of,
)
from jprob.core.costs import Cost
from jprob.core.intake import ArrayLike
from jprob.core.kernel import kernel
from jprob.core.memory import require_fit
from jprob.core.options import as_choice, as_count, as_key
from jprob.core.results import Result
from jprob.core.status import Check, Status

# Fewer or shorter chains cannot show that they have mixed.
MIN_CHAINS, MIN_DRAWS = 8, 64
# The work per draw doubles with each run, and must fit an int32.
MAX_RUNS = 16
# Copies of the cost matrix held at once.
N_MATRICES = 12
# Pairs are numbered by an int32.
MAX_SIZE = 46_340


class GibbsBridge(Result):
    """The sampled bridge.

    Attributes:
        value: The estimated mean of ``eta``.
        stderr: Its Monte Carlo standard error. Like the other diagnostics, it has no derivative.
        r_hat: The largest split R-hat among the mean ``eta``, the mean cost and, if the coupling
            or the draws are requested, a random function of the matching.
        ess: The number of independent permutations that would give the same ``stderr``.
        n_runs: How many runs it took to mix; only the last one is used.
        coupling: The ``(n, n)`` matching frequencies over ``n``, if requested.
        permutations: If requested, shape ``(n_chains, n_draws, n)``: ``x[i]`` is matched to
            ``y[permutations[..., i]]``.
    """

    value: Array
    stderr: Array
    r_hat: Array
    ess: Array
    n_runs: Array
    coupling: Array | None = None
    permutations: Array | None = None


@dataclasses.dataclass(frozen=True)
class GibbsOptions:
    """The sampler's compile-time options; see `bridge_gibbs`."""

    method: str = "mixed"
    n_chains: int = 32
    n_draws: int = 256
    max_runs: int = 6
    return_coupling: bool = False
    return_permutations: bool = False


def bridge_gibbs(
    key: Array,
    x: ArrayLike,
    y: ArrayLike,
    *,
    epsilon: ArrayLike,
    cost: Cost | None = None,
    eta: Eta | None = None,
    return_coupling: bool = False,
    return_permutations: bool = False,
    method: str = GibbsOptions.method,
    n_chains: int = GibbsOptions.n_chains,
    n_draws: int = GibbsOptions.n_draws,
    max_runs: int = GibbsOptions.max_runs,
    strict: bool = True,
) -> GibbsBridge:
    r"""Estimate :func:`bridge_exact` at any sample size, by sampling permutations.

    Chains start at independent random permutations. A run that has not mixed becomes the burn-in
    of another with more work per draw; after ``max_runs`` the status is ``NOT_CONVERGED``.
    Derivatives of any order are estimated from the same draws. With H the summed cost,

    .. math:: \partial E[\bar\eta] = E[\partial\bar\eta]
        - \mathrm{Cov}(\bar\eta, \partial(H / \varepsilon))

    Reference: Harchaoui, Liu and Pal, "Asymptotics of discrete Schrödinger bridges via chaos
    decomposition".

    Args:
        key: A random key.
        x: Points, shape ``(n,)`` or ``(n, d)``.
        y: As many points, in the same space.
        epsilon: The temperature, in the units of the cost.
        cost: A function of two points; the default is the squared Euclidean distance.
        eta: What to average: a function of two points or an ``(n, n)`` matrix. The default is
            the cost.
        return_coupling: Whether to estimate the coupling too.
        return_permutations: Whether to return the draws.
        method: ``"mixed"`` combines swaps of neighbours, swaps of random pairs and rotations of
            whole cycles. ``"single_swap"`` is the published rule, which is much slower.
        n_chains: The number of chains, at least 8.
        n_draws: Draws per chain, at least 64; rounded up to a multiple of 4.
        max_runs: The most runs. Each costs two to three times the one before.
        strict: ``False`` returns the last run's estimate even if the chains have not mixed.

    Example:
        >>> x = np.arange(7) / 7
        >>> bridge = jprob.bridge_gibbs(jax.random.key(0), x, x + 1, epsilon=0.1)
        >>> bool(abs(bridge.value - 1.029539) < 3 * bridge.stderr < 0.002)
        True
    """
    problem = as_problem(x, y, epsilon, cost, eta)
    common_size("bridge_gibbs", problem)
    options = dataclasses.replace(
        gibbs_options(n_chains, n_draws, max_runs),
        method=as_choice("method", method, ("mixed", "single_swap")),
        return_coupling=bool(return_coupling),
        return_permutations=bool(return_permutations),
    )
    return _bridge_gibbs.with_options(strict=strict)(as_key(key), problem, options=options)


def gibbs_options(n_chains: int, n_draws: int, max_runs: int) -> GibbsOptions:
    """Intake for the size of the simulation."""
    return GibbsOptions(
        n_chains=as_count("n_chains", n_chains, minimum=MIN_CHAINS),
        n_draws=-(-as_count("n_draws", n_draws, minimum=MIN_DRAWS) // N_BATCHES) * N_BATCHES,
        max_runs=min(as_count("max_runs", max_runs), MAX_RUNS),
    )


@kernel("bridge_gibbs", static=("options",))
def _bridge_gibbs(
    key: Array, problem: Problem, *, options: GibbsOptions
) -> tuple[GibbsBridge, list[Check]]:
    matrices, input_checks = matrices_of(problem)
    bridge, mixing_checks = gibbs_bridge(key, matrices, options)
    return bridge, input_checks + mixing_checks


def gibbs_bridge(
    key: Array, matrices: Matrices, options: GibbsOptions
) -> tuple[GibbsBridge, list[Check]]:
    """Inside a kernel: the sampled bridge of a square cost matrix, and its check on mixing."""
    n = len(matrices.cost)
    shape = (options.n_draws, n, options.n_chains)
    require_fit(
        f"sampling the bridge at n = {n}",
        n * (N_MATRICES * n + 2 * options.n_draws * options.n_chains),
        "Use fewer draws or jprob.sinkhorn",
    )
    if n > MAX_SIZE:
        raise ValueError(f"the sampler is limited to n = {MAX_SIZE}, got {n}. Use jprob.sinkhorn.")
    fixed = jax.lax.stop_gradient(matrices)
    reduced, energy = balance(fixed.cost, fixed.epsilon)

    def make_move(seed: Array) -> Move:
        return mixed_move(seed, energy) if options.method == "mixed" else single_swap_move(energy)

    watched = [reduced] if fixed.eta is None else [fixed.eta, reduced]
    if options.return_coupling or options.return_permutations:
        # An arbitrary matrix tells apart chains that are stuck at different matchings of one cost.
        probe = uniform(jnp.zeros(2, jnp.uint32), 0, counters(n, n))
        watched.append(probe.astype(reduced.dtype))

    def judge(draws: Array) -> Diagnostics:
        def one(matrix: Array) -> Diagnostics:
            return diagnose(means_along(matrix, draws), rounding_of_means(matrix, draws))

        return jax.lax.map(one, jnp.stack(watched))

    valid = (fixed.epsilon > 0) & jnp.all(jnp.isfinite(energy))
    draws, diagnostics, n_runs = run_until_mixed(
        key, make_move, judge, shape, options.max_runs, valid
    )
    value, coupling = estimates(matrices, reduced, draws, options.return_coupling)
    stderr = jnp.hypot(
        diagnostics.stderr[0], least_error(fixed, draws, jax.lax.stop_gradient(value))
    )
    bridge = GibbsBridge(
        value=value,
        stderr=stderr,
        r_hat=jnp.max(diagnostics.r_hat),
        ess=diagnostics.ess[0],
        n_runs=n_runs,
        coupling=coupling,
        permutations=draws.transpose(2, 0, 1) if options.return_permutations else None,
    )
    message = (
        f"the chains have not mixed: R-hat is {{0:.3f}} (at most {MAX_R_HAT} is needed) and the "
        "effective sample size {1:.0f}; or they disagree or drift. Raise max_runs, n_draws or "
        "epsilon."
    )
    details = (bridge.r_hat, jnp.min(diagnostics.ess))
    return bridge, [Check(~diagnostics.mixed, Status.NOT_CONVERGED, message, details)]
