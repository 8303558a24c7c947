import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jprob
from jprob.core import checks
from jprob.core.kernel import kernel
from jprob.core.results import Result
from jprob.core.status import Check, Status


class Total(Result):
    value: jax.Array
    count: jax.Array


@kernel("total")
def total(x):
    large = Check(
        x.max() > 5, Status.NOT_CONVERGED, "{0} is {1:.1f}", (x.argmax(), x.max()), ("a", "b")
    )
    return Total(value=x.sum(), count=jnp.array(x.size)), [large, *checks.finite(x=x)]


def test_a_concrete_failure_raises_with_its_details_even_under_grad():
    for call in (total, jax.grad(lambda x: total(x).value)):
        with pytest.raises(jprob.NumericalError, match=r"total: b is 7\.0") as caught:
            call(jnp.array([1.0, 7.0]))
        assert caught.value.status == Status.NOT_CONVERGED


def test_bad_input_is_reported_first_and_even_when_not_strict():
    with pytest.raises(ValueError, match="x contains NaN"):
        total.with_options(strict=False)(jnp.array([np.inf, 7.0]))


def test_not_strict_returns_the_last_iterate_with_its_status():
    result = total.with_options(strict=False)(jnp.array([1.0, 7.0]))
    assert (result.value, result.status) == (8, Status.NOT_CONVERGED)


def test_a_traced_failure_voids_value_and_gradient_in_its_lane_only():
    batch = jnp.array([[1.0, 2.0], [1.0, 7.0]])
    result = jax.vmap(total)(batch)
    np.testing.assert_array_equal(result.value, [3, np.nan])
    np.testing.assert_array_equal(result.count, [2, -1])
    gradient = jax.vmap(jax.grad(lambda x: total(x).value))(batch)
    np.testing.assert_array_equal(gradient, [[1, 1], [np.nan, np.nan]])
    assert "status=<1 OK, 1 NOT_CONVERGED>" in repr(result)


def test_a_result_prints_readably():
    assert repr(total(jnp.array([1.0, 2.5]))) == "Total(\n  value=3.5,\n  count=2,\n  status=OK,\n)"


def test_integer_leaves_count_as_finite_and_do_not_hide_a_nan_beside_them():
    def failed(*leaves):
        return bool(jnp.any(checks.finite(data=leaves)[0].failed))

    codes, flags = np.arange(3), np.ones(3, bool)
    assert not failed(codes, flags)
    assert not failed(codes, np.ones(3), flags)
    assert failed(codes, np.array([0, np.nan, 1]), flags)
