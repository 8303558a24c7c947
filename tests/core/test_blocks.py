import jax
import jax.numpy as jnp
import numpy as np

from jprob.core.blocks import map_blocks, sum_blocks


def test_blocks_that_do_not_divide_the_rows_give_the_plain_answer(rng):
    x = rng.normal(size=(11, 2)).astype("f4")
    np.testing.assert_allclose(map_blocks(lambda b: b.sum(1), x, 4), x.sum(1), rtol=1e-6)
    total = sum_blocks(lambda block, present: present @ block, x, 4)
    np.testing.assert_allclose(total, x.sum(0), rtol=1e-5)


def test_memory_under_grad_is_linear_in_the_rows():
    def kernel_sum(x):
        return map_blocks(lambda b: jnp.exp(-((b[:, None] - x) ** 2)).sum(1), x, 64).sum()

    compiled = jax.jit(jax.grad(kernel_sum)).lower(jnp.zeros(4096)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 8 * 64 * 4096 * 4
