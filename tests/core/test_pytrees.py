import jax
import numpy as np
import pandas as pd
import pytest

from jprob.core import pytrees


def shapes(tree):
    return jax.tree.map(np.shape, tree)


def test_lists_and_frames_are_arrays_and_containers_stay_containers():
    x, y = [[1, 2], [3, 4], [5, 6]], [0, 1, 1]
    for data, expected in [
        ((x, y), ((3, 2), (3,))),
        ([x, y], [(3, 2), (3,)]),
        ((y, y), ((3,), (3,))),
        (tuple(y), (3,)),
        ({"x": pd.DataFrame(x), "y": pd.Series(y)}, {"x": (3, 2), "y": (3,)}),
    ]:
        examples, n = pytrees.as_examples("data", data)
        assert (shapes(examples), n) == (expected, 3)
    assert shapes(pytrees.as_parameters("init", (0, [1, 2]))) == ((), (2,))


def test_unequal_lengths_are_refused():
    with pytest.raises(ValueError, match="one row per example"):
        pytrees.as_examples("data", ([1, 2], [1, 2, 3]))


def test_names_follow_the_flattened_order():
    tree = {"w": np.array([[1.0, 2.0]]), "b": np.array(0.0), "z": ({"k": np.array([3.0])},)}
    assert pytrees.component_names(tree) == ("b", "w[0, 0]", "w[0, 1]", "z[0].k[0]")
    assert pytrees.component_names(np.zeros(2)) == ("params[0]", "params[1]")
    np.testing.assert_array_equal(pytrees.flatten(tree), [0, 1, 2, 3])
    np.testing.assert_array_equal(pytrees.unflatten(pytrees.flatten(tree), tree)["w"], tree["w"])


def test_only_the_integers_that_index_stay_integers():
    def loss(params, example):
        return params[example[0]] * example[1] ** 2

    loss, params, data, _ = pytrees.as_model(loss, [1, 2], ([0, 1], [3, 100_000]))
    np.testing.assert_allclose(jax.vmap(loss, (None, 0))(params, data), [9, 2e10])


def test_a_loss_must_be_a_scalar():
    with pytest.raises(ValueError, match="one number"):
        pytrees.as_model(lambda params, example: params - example, [1, 2], [1.0, 2.0])
