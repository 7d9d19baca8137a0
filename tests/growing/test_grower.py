"""The grower against a naive one that looks at rows and makes one split at a time."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import ooboost
from ooboost.boosting import plan
from tests.tables import fit_exactly, mixed_table, splits_of


def naive_split(matrix, gradient, hessian, rows, l2, l1, gamma, least, fewest=1):
    def score(chosen):
        return max(abs(gradient[chosen].sum()) - l1, 0) ** 2 / (hessian[chosen].sum() + l2)

    best = None
    for column in matrix[rows].T:
        is_missing = np.isnan(column)
        for value in np.unique(column[~is_missing]):
            for missing_left in (False, True):
                goes_left = (column < value) | (is_missing & missing_left)
                left, right = rows[goes_left], rows[~goes_left]
                if min(hessian[left].sum(), hessian[right].sum()) < max(least, 1e-9):
                    continue
                if min(len(left), len(right)) < fewest:
                    continue
                gain = score(left) + score(right) - score(rows)
                if gain >= max(gamma, 1e-6) and (best is None or gain > best[0] * (1 + 1e-10)):
                    best = (gain, left, right)
    return best


def naive_tree(matrix, gradient, hessian, best_first, max_leaves, max_depth, penalties):
    """The splits in the order that they are made, and each row's leaf value."""
    leaves, made = [(np.arange(len(matrix)), 0)], []
    found = [naive_split(matrix, gradient, hessian, leaves[0][0], *penalties)]
    while len(leaves) < (max_leaves or np.inf):
        open_ = [i for i, (_, depth) in enumerate(leaves) if found[i] and depth < (max_depth or 99)]
        if not open_:
            break
        index = max(open_, key=lambda i: found[i][0]) if best_first else open_[0]
        (gain, *sides), (rows, depth) = found.pop(index), leaves.pop(index)
        made.append((gain, len(rows)))
        for side in sides:
            leaves.append((side, depth + 1))
            found.append(naive_split(matrix, gradient, hessian, side, *penalties))
    values = np.empty(len(matrix))
    for rows, _ in leaves:
        total = gradient[rows].sum()
        shrunk = np.sign(total) * max(abs(total) - penalties[1], 0)
        values[rows] = -shrunk / (hessian[rows].sum() + penalties[0])
    return made, values


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    best_first=st.booleans(),
    max_leaves=st.sampled_from([0, 1, 2, 5, 12, 31]),
    max_depth=st.sampled_from([0, 1, 3, 5]),
    l2=st.sampled_from([0.0, 1.0, 20.0]),
    l1=st.sampled_from([0.0, 0.7]),
    gamma=st.sampled_from([0.0, 1.5]),
    least=st.sampled_from([0.0, 6.0]),
    fewest=st.sampled_from([1, 7]),
    exact_bins=st.sampled_from([None, 2, 5, 30]),
    is_sparse=st.booleans(),
    n_entries=st.sampled_from([4, 30, 10_000]),
)
def test_trees_equal_a_naive_strict_growers(
    seed,
    best_first,
    max_leaves,
    max_depth,
    l2,
    l1,
    gamma,
    least,
    fewest,
    exact_bins,
    is_sparse,
    n_entries,
):
    random = np.random.default_rng(seed)
    matrix = random.integers([2, 5, 9, 14], size=(160, 4)).astype(float)
    if exact_bins:
        matrix[:, 2:] += random.normal(size=(160, 2)).round(1) - 5
    matrix *= random.random((160, 4)) < (0.4 if is_sparse else 1)
    labels = np.sin(matrix @ random.normal(size=4)) * matrix[:, 1] + random.normal(size=160)
    matrix[:, 1:3][random.random((160, 2)) < 0.2] = np.nan
    weights = random.uniform(0.5, 2, 160)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_LEAST_ENTRIES", n_entries)
        patch.setattr(plan, "_MOST_ENTRIES", 0)
        model = fit_exactly(
            scipy.sparse.csr_matrix(matrix) if is_sparse else matrix,
            labels,
            weight=weights,
            intercept=0,
            grow_policy="leafwise" if best_first else "depthwise",
            max_leaves=max_leaves,
            max_depth=max_depth,
            reg_lambda=l2,
            reg_alpha=l1,
            gamma=gamma,
            min_child_weight=least,
            min_child_samples=fewest,
            tree_method="exact" if exact_bins else "hist",
            max_bins=exact_bins,
        )
    gradient, hessian = (a.astype(np.float32).astype(float) for a in (-labels * weights, weights))
    penalties = (l2, l1, gamma, least, fewest)
    made, values = naive_tree(
        matrix, gradient, hessian, best_first, max_leaves, max_depth, penalties
    )

    np.testing.assert_allclose(model.predict(matrix), values, rtol=1e-9, atol=1e-12)
    tree = model.ensemble.forest[0]
    inner = np.flatnonzero(tree.nodes["left"])
    in_order = tree.statistics[inner[np.argsort(tree.nodes["left"][inner])]]
    # Depth-wise, a split of missing values from the rest may have its sides either way round.
    order = (lambda pairs: pairs) if best_first else sorted
    ours = order(list(zip(in_order["gain"], in_order["n_rows"], strict=True)))
    np.testing.assert_allclose(ours, order(made), rtol=1e-6)


