import jax
import numpy as np
import pytest

import jprob
from tests.dependence.oracle import explicit_etic, scaled_squares

N = 150


def sample(rng, tails="normal", slope=0.6):
    x, noise = rng.normal(size=(2, N, 2)) if tails == "normal" else rng.standard_t(3, (2, N, 2))
    return x, (slope * x + noise)[:, 0]


def by_quadrature(x, y, **options):
    return jprob.etic(x, y, method="quadrature", max_rank=64, **options)


def by_nystrom(x, y, **options):
    return jprob.etic(x, y, method="nystrom", max_rank=48, **options)


def by_features(x, y, **options):
    return jprob.etic(x, y, method="features", max_rank=1024, **options)


@pytest.mark.parametrize(
    ("tails", "slope"), [("normal", 0), ("normal", 0.6), ("t3", 0), ("t3", 0.6)]
)
def test_quadrature_with_far_fewer_nodes_than_points_agrees_with_dense(rng, tails, slope):
    x, y = sample(rng, tails, slope)
    np.testing.assert_allclose(by_quadrature(x, y), jprob.etic(x, y), rtol=1e-2)


def test_quadrature_is_exact_for_a_few_distinct_values_and_follows_outliers(rng):
    x, y = (np.round(z) for z in sample(rng))
    x[0], y[1] = 300, -300
    np.testing.assert_allclose(by_quadrature(x, y), jprob.etic(x, y), rtol=1e-3)


def test_too_few_nodes_or_features_are_refused_and_not_returned(rng):
    x, y = sample(rng)
    for approximate in (by_quadrature, by_nystrom, by_features):
        with pytest.raises(jprob.NumericalError, match="rank must grow"):
            approximate(x, y, epsilon=0.03, rtol=0.01)


@pytest.mark.parametrize("slope", [0, 0.6])
def test_nystrom_with_a_third_of_the_points_agrees_with_dense(rng, slope):
    x, y = sample(rng, slope=slope)
    np.testing.assert_allclose(by_nystrom(x, y), jprob.etic(x, y), rtol=1e-2)


def test_nystrom_refuses_the_atom_between_two_outliers_whose_sum_underflows(rng):
    x, y = sample(rng)
    x[0], y[1] = 300, -300
    with pytest.raises(jprob.NumericalError, match="rank must grow"):
        by_nystrom(x, y)


@pytest.mark.parametrize(
    ("compute", "distance", "tolerance"),
    [(jprob.etic, 15, 1e-3), (by_quadrature, 15, 1e-2), (by_nystrom, 6, 1e-2)],
    ids=["dense", "nodes", "nystrom"],
)
def test_rare_values_a_few_widths_out_are_not_too_light_to_notice(compute, distance, tolerance):
    """The atom that joins them has less mass than `tol`, and much of the value."""
    x, y = np.zeros((N, 2)), np.zeros(N)
    x[:3, 0] = y[3:6] = 1
    # Every third row has the same law.
    want = explicit_etic(*(scaled_squares(z[::3]) for z in (x, y)), 1 / distance)
    np.testing.assert_allclose(compute(x, y, epsilon=1 / distance), want, rtol=tolerance)


def test_nystrom_gives_up_soon_where_its_factors_cannot_reach_some_atoms(rng):
    with pytest.raises(jprob.NumericalError, match="after 200 iterations"):
        by_nystrom(*sample(rng), epsilon=0.15, rtol=100)


def test_an_approximation_lost_in_rounding_at_a_huge_epsilon_is_refused(rng):
    x, y = sample(rng)
    for approximate in (by_quadrature, by_nystrom):
        with pytest.raises(jprob.NumericalError, match="Lower epsilon"):
            approximate(x, y, epsilon=1e5)


def test_features_meet_the_tolerance_that_they_claim_and_refuse_an_outlier(rng):
    x, y = sample(rng)
    np.testing.assert_allclose(by_features(x, y, rtol=0.2), jprob.etic(x, y), rtol=0.2)
    x[0], y[1] = 300, -300
    with pytest.raises(jprob.NumericalError, match="rank must grow"):
        by_features(x, y, rtol=0.2)


@pytest.mark.parametrize(
    ("approximate", "tolerance"),
    [(by_quadrature, 0.02), (by_nystrom, 0.02), (by_features, 0.2)],
    ids=["nodes", "nystrom", "features"],
)
def test_the_gradient_matches_differences_of_dense_etic(rng, approximate, tolerance):
    x, y = sample(rng)
    gradient = jax.jit(jax.grad(lambda y: approximate(x, y, y_scale=1.0, rtol=0.2)))(y)
    for direction in (x[:, 0], y, np.sign(gradient) * rng.uniform(size=N)):
        ends = [jprob.etic(x, y + t * direction, y_scale=1.0, tol=1e-4) for t in (0.01, -0.01)]
        np.testing.assert_allclose(gradient @ direction, (ends[0] - ends[1]) / 0.02, rtol=tolerance)


def test_a_second_derivative_of_an_approximation_is_refused(rng):
    x, y = sample(rng)
    with pytest.raises(ValueError, match="first derivatives only"):
        jax.eval_shape(jax.hessian(lambda epsilon: by_features(x, y, epsilon=epsilon)), 1.0)


def test_auto_leaves_dense_past_the_budget_and_principal_components_come_first(rng):
    x, y = (z[:60] for z in sample(rng))
    wide = np.outer(x[:, 0], [1, 2, 3, 4, 5]) + 1e-3 * rng.normal(size=(60, 5))
    with jprob.memory_budget(150_000):
        with pytest.raises(ValueError, match="quadrature"):
            jprob.etic(wide, y, method="dense")
        value = jprob.etic(wide, y, n_components=2)
        with pytest.raises(jprob.NumericalError, match="other principal components are lost"):
            jprob.etic(np.vstack([wide[1:], np.full(5, 1e6)]), y, n_components=2)
    np.testing.assert_allclose(
        value, explicit_etic(scaled_squares(x[:, 0]), scaled_squares(y)), rtol=1e-2
    )


@pytest.mark.parametrize("method", ["dense", "quadrature", "nystrom", "features"])
def test_a_job_past_the_budget_is_refused_before_it_starts(method):
    with jprob.memory_budget(2**24), pytest.raises(ValueError, match="over the memory budget"):
        jprob.etic(np.zeros(10**6), np.zeros(10**6), method=method)


def test_many_columns_past_the_stated_limit_are_refused_and_not_run_at_a_tiny_rank():
    points = jax.ShapeDtypeStruct((10**5, 4), np.float32)
    with pytest.raises(ValueError, match="over the memory budget"):
        jax.eval_shape(jprob.etic, points, points)
