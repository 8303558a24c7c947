import jax
import jax.numpy as jnp
import numpy as np

from jprob.core.control import only_if
from jprob.core.reductions import anywhere


def test_only_the_lanes_that_need_it_are_updated_and_none_pays_when_none_does():
    runs = []

    def double(value):
        jax.debug.callback(lambda: runs.append(1))
        return 2 * value

    call = jax.jit(jax.vmap(jax.vmap(lambda value: only_if(value > 2, double, value))))
    np.testing.assert_array_equal(call(jnp.array([[0.0, 1], [2, 1]])), [[0, 1], [2, 1]])
    jax.effects_barrier()
    assert runs == []
    np.testing.assert_array_equal(call(jnp.array([[0.0, 3], [2, 1]])), [[0, 6], [2, 1]])


def test_work_that_ignores_the_state_stays_inside_the_branch():
    def call(needed, x):
        return only_if(needed, lambda state: state + x @ x.T, jnp.ones((8, 8)))

    program = jax.jit(call).lower(False, np.ones((8, 9))).compile().as_text()
    assert "dot_general" in program
    assert "dot_general" not in program[program.index("ENTRY") :]


def test_anywhere_finds_a_single_entry_of_a_long_mask_in_its_own_lane():
    masks = np.zeros((3, 50, 7), bool)
    masks[1, 49, 6] = masks[2] = True
    both = jax.jit(jax.vmap(lambda mask: anywhere(mask) + anywhere(mask, ~mask)))
    np.testing.assert_array_equal(both(masks), [[0, 1, 1], [0, 1, 1], [1, 1, 0]])
