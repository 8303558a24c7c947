import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.optimize import linear_sum_assignment

import jprob
from jprob.bridge.diagnostics import diagnose
from jprob.bridge.noise import counters, uniform
from tests.bridge.oracles import enumerated, squared, two_atoms

KEY = jax.random.key(0)
X, Y = np.random.default_rng(0).normal(size=(2, 7, 2))


def sample(x, y, epsilon, key=KEY):
    return jprob.bridge_gibbs(
        key, x, y, epsilon=epsilon, return_coupling=True, return_permutations=True
    )


def published(x, y, epsilon):
    return jprob.bridge_gibbs(
        KEY, x, y, epsilon=epsilon, method="single_swap", max_runs=2, return_coupling=True
    )


def exact_value(x, y, epsilon):
    cost = squared(x, y)
    return np.sum(enumerated(cost, epsilon)[0] * cost)


def in_plane(values):
    return np.column_stack([values, np.zeros(len(values))])


@pytest.mark.parametrize("epsilon", [1e30, 3.0, 0.3, 0.03, 1e-4, 1e-30])
def test_value_and_coupling_match_enumeration_at_any_epsilon(epsilon):
    bridge = sample(X, Y, epsilon)
    assert abs(bridge.value - exact_value(X, Y, epsilon)) <= 4 * bridge.stderr
    np.testing.assert_allclose(
        7 * bridge.coupling, 7 * enumerated(squared(X, Y), epsilon)[0], atol=0.04
    )
    assert bridge.r_hat <= 1.02


def test_permutations_are_the_draws_behind_the_estimates():
    bridge = sample(X, Y, 1.0)
    draws = np.asarray(bridge.permutations)
    assert draws.shape == (32, 256, 7)
    assert (np.sort(draws, axis=2) == np.arange(7)).all()
    assert bridge.value == pytest.approx(squared(X, Y)[np.arange(7), draws].mean(), rel=1e-5)
    assert bridge.coupling[2, 3] == pytest.approx(np.mean(draws[..., 2] == 3) / 7, rel=1e-5)


def test_stderr_is_the_spread_over_keys():
    runs = [sample(X, Y, 0.5, key) for key in jax.random.split(KEY, 40)]
    z = np.array([(run.value - exact_value(X, Y, 0.5)) / run.stderr for run in runs])
    assert 1 / 1.5 < np.sqrt(np.mean(z**2)) < 1.5
    assert abs(z.mean()) < 4 / np.sqrt(len(z))


def test_mixes_between_matchings_that_differ_by_one_long_cycle():
    # Each x lies between two y on a ring: turning either way is cheap, and every swap is dear.
    angles = 2 * np.pi * np.arange(7) / 7
    x, y = (np.column_stack([np.cos(a), np.sin(a)]) for a in (angles, angles + np.pi / 7 - 1e-3))
    coupling, _ = enumerated(squared(x, y), 0.01)
    assert 0.7 < 7 * coupling[0, 0] < 0.8
    bridge = sample(x, y, 0.01)
    np.testing.assert_allclose(7 * bridge.coupling, 7 * coupling, atol=0.04)

    with pytest.raises(jprob.NumericalError, match="not mixed") as error:
        published(x, y, 0.01)
    assert error.value.status == jprob.Status.NOT_CONVERGED


def test_a_coupling_is_refused_when_chains_are_stuck_at_matchings_of_equal_cost():
    # Six points on a ring, with costs that tie exactly, and the others far away.
    x = [[2, 0], [-1, 2], [-1, -2], [20, 20], [20, 40], [40, 20], [40, 40]]
    y = [[1, 2], [-2, 0], [1, -2], *x[3:]]
    assert np.sum(np.isclose(7 * enumerated(squared(x, y), 0.01)[0], 0.5)) == 6
    with pytest.raises(jprob.NumericalError, match="not mixed"):
        published(x, y, 0.01)


def test_the_published_rule_has_the_same_law():
    bridge = published(X, Y, 3.0)
    assert abs(bridge.value - exact_value(X, Y, 3.0)) <= 4 * bridge.stderr < 0.05