def test_later_leafwise_trees_are_strict_too():
    """They hold back some picks, going by the tree before."""
    random = np.random.default_rng(1)
    matrix = random.integers(12, size=(600, 3)).astype(float)
    labels = np.sin(matrix).prod(axis=1) * 5 + random.normal(size=600)
    options = {"grow_policy": "leafwise", "max_leaves": 20, "intercept": 0, "reg_lambda": 1}
    model = fit_exactly(matrix, labels, n_estimators=4, **options)
    margins = np.zeros(600)
    for _ in range(4):
        gradient = (margins - labels).astype(np.float32).astype(float)
        margins += naive_tree(matrix, gradient, np.ones(600), True, 20, 0, (1, 0, 0, 1))[1]
    np.testing.assert_allclose(model.predict(matrix), margins, atol=1e-6)


@pytest.mark.parametrize("like", [0, 10])
def test_missing_values_go_where_their_labels_are(like):
    model = fit_exactly({"x": [1, 1, 2, 2, np.nan]}, [0, 0, 10, 10, like], max_depth=1)
    assert model.predict({"x": [1, 2, np.nan]}) == pytest.approx([0, 10, like])


@pytest.mark.parametrize("labels", [[0, 0, 0, 8], [8, 0, 0, 0]])
def test_without_missing_values_they_go_to_the_heavier_child(labels):
    model = fit_exactly({"x": [1, 2, 3, 4]}, labels, max_depth=1)
    assert model.predict({"x": [np.nan]}) == pytest.approx([0])


def test_ties_go_to_the_lowest_column():
    model = fit_exactly({"a": [1, 2, 3, 4], "b": [1, 2, 3, 4]}, [0, 1, 5, 9])
    assert set(splits_of(model)["feature"]) == {0}


def test_one_split_separates_a_set_of_levels():
    levels = np.array(list("abcdefgh")).repeat(200)
    labels = np.isin(levels, list("bdg")) * 3.0
    model = fit_exactly({"level": levels}, labels, max_depth=1)
    assert model.predict({"level": levels}) == pytest.approx(labels, abs=1e-6)


def test_sets_of_meaningless_levels_do_not_crowd_out_a_weak_number():
    random = np.random.default_rng(0)
    columns = {"x": random.normal(size=30_000), "id": random.integers(500, size=30_000)}
    columns["flag"] = random.integers(2, size=30_000)
    labels = columns["flag"] + 0.07 * np.sign(columns["x"]) + random.normal(size=30_000)
    for penalty, feature in ((0, 1), (None, 0)):
        model = fit_exactly(columns, labels, categorical="id", max_depth=2, cat_penalty=penalty)
        assert splits_of(model)["feature"].tolist() == [2, feature, feature]


def test_thousands_of_levels_are_learned():
    random = np.random.default_rng(0)
    effects, (seen, held) = random.normal(size=3_000), random.integers(3_000, size=(2, 90_000))
    labels = effects[seen] + random.normal(size=90_000)
    model = ooboost.train(
        {"id": seen}, labels, categorical="id", learning_rate=0.3, n_estimators=100
    )
    # The mean of a level's thirty rows is off by 0.18.
    assert (model.predict({"id": held}) - effects[held]).std() < 0.25


def test_one_against_the_rest_is_one_hot_encoding():
    random = np.random.default_rng(0)
    codes = random.integers(40, size=2_000)
    labels = np.sin(codes) + random.normal(size=2_000)
    native = ooboost.train(
        {"c": codes}, labels, categorical="c", max_cat_to_onehot=40, n_estimators=50
    )
    widened = ooboost.train(np.eye(40)[codes], labels, n_estimators=50)
    np.testing.assert_allclose(native.predict({"c": range(40)}), widened.predict(np.eye(40)))


def test_a_small_table_can_still_split_on_many_levels():
    levels = list("abcdef") * 5
    model = fit_exactly({"level": levels}, [9 * (each == "d") for each in levels], max_depth=1)
    assert model.predict({"level": ["d", "a"]}) == pytest.approx([9, 0], abs=1e-6)


def test_childrens_rows_and_cover_add_up_to_their_parents():
    table = mixed_table(70_000)
    model = ooboost.train(table, "y", weight="w", n_estimators=3, grow_policy="leafwise")
    leaves = model.predict(table, "leaf")
    for index in range(3):
        tree = model.ensemble.forest[index]
        left = tree.nodes["left"]
        for name in ("n_rows", "cover"):
            own, inner = tree.statistics[name], np.flatnonzero(left)
            assert (own[left[inner]] + own[left[inner] + 1] == own[inner]).all()
        reached = np.bincount(leaves[:, index], minlength=len(left))
        assert (reached == tree.statistics["n_rows"] * (left == 0)).all()


def test_saturated_scores_leave_no_empty_child_and_no_infinite_leaf():
    x = np.arange(40_000.0)
    labels = (x > 20_000) ^ (x % 9_999 == 0)
    options = {"learning_rate": 1, "reg_lambda": 0, "min_child_weight": 0, "n_estimators": 60}
    forest = ooboost.train({"x": x}, labels, **options).ensemble.forest
    assert np.isfinite(forest.values).all()
    assert (forest.statistics["n_rows"] > 0).all()


@pytest.mark.parametrize("huge", ["label", "weight"])
def test_one_huge_row_does_not_round_the_others_away(huge):
    x = np.r_[np.arange(50_000) % 2, 2]
    labels, weights = x.astype(float), np.ones(len(x))
    (labels if huge == "label" else weights)[-1] = 1e10
    model = fit_exactly({"x": x}, labels, weight=weights, intercept=0)
    assert model.predict({"x": [0, 1]}) == pytest.approx([0, 1], abs=1e-3)


def test_a_target_in_tiny_units_is_learned():
    model = fit_exactly({"x": [1, 2, 3, 4]}, [0, 0, 1e-9, 1e-9])
    assert model.predict({"x": [1, 4]}) == pytest.approx([0, 1e-9], abs=1e-15)
