"""Divides the memory budget between histograms, the model, and resident rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ooboost._ext import streaming
from ooboost._ext.histograms import SCRATCH_BYTES
from ooboost.boosting.refitting import SUM_BYTES
from ooboost.growing.cpu import REPLAY_BYTES
from ooboost.growing.cuda.shard import MOST_NODES
from ooboost.growing.grower import EXACT_BYTES_AN_ENTRY, Room, count_planes
from ooboost.growing.spans import PAGES_AT_ONCE
from ooboost.metrics.catalog import metric_memory
from ooboost.model.tree import Tree
from ooboost.objectives import named_loss
from ooboost.params import Params
from ooboost.readers import Sparsity
from ooboost.resources import MIB, Resources
from ooboost.store.bins import Bins
from ooboost.store.drawn_rows import drawn_bytes
from ooboost.store.layout import BYTE_CODES, MAX_PAGE_BYTES, MAX_PAGE_ROWS
from ooboost.store.mapping import FAULT_SPAN
from ooboost.store.packing import typical_row_bytes
from ooboost.store.row_state import Footprint

# Trees are held once as they grow, and again when they are joined.
MODEL_COPIES = 2
_TREE_OVERHEAD = 1024
_NODE_BYTES = 64
# A node of a growing tree, in arrays that have room to grow, and its share of a page's spans.
_GROWING_NODE_BYTES = 600
_SPAN_BYTES = 20
_LEAST_NODES = 1024
_LEAST_ENTRIES, _MOST_ENTRIES = 1 << 16, 1 << 21
_LEAST_MODEL_BYTES = 2 * MIB
_MOST_SLOTS = 4096
# NumPy's temporaries on one page of labels or margins.
_WORKING_BYTES_A_THREAD = 2 * MIB
_WINDOW_PAGES_A_THREAD = 8
# Streaming pays for rows this long, where they are too many for the CPU's caches.
_LEAST_STREAMED_ROW, _LEAST_STREAMED_BYTES = 14, 24 * MIB
# Up to this share, a sample repays being copied.
_MOST_COPIED_SHARE = 0.5


@dataclass(frozen=True)
class Plan:
    room: Room
    window_bytes: int
    # For the training rows, and then for each validation set.
    resident_bytes: list[int]
    model_bytes: int
    span_bytes: int
    is_streamed: bool
    # What stays in memory of a copy of each sample, or None if none is made.
    drawn_bytes: int | None


def tree_memory(tree: Tree) -> int:
    return MODEL_COPIES * tree.n_bytes + _TREE_OVERHEAD


def estimate_least_memory(sparsity: Sparsity, params: Params, n_threads: int) -> int:
    """What `make_plan` will insist on for a typical table, before anything has been read."""
    n_sparse = int(sparsity.is_sparse.sum())
    n_dense = len(sparsity.is_sparse) - n_sparse
    histogram = 16 * (n_dense * max(BYTE_CODES, params.max_bins + 1) + 2 * n_sparse)
    page = min(MAX_PAGE_BYTES, typical_row_bytes(sparsity) * MAX_PAGE_ROWS) + 34 * MAX_PAGE_ROWS
    fixed = _fixed_bytes(params, n_threads, 1 + (params.valid is not None))
    return fixed + _LEAST_MODEL_BYTES + 2 * (1 + n_threads) * histogram + page + 24 * MIB


def _fixed_bytes(params: Params, n_threads: int, n_shards: int) -> int:
    scratch = n_shards * n_threads * SCRATCH_BYTES
    metrics = metric_memory(params.metrics, params.objective == "lambdarank", n_threads)
    exact = _LEAST_ENTRIES * EXACT_BYTES_AN_ENTRY * (params.tree_method == "exact")
    loss = named_loss(params)
    refit = (3 + n_threads) * MIB * (loss is not None and loss.has_no_curvature)
    working = max(2, n_threads) * _WORKING_BYTES_A_THREAD
    return working + 2 * REPLAY_BYTES + scratch + metrics + exact + refit


def suits_streaming(training: Footprint, n_threads: int) -> bool:
    is_long = training.n_rows * training.code_bytes >= _LEAST_STREAMED_BYTES
    return is_long and training.n_pages >= n_threads and training.code_bytes >= _LEAST_STREAMED_ROW


class Demands:
    """What each part of training takes, in bytes. The first footprint is the training rows'."""

    def __init__(
        self, bins: Bins, footprints: Sequence[Footprint], params: Params, n_threads: int
    ) -> None:
        training, self._is_forest = footprints[0], params.booster == "forest"
        by_depth = 1 << min(params.depth_limit or 62, 62)
        n_leaves = min(training.n_all_rows, by_depth, params.leaf_limit or by_depth)
        # Leaf-wise growth expands some nodes that it does not keep.
        wanted_nodes = min(8 * n_leaves, 2 * min(by_depth, training.n_all_rows))
        self.least_nodes = min(wanted_nodes, _LEAST_NODES)
        self.more_nodes = wanted_nodes - self.least_nodes
        set_bytes = 2 * bins.max_level_bytes
        width, n_outputs = params.tree_width(training.n_outputs), training.n_outputs
        self.is_streamed = (
            suits_streaming(training, n_threads)
            and (params.device, width, training.has_listing) == ("cpu", 1, False)
            and bins.implied is None
            and training.n_tiles <= streaming.MOST_STREAMED_TILES
            and wanted_nodes <= streaming.MOST_STREAMED_NODES
        )
        self.is_copied = self.is_streamed and params.subsample <= _MOST_COPIED_SHARE
        # A node's spans are held for every page, or for those of a run if they are in a file.
        n_pages, run_pages = training.n_pages, PAGES_AT_ONCE * n_threads
        self.spans = _SPAN_BYTES * n_pages * wanted_nodes
        self.least_spans = min(self.spans, _SPAN_BYTES * n_pages * _LEAST_NODES + 8 * FAULT_SPAN)
        route = max(BYTE_CODES, int(bins.counts.max()))
        self.node = _GROWING_NODE_BYTES + 4 * set_bytes + route // 2 + 96 * width
        self.node += self.is_streamed * route
        self.node += _SPAN_BYTES * (min(n_pages, run_pages) + n_threads)
        if params.booster == "friedman" or params.objective == "huber" or params.draws_by_gradient:
            self.node += SUM_BYTES * (n_threads + 1) * n_outputs // 2
        tree = MODEL_COPIES * n_leaves * (2 * _NODE_BYTES + 16 * width + set_bytes) + _TREE_OVERHEAD
        self.model = params.n_rounds * n_outputs // width * tree * max(1, training.n_folds)
        is_exact = params.tree_method == "exact"
        self.more_entries = is_exact * min(_MOST_ENTRIES, training.n_rows * len(bins.counts))

        n_planes = count_planes(params, n_outputs)
        slot, build = (
            16 * n_planes * each for each in (len(bins.values), training.n_cells * n_threads)
        )
        build += self.is_streamed * n_threads * streaming.staging_bytes(training.n_tiles)
        # A sweep builds at most half of the histograms that are held at once.
        self.pair = 2 * slot + build
        self.more_pairs = max(0, min(n_leaves, by_depth // 4, _MOST_SLOTS // 2) - 1)

        if params.device == "cuda" and params.device_memory:
            self.more_pairs = min(self.more_pairs, params.device_memory // 4 * n_threads // build)

        self.drawn = self.is_copied * drawn_bytes(training, params.subsample)
        self.all_rows = sum(each.total for each in footprints) + self.drawn
        # A window of the copy is mapped beside the one that it is taken from.
        self.page = max(each.page for each in footprints) * (1 + self.is_copied)
        self.overhang = max(each.overhang for each in footprints) * (1 + self.is_copied)
        self.least_rows = min(self.all_rows, self.page + self.overhang)
        fixed = _fixed_bytes(params, n_threads, len(footprints)) + self.least_nodes * self.node
        fixed += self.least_spans + self.is_streamed * n_threads * streaming.THREAD_BYTES
        self.least = fixed + 2 * (slot + build) + _LEAST_MODEL_BYTES + self.least_rows

    @property
    def ample(self) -> int:
        """Enough for every row and every histogram to stay in memory."""
        rest = self.more_pairs * self.pair + self.all_rows
        rest += min(self.model, rest if self._is_forest else rest // 4)
        rest += self.more_entries * EXACT_BYTES_AN_ENTRY
        return self.least + rest + min(self.more_nodes * self.node, rest // 2)


def make_plan(
    bins: Bins,
    footprints: Sequence[Footprint],
    params: Params,
    resources: Resources,
    known_model: int = 0,
) -> Plan:
    """`known_model` is what the finished trees will take, where a trial has shown that."""
    wants = Demands(bins, footprints, params, resources.n_threads)
    resources.require_memory(wants.least, "train on these rows")
    spare = max(0, resources.spare_memory() - wants.least)

    # A forest's trees are far larger than anything that would speed it up.
    for_forest = min(wants.model, spare // 2) if params.booster == "forest" else 0
    first_share = max(for_forest, min(known_model, spare * 5 // 6))
    spare -= first_share
    more_nodes = min(wants.more_nodes, spare // (2 if for_forest else 3) // wants.node)
    spare -= more_nodes * wants.node
    more_spans = min(wants.spans - wants.least_spans, spare // 6)
    more_entries = min(wants.more_entries, spare // 5 // EXACT_BYTES_AN_ENTRY)
    spare -= more_spans + more_entries * EXACT_BYTES_AN_ENTRY
    for_model = min(max(0, wants.model - first_share), spare // 5)
    spare -= for_model
    more_pairs = min(wants.more_pairs, max(spare * 2 // 5, spare - wants.all_rows) // wants.pair)
    spare += wants.least_rows - more_pairs * wants.pair

    window = 0
    if spare < wants.all_rows:
        spare -= wants.overhang
        full_window = _WINDOW_PAGES_A_THREAD * resources.n_threads * wants.page
        window = max(wants.page, min(spare // 3, full_window))
        spare -= window
    drawn = min(spare, wants.drawn)
    spare -= drawn
    resident = []
    for footprint in footprints:
        resident.append(min(spare, footprint.total))
        spare -= resident[-1]
    n_nodes, n_entries = wants.least_nodes + more_nodes, _LEAST_ENTRIES + more_entries
    n_nodes = min(n_nodes, MOST_NODES) if params.device == "cuda" else n_nodes
    room = Room(2 + 2 * more_pairs, 2 + more_pairs, n_nodes, n_entries)
    model_bytes = _LEAST_MODEL_BYTES + first_share + for_model + spare
    return Plan(
        *(room, window // (1 + wants.is_copied), resident, model_bytes),
        *(wants.least_spans + more_spans, wants.is_streamed, drawn if wants.is_copied else None),
    )
