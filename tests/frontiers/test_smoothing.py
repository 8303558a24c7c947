from collections import Counter

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jprob


def good_turing(count, counts):
    tally = Counter(counts)
    if count > tally[count + 1]:
        return count
    return (tally[count + 1] + 1) * (count + 1) / tally[count]


RULES = {
    "empirical": lambda count, _: count,
    "laplace": lambda count, _: count + 1,
    "krichevsky_trofimov": lambda count, _: count + 0.5,
    0.1: lambda count, _: count + 0.1,
    "braess_sauer": lambda count, _: count + {0: 0.5, 1: 1}.get(count, 0.75),
    "good_turing": good_turing,
}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(0, 4) | st.integers(10, 16), min_size=12, max_size=12).filter(any))
def test_each_method_follows_its_definition(counts):
    for method, rule in RULES.items():
        masses = np.array([rule(count, counts) for count in counts])
        np.testing.assert_allclose(jprob.smooth(counts, method), masses / masses.sum(), rtol=1e-6)


def test_no_counts_give_the_uniform_law_unless_nothing_is_added():
    for method in ("laplace", "braess_sauer", "good_turing"):
        np.testing.assert_allclose(jprob.smooth(np.zeros(12), method), 1 / 12, rtol=1e-6)
    with pytest.raises(ValueError, match="no positive entry"):
        jprob.smooth(np.zeros(12), "empirical")


def test_bad_methods_are_refused():
    with pytest.raises(ValueError, match="must be one of"):
        jprob.smooth(np.ones(12), "kneser_ney")
    with pytest.raises(ValueError, match=">= 0, got -1"):
        jprob.smooth(np.ones(12), -1)
    with pytest.raises(ValueError, match="must be one of"):
        jprob.frontier_error_bound(100, 10, smoothing="good_turing")


def test_error_bound_is_the_published_formula():
    published = (2 * np.log(1e4) + 1) * (np.sqrt(0.01) + 0.01)
    assert jprob.frontier_error_bound(1e4, 100) == pytest.approx(published)
    assert jprob.frontier_error_bound(1e4, 100, min_lambda=0.1) == pytest.approx(10 * published)


@pytest.mark.parametrize("method", ["empirical", "krichevsky_trofimov"])
def test_error_bound_holds_and_has_the_rate_of_the_error(method, rng):
    p, q = rng.dirichlet(np.ones(12), 2)
    estimate = jax.jit(
        jax.vmap(
            lambda *counts: jprob.frontier_integral(*(jprob.smooth(c, method) for c in counts))
        )
    )
    sizes = np.array([10**3, 10**6])
    draws = [estimate(rng.multinomial(n, p, 200), rng.multinomial(n, q, 200)) for n in sizes]
    errors = np.abs(np.array(draws) - float(jprob.frontier_integral(p, q))).mean(axis=1)
    slack = jprob.frontier_error_bound(sizes, 12, smoothing=method) / errors
    assert 1 < slack[0] < slack[1] < 3 * slack[0]
