"""Divides the memory budget between histograms, the model, and resident rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ooboost._ext.histograms import SCRATCH_BYTES
from ooboost.growing.grower import Room
from ooboost.metrics import metric_memory
from ooboost.model.tree import Tree
from ooboost.params import Params
from ooboost.readers import Sparsity
from ooboost.resources import MIB, Resources
from ooboost.store.layout import BYTE_CODES, MAX_PAGE_BYTES, MAX_PAGE_ROWS
from ooboost.store.packing import ENTRY_BYTES
from ooboost.store.row_state import Footprint

# Trees are held once as they grow, and again when they are joined and then scored.
_TREE_COPIES = 3
_TREE_OVERHEAD = 1024
_NODE_BYTES = 64
# A node of a growing tree, in arrays that have room to grow, and its share of a page's spans.
_GROWING_NODE_BYTES = 600
_SPAN_BYTES = 20
_LEAST_NODES = 1024
_LEAST_MODEL_BYTES = 2 * MIB
_MOST_SLOTS = 4096
# NumPy's temporaries on one page of labels or margins.
_WORKING_BYTES = 4 * MIB
_WINDOW_PAGES_A_THREAD = 8


@dataclass(frozen=True)
class Plan:
    room: Room
    window_bytes: int
    # For the training rows, and then for each validation set.
    resident_bytes: list[int]
    model_bytes: int


def tree_memory(tree: Tree) -> int:
    return _TREE_COPIES * tree.n_bytes + _TREE_OVERHEAD


def estimate_least_memory(sparsity: Sparsity, params: Params, n_threads: int) -> int:
    """What `make_plan` will insist on for a typical table, before anything has been read."""
    n_sparse = int(sparsity.is_sparse.sum())
    n_dense = len(sparsity.is_sparse) - n_sparse
    histogram = 16 * (n_dense * max(BYTE_CODES, params.max_bins + 1) + 2 * n_sparse)
    row_bytes = n_dense + int(ENTRY_BYTES * sparsity.entries_a_row)
    page = min(MAX_PAGE_BYTES, row_bytes * MAX_PAGE_ROWS) + 34 * MAX_PAGE_ROWS
    fixed = _fixed_bytes(params, n_threads, 1 + (params.valid is not None))
    return fixed + _LEAST_MODEL_BYTES + 2 * (1 + n_threads) * histogram + page + 24 * MIB


def _fixed_bytes(params: Params, n_threads: int, n_shards: int) -> int:
    return _WORKING_BYTES + n_shards * n_threads * SCRATCH_BYTES + metric_memory(params.metrics)


def make_plan(footprints: Sequence[Footprint], params: Params, resources: Resources) -> Plan:
    """The first footprint is the training rows'."""
    store, n_threads = footprints[0].store, resources.n_threads
    by_depth = 1 << min(params.depth_limit or 62, 62)
    n_leaves = min(store.n_rows, by_depth, params.leaf_limit or by_depth)
    # Leaf-wise growth expands some nodes that it does not keep.
    wanted_nodes = min(8 * n_leaves, 2 * min(by_depth, store.n_rows))
    least_nodes = min(wanted_nodes, _LEAST_NODES)
    set_bytes = 2 * store.bins.max_level_bytes
    n_pages = sum(each.n_pages for each in footprints)
    route_bytes = max(BYTE_CODES, int(store.bins.counts.max()))
    node_bytes = _GROWING_NODE_BYTES + 4 * set_bytes + route_bytes // 2 + _SPAN_BYTES * n_pages
    fixed = _fixed_bytes(params, n_threads, len(footprints)) + least_nodes * node_bytes

    slot_bytes = 16 * len(store.bins.values)
    n_cells = max(segment.layout.n_cells for segment in store.segments)
    build_bytes = 16 * n_cells * n_threads
    least_histograms = 2 * (slot_bytes + build_bytes)
    all_rows = sum(each.total for each in footprints)
    page, overhang = (
        max(each.page for each in footprints),
        max(each.overhang for each in footprints),
    )
    least_rows = min(all_rows, page + overhang)
    least = fixed + least_histograms + _LEAST_MODEL_BYTES + least_rows
    resources.require_memory(least, "train on these rows")
    spare = max(0, resources.spare_memory() - least)

    more_nodes = min(wanted_nodes - least_nodes, spare // 3 // node_bytes)
    spare -= more_nodes * node_bytes
    tree_bytes = _TREE_COPIES * n_leaves * (2 * _NODE_BYTES + set_bytes) + _TREE_OVERHEAD
    for_model = min(spare // 5, params.n_estimators * footprints[0].n_outputs * tree_bytes)
    spare -= for_model

    # A sweep builds at most half of the histograms that are held at once.
    pair_bytes = 2 * slot_bytes + build_bytes
    wanted_pairs = min(n_leaves, by_depth // 4, _MOST_SLOTS // 2)
    affordable = max(spare * 2 // 5, spare - all_rows) // pair_bytes
    more_pairs = max(0, min(wanted_pairs - 1, affordable))
    spare += least_rows - more_pairs * pair_bytes

    window = 0
    if spare < all_rows:
        spare -= overhang
        window = max(page, min(spare // 3, _WINDOW_PAGES_A_THREAD * n_threads * page))
        spare -= window
    resident = []
    for footprint in footprints:
        resident.append(min(spare, footprint.total))
        spare -= resident[-1]
    model_bytes = _LEAST_MODEL_BYTES + for_model + spare
    room = Room(2 + 2 * more_pairs, 2 + more_pairs, least_nodes + more_nodes)
    return Plan(room, window, resident, model_bytes)
