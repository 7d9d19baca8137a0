"""The CPU shard's kernels against NumPy."""

import numpy as np
import pytest

import ooboost
from ooboost._ext import measures
from ooboost._ext.gradients import compute_gradients
from ooboost.growing import streamed
from ooboost.growing.cpu import CpuShard, Workspace
from ooboost.growing.fixed_point import FixedPoint, choose_fixed_point, merge_spreads
from ooboost.growing.shard import Planes, Recipe, Sample, Splits
from ooboost.model.tree import NODE
from ooboost.objectives import Loss, choose_objective
from ooboost.params import Params
from ooboost.resources import Resources
from ooboost.store.layout import PAGE
from ooboost.store.row_state import Footprint, RowState


def ids(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize(("n_threads", "is_streamed"), [(1, False), (3, False), (2, True)])
@pytest.mark.parametrize("shift", [0, 32])
@pytest.mark.parametrize(
    ("n_rows", "n_whole_bytes"), [(7, 1), *((300, n) for n in range(1, 9)), (270_001, 9)]
)
def test_histograms_equal_bincounts(
    tmp_path, monkeypatch, n_rows, n_whole_bytes, shift, n_threads, is_streamed
):
    random = np.random.default_rng(n_rows)
    sizes = [200] * n_whole_bytes + ([2, 3, 7, 5, 900] if n_rows > 300 else [])
    matrix = np.column_stack([random.permutation(n_rows) % size for size in sizes]).astype(float)
    matrix[random.random(n_rows) < 0.1, 0] = np.nan
    labels, weights = random.uniform(-1, 1, n_rows), random.uniform(0.1, 1, n_rows)
    store = ooboost.prepare(matrix, tmp_path / "store", labels, weight=weights, max_bins=1000)
    footprint = Footprint(store.segments, True, 1, tree_width=1)
    resources = Resources(Params(n_threads=n_threads))
    state = RowState(store, footprint, footprint.total, 0, resources)
    state.load_labels(choose_objective(store.schema.target, Params()))
    room = (Workspace(3, 2, span_bytes=1_000 * (n_threads == 1)), resources)
    monkeypatch.setattr(streamed, "LEAST_STREAMED_NODES", 2)
    shard = streamed.StreamedShard(state, None, *room) if is_streamed else CpuShard(state, *room)
    shard.compute_gradients(Recipe(Loss.squared_error), Sample())
    shard.start_tree(Planes(has_tally=True), FixedPoint(32767.0, 65535.0, shift, 0.0, False))
    pairs = np.column_stack([-labels * weights, weights]).astype(np.float32)
    rounded = np.rint(pairs.astype(float) * [32767, 65535])
    rounded = np.column_stack([rounded, rounded[:, 0].clip(0), np.ones(n_rows)])

    nodes = np.zeros(5, NODE)
    first, second = store.bins.cuts_of(0), store.bins.cuts_of(len(sizes) - 1)
    nodes[0] = (first[len(first) // 2], 0, 1, 0, 0, 1)
    nodes[2] = (second[len(second) // 3], len(sizes) - 1, 3, 0, 0, 0)
    goes_left = ~(matrix[:, 0] >= nodes[0]["threshold"])
    then_left = matrix[:, -1] < nodes[2]["threshold"]
    members = [np.ones(n_rows, bool), goes_left, ~goes_left]
    members += [~goes_left & then_left, ~goes_left & ~then_left]
    histograms = np.full((5, 2, len(store.bins.values), 2), 99)
    for split, built in ((ids(), ids(0)), (ids(0), ids(2)), (ids(2), ids(3, 4))):
        shard.sum_nodes(Splits(nodes, np.zeros(1, np.uint8), split), built, histograms, built)

    assert shard.count_rows(ids(*range(5))).tolist() == [each.sum() for each in members]
    for feature, column in enumerate(matrix.T):
        cuts = store.bins.cuts_of(feature)
        bins = np.where(np.isnan(column), len(cuts) + 1, np.searchsorted(cuts, column, "right"))
        own = slice(*store.bins.starts[feature : feature + 2])
        for node in (0, 2, 3, 4):
            rows = members[node]
            expected = [np.bincount(bins[rows], each[rows], len(cuts) + 2) for each in rounded.T]
            np.testing.assert_array_equal(np.hstack(histograms[node, :, own]).T, expected)


def gradients_of(loss, margins, labels, weights=None, setting=0.0):
    n_outputs, n_rows = margins.shape
    pairs = np.empty((n_outputs, n_rows, 2), np.float32)
    pages = np.array([(0, 0, 0, n_rows, 0)], PAGE)
    spreads = compute_gradients(
        Recipe(loss, setting),
        Sample(),
        pages,
        n_outputs,
        margins.ravel(),
        labels,
        weights,
        pairs.ravel(),
        2,
    )
    return pairs, merge_spreads(spreads)


@pytest.mark.parametrize("loss", list(Loss)[: Loss.lambdarank], ids=lambda loss: loss.name)
def test_derivatives_equal_finite_differences(loss):
    random = np.random.default_rng(0)
    n_outputs = 3 if loss is Loss.multiclass else 1
    margins = random.normal(0, 2, (n_outputs, 30))
    labels, weights = random.integers(max(2, n_outputs), size=30) * 1.0, random.uniform(1, 2, 30)
    labels += random.random(30) * (loss is Loss.gamma or loss.has_no_curvature)
    setting = 0.3 if loss is Loss.quantile else 1.3
    pairs, _ = gradients_of(loss, margins, labels, weights, setting)

    def loss_at(row, output, step):
        moved, total = margins[:, [row]].copy(), measures.ExactSum()
        moved[output] += step
        total.add_losses(loss, setting, moved, labels[[row]], weights[[row]], 1)
        return float(total.value) / (2 if loss is Loss.squared_error or loss.has_log_link else 1)

    damping = 1.5 if loss is Loss.multiclass else 1
    for output, row in np.ndindex(margins.shape):
        below, at, above = (loss_at(row, output, step) for step in (-1e-3, 0, 1e-3))
        expected = [(above - below) / 2e-3, damping * (above - 2 * at + below) / 1e-6]
        expected[1] = weights[row] if loss.has_no_curvature else expected[1]
        assert pairs[output, row] == pytest.approx(expected, rel=1e-4, abs=1e-7)


def test_cells_are_narrow_only_where_that_loses_little():
    random = np.random.default_rng(0)
    labels = (random.random(50_000) < 0.5) * 1.0

    def shift(loss, margins, weights=None, n_rows=50_000):
        spreads = gradients_of(loss, margins[None], labels, weights)[1]
        return choose_fixed_point(spreads[0], n_rows).shift

    margins = random.normal(size=50_000)
    assert shift(Loss.binary, margins) == 32
    assert shift(Loss.squared_error, margins) == 17
    assert shift(Loss.binary, margins, n_rows=1000) == 0
    assert shift(Loss.binary, margins * 20) == 0
    assert shift(Loss.binary, margins, np.where(labels, 1e5, 1.0)) == 0


@pytest.mark.parametrize("n_rows", [10, 2**20, 2**31 + 5, 2**40])
@pytest.mark.parametrize("label", [0.99999999, 1.0, 3e-20, 7e20])
def test_sums_of_any_row_count_fit_64_bits(n_rows, label):
    spreads = gradients_of(Loss.squared_error, np.zeros((1, 1)), np.array([label]))[1]
    fixed = choose_fixed_point(spreads[0], n_rows)
    largest = round(float(np.float32(label)) * fixed.gradient_scale)
    assert 2**19 <= largest < 2**62 // n_rows
    assert fixed.shift == 0 or largest * 65536 << fixed.shift < 2**63
