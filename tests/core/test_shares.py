import jax
import numpy as np
import pytest

from jprob.core.shares import exact_share


@pytest.mark.parametrize("total", [20, 1000, 1001])
def test_shares_are_correctly_rounded_alone_and_under_vmap(total):
    counts, share = np.arange(1, total + 1), jax.jit(lambda count: exact_share(count, total))
    for found in (jax.jit(jax.vmap(share))(counts), [share(count) for count in counts]):
        np.testing.assert_array_equal(found, np.float32(counts / total))
