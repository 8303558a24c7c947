import jax
import numpy as np
import pytest

import jprob
from tests.bridge.oracles import enumerated, squared, two_atoms

KEY = jax.random.key(0)


def centred(value, x, y):
    return value(x, y) - value(x, x) / 2 - value(y, y) / 2


def test_small_samples_are_exact(rng):
    x, y = rng.normal(size=(2, 7))
    want = centred(lambda u, v: np.sum(enumerated(squared(u, v), 0.3)[0] * squared(u, v)), x, y)
    assert jprob.bridge_divergence(None, x, y, epsilon=0.3) == pytest.approx(want, rel=1e-5)
    assert jprob.bridge_divergence(None, x * 0, x * 0, epsilon=0.3) == 0
    for origin in (0, 1024, 16384):
        z = np.arange(7) / 8 + origin
        assert jprob.bridge_divergence(None, z, z + 0.5, epsilon=0.1) == pytest.approx(
            0.25, rel=1e-5
        )


@pytest.mark.parametrize(("method", "error"), [("auto", 4e-3), ("corrected", 3e-4)])
def test_large_samples_follow_the_hypergeometric_law(method, error):
    x, y, _ = two_atoms(60, 20, 35, 1.0)
    want = centred(lambda r, c: two_atoms(60, r, c, 1.0)[2], 20, 35)
    assert jprob.bridge_divergence(KEY, x, y, epsilon=1.0, method=method) == pytest.approx(
        want, abs=error
    )
    assert jprob.bridge_divergence(KEY, x, x, epsilon=1.0, method=method) == 0
    if method == "corrected":
        with pytest.raises(jprob.NumericalError, match=r"epsilon=0\.5 is too small"):
            jprob.bridge_divergence(KEY, x, np.arange(60), epsilon=0.5, method=method)


def test_refusals():
    x = np.arange(30)
    with pytest.raises(ValueError, match="sinkhorn_divergence"):
        jprob.bridge_divergence(KEY, x, x[:5], epsilon=1)
    with pytest.raises(ValueError, match="limited to n = 24"):
        jprob.bridge_divergence(KEY, x, x, epsilon=1, method="exact")
    with pytest.raises(ValueError, match="key must be"):
        jprob.bridge_divergence(None, x, x, epsilon=1)
