import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import linprog

import jprob


def margins_of(table):
    return [table.sum(tuple(set(range(table.ndim)) - {axis})) for axis in range(table.ndim)]


def indicators(codes):
    return np.hstack([np.eye(column.max() + 1)[column.ravel()] for column in codes])


def poisson_fit(design, given, population):
    """Raking is the Poisson regression of any table with the margins, offset by the given one."""
    independent = np.linalg.svd(design, full_matrices=False)[0][:, : np.linalg.matrix_rank(design)]
    model = sm.GLM(population.ravel(), independent, sm.families.Poisson(), np.log(given.ravel()))
    return model.fit().mu.reshape(given.shape)


def test_three_way_table_matches_a_poisson_regression(rng):
    given, population = rng.lognormal(size=(2, 4, 3, 2))
    want = poisson_fit(indicators(np.indices(given.shape)), given, population)
    np.testing.assert_allclose(jprob.rake(given, margins_of(population)).table, want, rtol=1e-4)


def test_overlapping_joint_margins_match_a_poisson_regression(rng):
    given, population = rng.lognormal(size=(2, 4, 3, 2))
    i, j, k = np.indices(given.shape)
    want = poisson_fit(indicators([3 * i + j, 2 * j + k]), given, population)
    got = jprob.rake(given, {(0, 1): population.sum(2), (-1, 1): population.sum(0).T})
    np.testing.assert_allclose(got.table, want, rtol=1e-4)


def test_a_free_axis_keeps_its_proportions():
    got = jprob.rake([[1, 3], [2, 2]], [[2, 6], None]).table
    np.testing.assert_allclose(got, [[0.5, 1.5], [3, 3]], rtol=1e-6)


def test_refuses_exactly_the_margins_that_a_linear_program_finds_infeasible(rng):
    sums, outcomes = indicators(np.indices((4, 3, 2))).T, []
    for _ in range(60):
        given = rng.lognormal(0, 8, (4, 3, 2)) * (rng.random((4, 3, 2)) < 0.45)
        margins = margins_of(rng.integers(1, 9, given.shape) * (rng.random(given.shape) < 0.6))
        support = sums[:, given.ravel() > 0]
        feasible = linprog(support[0] * 0, A_eq=support, b_eq=np.concatenate(margins)).success
        outcomes.append(feasible)
        if feasible:
            got = np.asarray(jprob.rake(given, margins).table)
            np.testing.assert_allclose(np.hstack(margins_of(got)), np.hstack(margins), rtol=4e-4)
            assert not got[given == 0].any()
        else:
            with pytest.raises(jprob.NumericalError, match="infeasible") as error:
                jprob.rake(given, margins)
            assert error.value.status == jprob.Status.NO_SOLUTION
    assert 10 < sum(outcomes) < 50


@pytest.mark.parametrize(
    ("table", "columns", "cause"),
    [
        (np.eye(2), [2, 8], r"level 1 of margins\[1\] about 5 of its target 8"),
        (np.ones((2, 2)), [4, 8], r"margins\[0\] sums to 10 and margins\[1\] to 12"),
        ([[1, 0], [1, 0]], [5, 5], r"level 1 of margins\[1\] has the target 5, but no non-zero"),
        ([[1, 1], [0, 1]], [5.001, 4.999], r"level 0 of margins\[1\] about 5 of its target 5.001"),
    ],
)
def test_infeasible_margins_say_why(table, columns, cause):
    with pytest.raises(jprob.NumericalError, match=f"infeasible.*{cause}"):
        jprob.rake(table, [[5, 5], columns])


def test_margins_that_force_a_cell_to_zero_are_met():
    got = jprob.rake([[1, 1], [0, 1]], [[5, 5], [5, 5]]).table
    np.testing.assert_allclose(got, 5 * np.eye(2), atol=1e-4)


def test_a_tiny_level_is_met_to_its_own_size():
    got = jprob.rake([[1, 1e-20], [1e15, 3]], [[1, 1], [2, 1e-12]]).table
    np.testing.assert_allclose(got.sum(0), [2, 1e-12], rtol=1e-4)