@pytest.mark.parametrize(
    ("x", "y", "epsilon"),
    [
        (X, Y + 4096, 0.5),
        (X + 1000 * (np.arange(7) == 0)[:, None], Y, 0.5),
        (X * 1e-12, Y * 1e-12, 0.5e-24),
        (X * 1e12, Y * 1e12, 0.5e24),
        (np.round(X), np.round(Y) * 0.75, 1e-9),
        (np.ones((7, 2)), np.ones((7, 2)), 1.0),
    ],
    ids=["far apart", "outlier", "small units", "large units", "ties", "one point"],
)
def test_awkward_data(x, y, epsilon):
    bridge, want = sample(x, y, epsilon), exact_value(x, y, epsilon)
    assert abs(bridge.value - want) <= 4 * bridge.stderr + 1e-6 * want
    np.testing.assert_allclose(
        7 * bridge.coupling, 7 * enumerated(squared(x, y), epsilon)[0], atol=0.04
    )


def test_large_samples_follow_the_hypergeometric_law_and_freeze_on_the_best_matching(rng):
    x, y, want = two_atoms(120, 45, 70, 0.6)
    bridge = sample(in_plane(x), in_plane(y), 0.6)
    assert abs(bridge.value - want) <= 4 * bridge.stderr < 0.003
    both_zero = np.sum(bridge.permutations[:, ::8, :45] < 70, axis=2).ravel()
    law = stats.nchypergeom_fisher(120, 45, 70, np.exp(2 / 0.6))
    assert np.var(both_zero) == pytest.approx(law.var(), rel=0.2)

    x, y = rng.normal(size=(2, 120, 2))
    cost = squared(x, y)
    assert sample(x, y, 1e-7).value == pytest.approx(
        cost[linear_sum_assignment(cost)].mean(), rel=1e-5
    )


def test_derivatives_include_the_covariance_term():
    eta = np.random.default_rng(1).normal(size=(7, 7)) + squared(X, Y)

    def exact(t):
        return np.sum(enumerated(squared(X * (1 + t[0]), Y), 2 + t[1])[0] * eta) * (1 + t[1])

    def sampled(t):
        return jprob.bridge_gibbs(
            KEY, X * (1 + t[0]), Y, epsilon=2 + t[1], eta=eta * (1 + t[1]), n_draws=4096
        ).value

    def both(t):
        return jax.jvp(jax.grad(sampled), (t,), (jnp.array([1.0, 0.0]),))

    slope, curvature = jax.jit(both)(jnp.zeros(2))
    steps = 1e-3 * np.eye(2)
    want = [(exact(step) - exact(-step)) / 2e-3 for step in steps]
    np.testing.assert_allclose(slope, want, rtol=0.03)
    bend = (exact(steps[0]) - 2 * exact(np.zeros(2)) + exact(-steps[0])) / 1e-6
    assert curvature[0] == pytest.approx(bend, rel=0.15)


def test_diagnostics_match_an_autoregression_and_see_small_frozen_or_drifting_parts(rng):
    draws = rng.normal(size=(1024, 32))
    for t in range(1, len(draws)):
        draws[t] = 0.6 * draws[t - 1] + 0.8 * draws[t]
    judge = jax.jit(lambda draws: diagnose(draws, 0.0))
    assert judge(draws).mixed
    assert judge(draws).stderr == pytest.approx(np.sqrt(4 / draws.size), rel=0.25)
    for flaw in (0.15 * (-1) ** np.arange(32), 0.3 * np.linspace(0, 1, 1024)[:, None]):
        verdict = judge(draws + flaw)
        assert verdict.r_hat < 1.02
        assert not verdict.mixed


def test_bad_options_are_refused():
    for options, pattern in [({"method": "fast"}, "method"), ({"n_chains": 1}, "n_chains")]:
        with pytest.raises(ValueError, match=pattern):
            jprob.bridge_gibbs(KEY, X, Y, epsilon=1, **options)
    with pytest.raises(ValueError, match="GiB"):
        jprob.bridge_gibbs(KEY, np.arange(10**5), np.arange(10**5), epsilon=1)


def test_hashed_noise_is_uniform_and_uncorrelated():
    seed = jax.random.bits(KEY, (2,), jnp.uint32)
    first, second = np.asarray(jax.jit(uniform)(seed, counters(2, 1), counters(1, 100_000)))
    for left, right in [(first[:-1], first[1:]), (first[:-32], first[32:]), (first, second)]:
        cells = np.histogram2d(left, right, bins=20, range=[(0, 1)] * 2)[0]
        assert stats.chisquare(cells.ravel()).pvalue > 1e-4
