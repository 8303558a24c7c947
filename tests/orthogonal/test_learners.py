import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jprob
from jprob import learners
from jprob.estimation.orthogonal.learning import inputs, kernel_ridge, penalty, random_features

KEY = jax.random.key(0)


@pytest.fixture
def linear(rng):
    x = rng.normal(size=(60, 4)) * [1, 10, 0.1, 1e3] + 5
    return x, x @ [1, 0.1, 0, 0] + 2 * rng.normal(size=60), rng.uniform(0.5, 2, 60)


def test_weighted_ridge_matches_scikit_learn(linear):
    x, y, weights = linear
    z = StandardScaler().fit(x, sample_weight=weights).transform(x)
    want = Ridge(alpha=7.0).fit(z, y, sample_weight=weights / weights.mean()).predict(z)
    np.testing.assert_allclose(learners.ridge(penalty=7)(KEY, x, y, weights)(x), want, atol=1e-4)


def test_ridge_averages_the_penalties_by_scikit_learns_leave_one_out_errors(linear):
    x, y, _ = linear
    z, alphas = StandardScaler().fit_transform(x), len(x) * penalty.PENALTY_GRID
    errors = RidgeCV(alphas=alphas, store_cv_results=True).fit(z, y).cv_results_.mean(axis=0)
    alpha = stats.gmean(alphas, weights=(errors / errors.min()) ** -len(x))
    want = Ridge(alpha).fit(z, y).predict(z)
    np.testing.assert_allclose(learners.ridge()(KEY, x, y)(x), want, atol=1e-4)


def test_least_squares_resolves_nearly_collinear_columns(rng):
    t = rng.uniform(10, 12, 60)
    x = np.column_stack([t, t**2, t**3, t])
    y = (t - 11) ** 3 + 0.01 * rng.normal(size=60)
    want = np.polyval(np.polyfit(t - 11, y, 3), t - 11)
    got = learners.ridge(penalty=0)(KEY, x, y, np.ones(60))(x)
    np.testing.assert_allclose(got, want, atol=2e-3)


def test_a_category_unseen_in_training_is_predicted_like_the_others(rng):
    category = np.append(rng.integers(0, 3, 59), 3)
    x, y = np.eye(4)[category], category + rng.normal(size=60)
    got = learners.ridge(penalty=0)(KEY, x, y, 1.0 * (category < 3))(x)
    assert got[:-1].min() < got[-1] < got[:-1].max()


@pytest.mark.parametrize(
    ("learner", "bound"), [(learners.kernel_ridge(), 0.03), (learners.mlp(), 0.06)]
)
def test_flexible_learners_fit_a_smooth_function_whatever_is_held_out(rng, learner, bound):
    def truth(x):
        return np.sin(x[:, 0] + x[:, 1]) + x[:, 2] * x[:, 3] / 2 + 7

    # Binary fractions and units, with a held-out row that cancels the mean, leave no rounding.
    x, fresh = np.round(256 * rng.normal(size=(2, 1000, 6))) / 256
    x[0] -= x.sum(axis=0)
    y, weights = truth(x) + 0.3 * rng.normal(size=1000), 1.0 * (np.arange(1000) >= 100)
    got = learner(KEY, x, y, weights)(fresh)
    assert np.mean((got - truth(fresh)) ** 2) < bound
    x[:100], y[:100] = 50, -1e3
    x[0] -= x.sum(axis=0)
    moved = learner(KEY, 1024 * x + 1e9, y, weights)(1024 * fresh + 1e9)
    np.testing.assert_allclose(moved, got, atol=1e-4)
    rounded = learner(KEY, x / 3, y, weights)(fresh / 3)
    assert np.mean((rounded - truth(fresh)) ** 2) < bound


@pytest.mark.parametrize("noise", [0.3, 0.03])
def test_new_units_move_kernel_ridge_by_a_sliver_of_its_error(rng, noise):
    for x in rng.normal(size=(5, 1000, 6)):
        truth = np.sin(x[:, 0] + x[:, 1])
        y = truth + noise * rng.normal(size=1000)
        got, moved = (learners.kernel_ridge()(KEY, z, y, np.ones(1000))(z) for z in (x, x / 3))
        assert np.linalg.norm(moved - got) < 0.02 * np.linalg.norm(got - truth)


def test_kernel_ridge_finds_a_curve_along_a_sum_of_some_columns(rng):
    x = rng.normal(size=(1600, 20))
    truth = 2 * np.tanh(x[:, :5].sum(axis=1))
    got = learners.kernel_ridge()(KEY, x, truth + rng.normal(size=1600))(x)
    assert np.mean((got - truth) ** 2) < 0.1  # A line leaves 0.5.


@pytest.mark.parametrize(
    ("share", "column", "bound"), [(0.05, np.exp, 0.1), (1, np.positive, 0.25)]
)
def test_kernel_ridge_finds_few_or_all_products_of_twenty_columns(rng, share, column, bound):
    z, fresh = rng.normal(size=(2, 1600, 20))
    pairs = np.triu(rng.normal(size=(20, 20)), 1) * (rng.random((20, 20)) < share)
    y, want = (2 * np.sum(a @ pairs * a, axis=1) / np.linalg.norm(pairs) for a in (z, fresh))
    got = learners.kernel_ridge()(KEY, column(z), y + rng.normal(size=1600))(column(fresh))
    # Of a variance of 4; least squares on all 210 products and the columns would leave 0.17.
    assert np.mean((got - want) ** 2) < bound


