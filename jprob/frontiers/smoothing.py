"""Estimate probabilities from counts, leaving some mass for what was not seen."""

import jax.numpy as jnp
from jax import Array

from jprob.core import checks
from jprob.core.intake import ArrayLike, as_array, as_scalar
from jprob.core.kernel import kernel
from jprob.core.options import as_choice
from jprob.core.status import Check, Status
from jprob.core.units import probabilities

ADDED_COUNTS = {"empirical": 0.0, "laplace": 1.0, "krichevsky_trofimov": 0.5}
# These look at the exact value of each count, which must then be a whole number.
COUNT_RULES = ("braess_sauer", "good_turing")


def smooth(counts: ArrayLike, method: str | ArrayLike = "krichevsky_trofimov") -> Array:
    r"""Turn counts into probabilities. Each count N is replaced as below, then all are normalised.

    ========================= ==================================================================
    a number b                N + b
    ``"empirical"``           N
    ``"laplace"``             N + 1
    ``"krichevsky_trofimov"`` N + 1/2
    ``"braess_sauer"``        N + 1/2, 1 or 3/4, for N = 0, 1 or more
    ``"good_turing"``         N if N > φ(N + 1), else (φ(N + 1) + 1)(N + 1) / φ(N)
    ========================= ==================================================================

    φ(t) is the number of bins with count t. Liu et al. (NeurIPS 2021) compare these estimators.

    Args:
        counts: Counts, not probabilities, shape ``(k,)``; whole numbers for the last two methods.
        method: A name, or a number b >= 0, which may be traced.

    Example:
        >>> np.asarray(jprob.smooth([5, 0, 0], "laplace")).round(3)
        array([0.75 , 0.125, 0.125], dtype=float32)
    """
    rule, added = as_smoother("method", method)
    return _smooth(as_array("counts", counts, ndim=1), added, rule=rule)


def as_smoother(name: str, method: str | ArrayLike) -> tuple[str, Array]:
    """A static rule, and the traced count that the rule "add" puts in every bin."""
    if not isinstance(method, str):
        return "add", as_scalar(name, method)
    as_choice(name, method, (*ADDED_COUNTS, *COUNT_RULES))
    rule = method if method in COUNT_RULES else "add"
    return rule, as_scalar(name, ADDED_COUNTS.get(method, 0.0))


def as_added_count(name: str, method: str | ArrayLike) -> Array:
    """The constant b of an add-b method; other methods are refused."""
    if isinstance(method, str):
        as_choice(name, method, ADDED_COUNTS)
    return as_smoother(name, method)[1]


def added_count_check(added: Array) -> Check:
    """The constant b is finite and not negative."""
    message = "the count that smoothing adds must be finite and >= 0, got {0:g}."
    return Check(~(jnp.isfinite(added) & (added >= 0)), Status.BAD_INPUT, message, (added,))


def smoothed(counts: Array, rule: str, added: Array, present: Array | bool = True) -> Array:
    """Probabilities over the bins that are ``present``; the others are padding, and get 0."""
    if rule == "braess_sauer":
        masses = counts + jnp.where(counts == 0, 0.5, jnp.where(counts == 1, 1, 0.75))
    elif rule == "good_turing":
        masses = _good_turing(counts, present)
    else:
        masses = counts + added
    return probabilities(jnp.where(present, masses, 0), len(counts))


@kernel("smooth", static=("rule",))
def _smooth(counts: Array, added: Array, *, rule: str) -> tuple[Array, list[Check]]:
    valid = [
        *checks.finite(counts=counts),
        Check(counts < 0, Status.BAD_INPUT, "counts has a negative entry."),
        added_count_check(added),
    ]
    if rule in COUNT_RULES:
        message = f"counts must be whole numbers for {rule!r}. Pass counts, not probabilities."
        valid.append(Check(counts != jnp.round(counts), Status.BAD_INPUT, message))
    else:
        message = "counts has no positive entry, and the method adds none."
        valid.append(Check(jnp.all(counts + added == 0), Status.BAD_INPUT, message))
    return smoothed(counts, rule, added), valid


def _good_turing(counts: Array, present: Array | bool) -> Array:
    # No φ exceeds the number of bins k, so counts above k are kept and no sort is needed.
    ceiling = len(counts) + 2
    level = jnp.minimum(counts, ceiling).astype(jnp.int32)
    tally = jnp.zeros(ceiling + 2, jnp.int32).at[level].add(jnp.asarray(present, jnp.int32))
    same, above = tally[level], tally[level + 1]
    return jnp.where(counts > above, counts, (above + 1) * (counts + 1) / jnp.maximum(same, 1))
