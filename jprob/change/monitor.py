"""Watch a stream for a change in a frozen model, in constant memory."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jprob.change.boundary import MAX_DIMENSION, MIN_LEVEL, boundary
from jprob.change.dependence import Filter, can_adapt, find_dependence
from jprob.change.model import Model
from jprob.change.refitting import Refitter
from jprob.change.scores import finite_scores, not_stranded, reduced
from jprob.change.sketching import Reduction, as_sketch
from jprob.change.stream import (
    ExampleFormat,
    Memory,
    as_stream_model,
    first_memory,
    next_score,
    unrolled,
)
from jprob.change.whitening import unsaturated, whiten
from jprob.core.checks import finite
from jprob.core.columns import column_scales
from jprob.core.kernel import kernel
from jprob.core.options import as_count, as_fraction, as_key
from jprob.core.pytrees import PyTree
from jprob.core.results import Result, static_field
from jprob.core.status import Check, Status


class _Frozen(NamedTuple):
    """What training fixed."""

    model: Model
    reduction: Reduction | None
    mean: Array
    inverse_deviation: Array
    filter: Filter | None
    n_training: Array
    horizon: Array


class _Sums(NamedTuple):
    """``root' root`` is the inverse of I = Σ g g', and ``total`` is root times the sum S."""

    root: Array
    root_rounding: Array
    total: Array
    recent: Array | None
    memory: Memory


class MonitorState(Result):
    """An online detector's state, whose size never grows.

    Attributes:
        alarm: Whether the statistic has crossed the threshold. It stays raised.
        alarm_time: How many monitored examples that took, or -1.
        statistic: Its latest value.
        threshold: The constant that it is compared with.
        n_monitored: The examples seen since training.
    """

    alarm: Array
    alarm_time: Array
    statistic: Array
    threshold: Array
    n_monitored: Array
    sums: _Sums = dataclasses.field(repr=False)
    frozen: _Frozen | None = dataclasses.field(repr=False)
    example_format: ExampleFormat = static_field(repr=False)


class MonitorReading(Result):
    """One step's ``statistic``, ``threshold`` and ``alarm``; ``lax.scan`` stacks them."""

    statistic: Array
    threshold: Array
    alarm: Array


def monitor_init(
    loss: Callable[..., Any],
    params: PyTree,
    data: PyTree,
    *,
    horizon: int | None = None,
    level: float = 0.05,
    watch: Any = None,
    carry: PyTree = None,
    sketch: int | str | None = "auto",
    key: Array | None = None,
    decorrelate: bool = True,
) -> MonitorState:
    r"""Freeze a model fitted on m training examples, to monitor what follows them.

    After t examples in all, with S the sum of the scores since training and
    :math:`I = \sum_{i \le t} g_i g_i^\top`, the alarm rises when

    .. math:: \frac{m}{t} S^\top I^{-1} S > b\, \frac{N - m}{N}

    where b is a quantile of :math:`\sup \|W\|^2` for a Brownian motion W. This monitoring scheme is
    of the kind of Chu, Stinchcombe and White (1996). If the training scores are autocorrelated, g
    is the innovation of an autoregression that is fitted to them.

    Args:
        loss: ``loss(params, example)``, a scalar.
        params: A pytree near the optimum on ``data``. Newton steps finish the fit.
        data: A pytree of m examples without a change.
        horizon: N, the most examples in all, *training included*. A finite horizon lowers the
            threshold; ``None`` monitors for ever.
        level: The chance of a false alarm over the whole horizon.
        watch: The parameters to test, as in :func:`change_test`.
        carry: For a model with memory, its float state before the first training example.
            ``loss(params, carry, example)`` then returns the next carry and the step's loss.
        sketch: As in :func:`change_test`, but at most 128 scores are used as they are.
        key: Draws the sketch; by default a fixed one.
        decorrelate: ``False`` assumes uncorrelated scores.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> past, stream = rng.normal(size=200), rng.normal(size=100) + 1.0
        >>> state = jprob.monitor_init(lambda mean, y: (y - mean) ** 2, past.mean(), past)
        >>> state, readings = jax.lax.scan(jprob.monitor_update, state, stream)
        >>> bool(state.alarm), readings.statistic.shape
        (True, (100,))
    """
    model, data, m, carry = as_stream_model(loss, params, data, watch, carry)
    sketch = as_sketch(sketch, len(model.watched.indices), m, MAX_DIMENSION)
    if (sketch or len(model.watched.indices)) > MAX_DIMENSION:
        raise ValueError(
            f"at most {MAX_DIMENSION} scores can be monitored. Pass watch= or sketch=."
        )
    if horizon is not None and as_count("horizon", horizon) <= m:
        raise ValueError(f"horizon counts the {m} training examples too, so {horizon} leaves none.")
    if as_fraction("level", level) < MIN_LEVEL:
        raise ValueError(f"level must be at least {MIN_LEVEL:g}, got {level:g}.")
    key = None if key is None else as_key(key)
    horizon_or_infinity = float(horizon or "inf")
    adapts = bool(decorrelate) and can_adapt(m)
    return _init(
        key,
        model,
        data,
        carry,
        horizon_or_infinity,
        level=float(level),
        sketch=sketch,
        adapts=adapts,
    )