def test_slopes_of_tiny_levels_match_differences_of_plain_sweeps(rng):
    table, direction = rng.gamma(1, size=(6, 5)), rng.normal(size=(6, 5))

    def log_cells(t, table, margins):
        return jnp.log(jprob.rake(table * jnp.exp(t * direction), margins).table)

    def swept(cells, rows, columns):
        for _ in range(500):
            cells = cells * (rows / cells.sum(axis=1))[:, None]
            cells = cells * (columns / cells.sum(axis=0))
        return np.log(cells)

    slopes = jax.jit(lambda *args: [mode(log_cells)(*args) for mode in (jax.jacfwd, jax.jacrev)])
    for tiny, own_cells in [(1e-6, 1), (1e-11, 1), (1e-16, 1e16)]:
        margins = [np.r_[tiny, 2 * tiny, np.ones(n - 2) / (n - 2)] for n in table.shape]
        cells = table.copy()
        cells[:2, :2] *= own_cells
        up, down = (swept(cells * np.exp(h * direction), *margins) for h in (1e-5, -1e-5))
        for found in slopes(0.0, cells, margins):
            np.testing.assert_allclose(found, (up - down) / 2e-5, atol=3e-3)


def test_an_unfinished_iterate_needs_strict_false():
    arguments = [[1, 1], [0, 1]], [[5, 5], [5, 5]]
    with pytest.raises(jprob.NumericalError, match="after 2 iterations"):
        jprob.rake(*arguments, max_iter=2)
    result = jprob.rake(*arguments, max_iter=2, strict=False)
    assert result.status == jprob.Status.NOT_CONVERGED
    np.testing.assert_allclose(result.table.sum(1), 5, rtol=1e-5)


def test_gradient_with_empty_cells_and_a_zero_target_matches_finite_differences(float64):
    table = np.array([[1.0, 2, 0], [3, 1, 1], [1, 1, 1], [0, 0, 0]])
    corner = jax.jit(
        jax.value_and_grad(lambda t: jprob.rake(t, [[4, 6, 0, 0], [3, 5, 2]]).table[0, 0])
    )
    value, gradient = corner(table)
    slopes = [(corner(table + 1e-5 * e.reshape(4, 3))[0] - value) / 1e-5 for e in np.eye(12)]
    np.testing.assert_allclose(gradient.ravel(), slopes, atol=1e-3)
    assert abs(gradient[0, 2]) > 0.1


def test_pandas_margins_are_matched_by_label():
    table = pd.DataFrame([[1, 1], [1, 4]], index=["a", "b"], columns=["u", "v"])
    rows, columns = pd.Series({"b": 7, "a": 3}), pd.Series({"v": 6, "u": 4})
    got = jprob.rake(table, [rows, columns]).table
    np.testing.assert_allclose(margins_of(np.asarray(got)), [[3, 7], [4, 6]], rtol=1e-4)
    with pytest.raises(ValueError, match="has the labels"):
        jprob.rake(table, [columns, rows])


@pytest.mark.parametrize("table", [np.ones((2, 2)), pd.DataFrame(np.ones((2, 2)))])
def test_value_counts_are_not_taken_by_position_for_an_unlabelled_table(table):
    def row_sums(margin):
        return jprob.rake(table, [margin, [2, 2]]).table.sum(axis=1)

    numbers, flags, words = (
        pd.Series([rare, common, common, common]).value_counts()
        for rare, common in [(0, 1), (False, True), ("a", "b")]
    )
    for margin in (numbers, flags, words.sort_index()):
        np.testing.assert_allclose(row_sums(margin), [1, 3], rtol=1e-4)
    with pytest.raises(ValueError, match=r"unsorted labels \['b', 'a'\].*sort_index"):
        row_sums(words)


@pytest.mark.parametrize(
    ("margins", "message"),
    [
        ([[1, 1]], "one entry for each"),
        ([None, None], "is empty"),
        ({2: [1, 1]}, "must be an axis"),
    ],
)
def test_malformed_margins_are_refused(margins, message):
    with pytest.raises(ValueError, match=message):
        jprob.rake(np.ones((2, 2)), margins)