@pytest.mark.parametrize("learner", [learners.kernel_ridge(), learners.mlp()])
@pytest.mark.parametrize(("skew", "truth"), [(1, np.log), (2, np.log), (1, np.positive)])
def test_flexible_learners_follow_a_skewed_column_into_its_tail(rng, learner, skew, truth):
    x, fresh = np.exp(skew * rng.normal(size=(2, 1000, 6)))
    y, want = truth(x[:, 0]) / skew + rng.normal(size=1000), truth(fresh[:, 0]) / skew
    assert np.mean((learner(KEY, x, y, np.ones(1000))(fresh) - want) ** 2) < 0.1


def test_normal_scores_are_those_of_the_mid_ranks_unless_they_repeat_the_column(rng):
    z = rng.normal(size=1000)
    x = np.column_stack([np.exp(z), np.exp(z) * (z > 0), z, z > 0, np.ones(1000)])
    fitted = jax.jit(inputs.fit_inputs)(x, np.full(1000, 1e-3))
    got = np.asarray(fitted(x))[:, 5:]
    want = stats.zscore(stats.norm.ppf((stats.rankdata(x[:, :2], axis=0) - 0.5) / 1000))
    assert np.mean(np.abs(got[:, :2] - want), axis=0).max() < 0.03
    assert not got[:, 2:].any()


def test_normal_scores_have_the_slope_of_their_differences_at_ties(rng):
    z, probe = rng.normal(size=(2, 50, 2))
    x = np.column_stack([np.exp(z[:, 0]) * (z[:, 0] > 0), np.ones(50)])

    @jax.jit
    @jax.value_and_grad
    def total(power):
        columns = jnp.asarray(x + 1) ** power
        return jnp.sum(probe * inputs.fit_inputs(columns, jnp.full(50, 0.02))(columns)[:, 2:])

    np.testing.assert_allclose(total(1.0)[1], (total(1.05)[0] - total(0.95)[0]) / 0.1, rtol=0.02)


def test_kernel_ridge_in_blocks_equals_one_block(rng, monkeypatch):
    x = rng.normal(size=(101, 2))
    y = np.sin(2 * x[:, :1]) + 0.3 * rng.normal(size=(101, 1))

    def fitted():
        learner = learners.kernel_ridge(n_features=8, n_rounds=2)
        return jax.jit(lambda x, y: learner.fitted_values(KEY, x, y, jnp.ones(101)))(x, y)

    whole = fitted()
    for module in (kernel_ridge, random_features, penalty):
        monkeypatch.setattr(module, "BLOCK_ROWS", 40)
    np.testing.assert_allclose(fitted(), whole, atol=1e-3)


def test_scikit_learn_pipelines_get_the_weights(linear):
    x, y, weights = linear
    learner = learners.from_sklearn(make_pipeline(StandardScaler(), LinearRegression()))
    want = LinearRegression().fit(x, y, sample_weight=weights).predict(x)
    np.testing.assert_allclose(learner(KEY, x, y, weights)(x), want, atol=1e-4)


def test_two_valued_targets_go_to_the_classifier(rng):
    x = rng.normal(size=(60, 2))
    labels = x[:, 0] + rng.normal(size=60) > 0
    learner = learners.from_sklearn(LinearRegression(), classifier=LogisticRegression())
    got = learner(KEY, x, np.column_stack([x[:, 1], 2 + 3 * labels]))(x)
    chance = LogisticRegression().fit(x, labels).predict_proba(x)[:, 1]
    np.testing.assert_allclose(got, np.column_stack([x[:, 1], 2 + 3 * chance]), atol=1e-4)


def test_the_key_seeds_an_unseeded_estimator(linear):
    x, y, _ = linear
    learner = learners.from_sklearn(RandomForestRegressor(3))
    first, again, other = (learner(jax.random.key(seed), x, y)(x) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_bad_settings_and_data_are_named(linear):
    x, y, weights = linear
    for pattern, call in {
        "penalty must be": lambda: learners.ridge(penalty=-1)(KEY, x, y, weights),
        "y contains NaN": lambda: learners.ridge(penalty=1)(KEY, x, y * np.nan, weights),
        "negative": lambda: learners.ridge(penalty=1)(KEY, x, y, -weights),
        "rows": lambda: learners.ridge()(KEY, x, y[1:]),
        "4 columns": lambda: learners.ridge()(KEY, x, y)(x[:, :1]),
        "sequence of widths": lambda: learners.mlp(hidden=3),
        "regressor": lambda: learners.from_sklearn(LogisticRegression()),
        "instance": lambda: learners.from_sklearn(LinearRegression),
    }.items():
        with pytest.raises(ValueError, match=pattern):
            call()
    with jprob.memory_budget(1e4), pytest.raises(ValueError, match="memory"):
        learners.kernel_ridge()(KEY, x, y)