def monitor_update(state: MonitorState, example: PyTree) -> tuple[MonitorState, MonitorReading]:
    r"""Take one example; return the next state and a reading, as ``jax.lax.scan`` expects.

    .. math:: S \leftarrow S + g, \qquad I \leftarrow I + g g^\top

    Potter's square-root update keeps the inverse of I accurate at any size of outlier. Under a
    trace, a bad example or a step past the horizon voids this state and every later one.

    Args:
        state: From :func:`monitor_init` or an earlier update.
        example: One row, laid out like a row of the training data.

    Example:
        >>> state = jprob.monitor_init(lambda mean, y: (y - mean) ** 2, 0.0, [-1, 1, -1, 1])
        >>> state, reading = jprob.monitor_update(state, 2.0)
        >>> round(float(reading.statistic), 3), bool(reading.alarm)
        (0.4, False)
    """
    if not isinstance(state, MonitorState):
        raise ValueError(f"state must come from monitor_init, got a {type(state).__name__}.")
    new = _update(state, state.example_format.read(example))
    reading = MonitorReading(
        statistic=new.statistic, threshold=new.threshold, alarm=new.alarm, status=new.status
    )
    # The model bypasses the kernel, which would copy it at every step.
    return dataclasses.replace(new, frozen=state.frozen), reading


@kernel("monitor_init", static=("level", "sketch", "adapts"))
def _init(
    key: Array | None,
    model: Model,
    data: PyTree,
    carry: PyTree,
    horizon: float,
    *,
    level: float,
    sketch: int | None,
    adapts: bool,
) -> tuple[MonitorState, list[Check]]:
    checks, memory = finite(data=data, params=model.params, carry=carry), None
    fitted = Refitter(model if carry is None else unrolled(model, carry), data).on_all_rows()
    model = dataclasses.replace(model, params=fitted.params)
    source: tuple[Model | None, PyTree] = model, data
    if carry is not None:
        start = first_memory(model, carry)
        memory, steps = jax.lax.scan(lambda *args: next_score(model, *args), start, data)
        source = None, steps
    scores, reduction = reduced(jax.random.key(0) if key is None else key, *source, sketch)
    m, width = scores.shape
    mean, inverse = column_scales(scores, jnp.full(m, 1 / m))
    checks = [*checks, finite_scores(scores)]
    if reduction is None:
        checks.append(not_stranded(fitted, data, mean, inverse))
    columns = (scores - mean) * inverse
    whitened, filter_, recent = whiten(columns, 1), None, None
    if adapts:
        filter_, residuals = dependence = find_dependence(columns, whitened, max_steps=0)
        whitened = whiten(columns + dependence.corrections(), 1)
        recent = residuals[: -len(filter_.weights) : -1]
    boundaries = jnp.array([boundary(max(rank, 1), level) for rank in range(width + 1)], float)
    state = MonitorState(
        alarm=jnp.array(False),
        alarm_time=jnp.array(-1, int),
        statistic=jnp.zeros(()),
        threshold=boundaries[whitened.rank] * (1 - m / horizon),
        n_monitored=jnp.array(0, int),
        sums=_Sums(
            whitened.transform.T, jnp.zeros((width, width)), jnp.zeros(width), recent, memory
        ),
        frozen=_Frozen(
            model, reduction, mean, inverse, filter_, jnp.array(m, float), jnp.array(horizon, float)
        ),
        example_format=ExampleFormat.of(data),
    )
    message = "no score varies in the training data, so no change could show. Train on more data."
    blind = Check(whitened.rank == 0, Status.NO_SOLUTION, message)
    return state, [*checks, blind, unsaturated(whitened.rank, m)]


@kernel("monitor_update")
def _update(state: MonitorState, example: PyTree) -> tuple[MonitorState, list[Check]]:
    frozen, sums, count = state.frozen, state.sums, state.n_monitored + 1
    assert frozen is not None
    memory, score = next_score(frozen.model, sums.memory, example)
    if frozen.reduction is not None:
        score = frozen.reduction.apply(score, len(frozen.mean))
    recent, score = sums.recent, (score - frozen.mean) * frozen.inverse_deviation
    if frozen.filter is not None and recent is not None:
        recent, score = frozen.filter.step(recent, score)
    v = sums.root @ score
    growth = jnp.sqrt(1 + v @ v)
    pull = v / growth / (growth + 1)
    # Compensated summation: late in a long stream each step is below the root's rounding.
    step = -jnp.outer(pull, v @ sums.root) - sums.root_rounding
    root = sums.root + step
    total = sums.total + (v / growth - pull * (v @ sums.total))
    statistic = frozen.n_training / (frozen.n_training + count) * (total @ total)
    alarm = state.alarm | (statistic > state.threshold)
    updated = dataclasses.replace(
        state,
        alarm=alarm,
        alarm_time=jnp.where(alarm & ~state.alarm, count, state.alarm_time),
        statistic=statistic,
        n_monitored=count,
        sums=_Sums(root, (root - sums.root) - step, total, recent, memory),
        frozen=None,
    )
    ended = Check(
        frozen.n_training + count > frozen.horizon,
        Status.BAD_INPUT,
        "the horizon has passed, and with it the false-alarm guarantee. Start a new monitor.",
    )
    earlier = [
        Check(state.status == code, code, f"the state is void after an earlier {code.name}.")
        for code in (Status.BAD_INPUT, Status.NO_SOLUTION)
    ]
    sound = finite_scores(jnp.where(state.status == Status.OK, statistic, 0))
    return updated, [*earlier, *finite(example=example), sound, ended]