@pytest.mark.parametrize(
    ("categories", "targets"),
    [
        ([0, 0, 1, 1], [2, 6]),
        ([[0], [0], [1], [1]], [[2, 6]]),
        (jnp.array([7, 7, 3, 3]), {3: 6, 7: 2}),
        (np.array([True, True, False, False]), [6, 2]),
        ([7, 7, 3, 3], pd.Series({3: 6, 7: 2})),
        (
            pd.DataFrame({"id": range(4), "sex": pd.Categorical([*"ffmm"])}),
            {"sex": {"m": 6, "f": 2}},
        ),
        ({0: [0, 0, 1, 1]}, {0: [2, 6]}),
    ],
)
def test_design_weights_are_kept_however_the_levels_are_written(categories, targets):
    result = jprob.rake_weights(categories, targets, weights=[1, 3, 2, 2])
    np.testing.assert_allclose(result.weights, [0.5, 1.5, 3, 3], rtol=1e-6)
    np.testing.assert_allclose(result.ess, 64 / 20.5, rtol=1e-6)


def test_traced_levels_are_matched_by_label():
    raked = jax.jit(lambda levels: jprob.rake_weights(levels, {3: 6, 7: 2}).weights)
    np.testing.assert_allclose(raked(np.array([7, 7, 3, 3])), [1, 1, 3, 3], rtol=1e-6)
    assert np.isnan(raked(np.array([7, 5, 3, 3]))).all()


@pytest.mark.parametrize("sizes", [(3, 4), (6, 5, 4, 7)], ids=["as a table", "as rows"])
def test_weights_and_their_gradient_match_a_poisson_regression(rng, sizes):
    codes = rng.integers(0, sizes, (200, len(sizes)))
    design, population, direction = rng.lognormal(size=(3, 200))
    targets = [np.bincount(column, population) for column in codes.T]
    got, slope = jax.jit(
        lambda w: jax.jvp(
            lambda w: jprob.rake_weights(codes, targets, weights=w).weights, (w,), (direction,)
        )
    )(design)
    want, ahead = (
        poisson_fit(indicators(codes.T), design + step * direction, population)
        for step in (0, 1e-5)
    )
    np.testing.assert_allclose(got, want, rtol=2e-4)
    np.testing.assert_allclose(slope, (ahead - want) / 1e-5, rtol=1e-2, atol=1e-2)


def test_a_million_equal_weights_meet_their_targets_in_float32(rng):
    codes = rng.random(10**6) < 0.1
    raked = jprob.rake_weights(codes, [2e8, 1e8], weights=np.full(10**6, 0.7)).weights
    np.testing.assert_allclose(np.bincount(codes, raked), [2e8, 1e8], rtol=1e-5)


@pytest.mark.parametrize(
    ("categories", "targets", "message"),
    [
        ([1, 1, 2, 2], [2, 6], "without a target"),
        ([0, 0.5, 1, 1], [2, 6], "without a target"),
        ([0, np.nan, 1, 1], [2, 6], "NaN"),
        (["f", "f", "m", "x"], {"f": 2, "m": 6}, "level 'x', which has no target"),
        (pd.Series(["f", None, "m", "m"]), {"f": 2, "m": 6}, "level nan, which has no target"),
        (["f", "f", "m", "m"], [2, 6], "targets have no labels"),
        ([[0, 0, 1, 1]], [2, 6], "has 4 columns"),
        ({"age": [0, 1]}, {"sex": [2, 6]}, r"targets names \['sex'\]"),
        ([], [2, 6], "categories is empty"),
        ([0, 1], [], "targets is empty"),
    ],
)
def test_levels_without_a_target_are_refused(categories, targets, message):
    with pytest.raises(ValueError, match=message):
        jprob.rake_weights(categories, targets, weights=[1, 3, 2, 2])


def test_a_target_without_rows_is_named():
    with pytest.raises(jprob.NumericalError, match=r"level '\{x\}' of variable '\{0\}' has the"):
        jprob.rake_weights({"{0}": ["f", "f"]}, {"{0}": {"f": 2, "{x}": 6}})
