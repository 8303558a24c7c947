"""What every public function promises. A function joins by adding a row under `cases/`."""

import importlib
import inspect
import pkgutil
import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jprob
from tests.contract import cases

MODULES = [
    importlib.import_module(f"{cases.__name__}.{module.name}")
    for module in pkgutil.iter_modules(cases.__path__)
]
CASES = [case for module in MODULES for case in module.CASES]
# Host-side drivers and settings, each listed by its topic's module with the reason.
EXEMPT = {name for module in MODULES for name in getattr(module, "EXEMPT", {})}


@pytest.fixture(params=CASES, ids=lambda case: case.name, scope="module")
def case(request):
    yield request.param
    jax.clear_caches()


def draw(case, seed=0):
    return tuple(np.asarray(arg) for arg in case.make_args(np.random.default_rng(seed)))


def assert_close(got, want, tolerance):
    assert np.all(np.isfinite(want))
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.max(np.abs(want)))


def summary(case):
    """A scalar function of the arguments, weighted so that entries with a fixed sum still count."""

    def scalar(args):
        values = jnp.ravel(case.call(*args))
        return jnp.sum(values * jnp.cos(jnp.arange(values.size) ** 2))

    return scalar


def spoiled(array, value):
    array = array.copy()
    array.flat[array.size // 2] = value
    return array


def test_every_public_function_has_a_row():
    public = {name for name, value in vars(jprob).items() if inspect.isfunction(value)}
    assert public - EXEMPT - {case.name.split("/")[0] for case in CASES} == set()


def test_new_values_do_not_retrace(case):
    case.call(*draw(case))
    compilations = []

    def record(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compilations.append(details)

    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        case.call(*draw(case, seed=1))
        assert compilations == []
        jax.jit(lambda value: value + 1)(1.0)
        assert compilations, "the listener must see a compilation when there is one"
    finally:
        jax.monitoring.unregister_event_duration_listener(record)


def test_lists_and_pandas_give_the_same_answer(case):
    args = draw(case)
    as_pandas = {1: pd.Series, 2: pd.DataFrame}
    for convert in (np.ndarray.tolist, lambda a: as_pandas.get(a.ndim, np.asarray)(a), jnp.asarray):
        assert_close(case.call(*map(convert, args)), case.call(*args), case.tolerance)


def test_invariances(case):
    args = draw(case)
    for change in case.invariances.values():
        assert_close(case.call(*change(*args)), case.call(*args), case.tolerance)


def test_bad_input_raises_with_its_cause(case):
    data, *rest = args = draw(case)
    for value in (np.nan, np.inf):
        with pytest.raises(ValueError, match=r"NaN|finite"):
            case.call(spoiled(data, value), *rest)
    with pytest.raises(ValueError, match="empty"):
        case.call(data[:0], *rest)
    for pattern, change in case.bad_inputs.items():
        with pytest.raises(ValueError, match=pattern):
            case.call(*change(*args))


def test_jit_of_vmap_matches_eager_and_isolates_a_bad_lane(case):
    first, last = draw(case), draw(case, seed=1)
    bad = (spoiled(first[0], np.nan), *first[1:])
    batch = tuple(np.stack(lanes) for lanes in zip(first, bad, last, strict=True))

    def lane(args):
        gradient = jax.grad(summary(case))(args) if case.order else ()
        return case.call(*args), gradient

    values, gradients = jax.jit(jax.vmap(lane))(batch)
    assert values.dtype == jnp.float32
    assert_close(values[0], case.call(*first), case.tolerance)
    assert_close(values[2], case.call(*last), case.tolerance)
    assert np.isnan(values[1]).all()
    if case.order:
        assert np.isnan(gradients[0][1]).any()
        assert all(np.isfinite(gradient[::2]).all() for gradient in gradients)


def test_float64_agrees_and_derivatives_match_finite_differences(case):
    args = draw(case)
    single = case.call(*args)
    with jax.enable_x64():
        double = case.call(*args)
        assert double.dtype == jnp.float64
        if not case.random_draws_follow_dtype:
            assert_close(single, double, case.tolerance)
        if case.order == 0:
            return
        rng = np.random.default_rng(2)
        direction = tuple(rng.normal(size=arg.shape) * np.mean(np.abs(arg)) for arg in args)
        ahead, behind = (
            tuple(arg + sign * case.step * d for arg, d in zip(args, direction, strict=True))
            for sign in (1, -1)
        )

        @jax.jit
        def derivatives(point):
            if case.order == 1:
                return jax.jvp(summary(case), (point,), (direction,)), jax.grad(summary(case))(
                    point
                )
            (value, gradient), (slope, curvature) = jax.jvp(
                jax.value_and_grad(summary(case)), (point,), (direction,)
            )
            return (value, slope), gradient, curvature

        def flat(tree):
            return np.concatenate([np.ravel(leaf) for leaf in tree])

        here, after, before = derivatives(args), derivatives(ahead), derivatives(behind)
        slope = (after[0][0] - before[0][0]) / (2 * case.step)
        assert_close(here[0][1], slope, 1e-3)
        assert_close(flat(here[1]) @ flat(direction), slope, 1e-3)
        if case.order == 2:
            assert_close(flat(here[2]), (flat(after[1]) - flat(before[1])) / (2 * case.step), 1e-3)


def test_lowers_for_accelerators_at_full_precision_without_the_host(case):
    traced = jax.jit(case.call).trace(*draw(case))
    for platform in ("cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert not re.search(r"callback|lapack_|stablehlo\.send", program)
        products = re.findall(r"stablehlo\.dot_general.*xf32>", program)
        assert all("HIGHEST" in product for product in products)
