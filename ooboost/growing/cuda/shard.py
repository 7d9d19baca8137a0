"""Implements `Shard` with the GPU's kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.unpacking import unpack_cells
from ooboost.blocks import FOLDS, MARKS, Block, Floats, Fold, Result
from ooboost.growing.cpu import REPLAY_BYTES, CpuShard, Workspace
from ooboost.growing.cuda.device import Device
from ooboost.growing.cuda.rows import BLOCKS_A_PAGE, CURSORS, LIST, PAGES, Chunk, DeviceRows
from ooboost.growing.fixed_point import FixedPoint, Spreads
from ooboost.growing.shard import Ending, Histograms, Ids, Planes, Recipe, RowCounts, Sample, Splits
from ooboost.model.tree import Forest
from ooboost.objectives import Loss
from ooboost.resources import Resources
from ooboost.store.layout import Layout
from ooboost.store.paging import MARGINS, ORDER
from ooboost.store.row_state import RowState
from ooboost.store.store import CODES, LABELS, WEIGHTS

# A row's node takes 16 bits, and one value marks a row that was not drawn.
MOST_NODES = 65_535
# Of the list, for one block. Fewer rows would not pay for clearing and flushing its cells.
_STRETCH = 16_384
_SPREAD_SIZE = 5


class CudaShard(CpuShard):
    """Work that goes through `visit` is the CPU's, on row state that is fetched for it."""

    def __init__(
        self,
        state: RowState,
        workspace: Workspace,
        resources: Resources,
        device: Device,
        budget: int,
    ) -> None:
        super().__init__(state, Workspace(), resources)
        self._device, self.has_cheap_sweeps = device, False
        most_cells = max(window.layout.n_cells for window in state.windows)
        cell_bytes = 16 * workspace.n_builds * workspace.n_planes * most_cells
        self._device_cells, self._host_cells = device.zeros(cell_bytes), device.pinned(cell_bytes)
        spare = budget - cell_bytes - 2 * REPLAY_BYTES
        self._rows = DeviceRows(device, state, spare, resources)
        self._tiles = {layout: device.upload(layout.tiles)[0] for layout in self._rows.layouts}
        self._counts = RowCounts()

    def visit(
        self, work: Callable[[Iterable[Block]], Result], *extras: str, apart: bool = False
    ) -> list[Result]:
        self._rows.fetch({MARGINS, *({MARKS, FOLDS} & {*extras})})
        return super().visit(work, *extras, apart=apart)

    def turn_to(self, fold: Fold) -> None:
        if fold != self._state.fold:
            self._rows.fetch([MARGINS])
        super().turn_to(fold)

    def compute_gradients(self, recipe: Recipe, sample: Sample) -> Spreads:
        device, n_outputs = self._device, self._state.n_outputs
        chances = sample.chances
        spreads, centers, own_chances = device.upload(
            np.zeros((n_outputs, 2, _SPREAD_SIZE), np.int64),
            np.zeros(1) if recipe.centers is None else recipe.centers,
            chances,
        )
        rule = (int(recipe.rule), float(recipe.setting), float(recipe.positive_weight))
        drawing = (sample.key, own_chances, len(chances) * sample.is_partial)
        _, held, stop = self._state.fold or (0, 0, 0)
        reads = (MARGINS, LABELS, WEIGHTS, FOLDS, *[MARKS] * (recipe.rule == Loss.custom))
        for chunk, own in self._rows.sweep(None, reads, [MARKS]):
            device.launch(
                *(
                    "compute_gradients",
                    _grid(chunk),
                    own[PAGES],
                    n_outputs,
                    own[MARGINS],
                    own[LABELS],
                ),
                *(own[WEIGHTS], self._state.weights is not None, *rule, recipe.is_first_order),
                *(centers, *drawing, own[FOLDS], held, stop, own[MARKS]),
            )
            grid = (*_grid(chunk), 2 * n_outputs)
            device.launch("measure_spreads", grid, own[PAGES], n_outputs, own[MARKS], spreads)
        found = spreads.get().view(np.int64).reshape(n_outputs, 2, _SPREAD_SIZE)
        found[..., 1] -= 0x7FFFFFFF
        return found

    def start_tree(self, planes: Planes, fixed: FixedPoint) -> None:
        self._planes, self._fixed, self._squares = planes, fixed, self._device.zeros(8)

    def estimate_sides(self, splits: Splits) -> Floats:
        """It has no estimate, which leaves the choice to the hessians."""
        return np.zeros((len(splits.chosen), 2))

    def sum_nodes(self, splits: Splits, nodes: Ids, histograms: Histograms, slots: Ids) -> None:
        device, n_planes = self._device, self._planes.width + self._planes.has_tally
        positions, n_rows = _positions(nodes, len(splits.nodes)), np.zeros(len(nodes), np.int64)
        is_root = nodes[0] == 0
        reads = (CODES, MARKS) if is_root else (CODES, MARKS, ORDER)
        for index, layout in enumerate(self._rows.layouts):
            size = 16 * len(nodes) * n_planes * layout.n_cells
            self._device_cells[:size].fill(0)
            *routing, build_of, totals = device.upload(
                *self._routing(splits, layout), positions, n_rows
            )
            for chunk, own in self._rows.sweep(layout, reads, [ORDER]):
                if is_root:
                    self._plant(chunk, own)
                self._add_chunk(chunk, own, routing, build_of, len(nodes), totals)
            self._device_cells[:size].get(out=self._host_cells[:size])
            n_rows = totals.get().view(np.int64)
            cells = self._host_cells[:size].view(np.int64).reshape(len(nodes), n_planes, -1)
            unpack_cells(layout, cells, histograms, slots, index == 0, self._n_threads)
        self._counts.record(splits, nodes, n_rows)

    def _plant(self, chunk: Chunk, own: dict[str, Any]) -> None:
        planes = self._planes
        self._device.launch(
            *("plant", _grid(chunk), own[PAGES], self._state.n_outputs, own[MARKS], planes.output),
            *(planes.width, planes.is_sampled, self._fixed.square_scale, own[ORDER], self._squares),
        )

    def _add_chunk(
        self,
        chunk: Chunk,
        own: dict[str, Any],
        routing: list[Any],
        build_of: Any,
        n_builds: int,
        totals: Any,
    ) -> None:
        launch, planes, fixed, layout = self._device.launch, self._planes, self._fixed, chunk.layout
        building = (build_of, n_builds, own[ORDER], own[CURSORS])
        own[CURSORS].fill(0)
        launch("route_rows", _grid(chunk), own[PAGES], own[CODES], *routing, *building)
        launch("place_nodes", (1,), n_builds, own[CURSORS], totals)
        launch("list_rows", _grid(chunk), own[PAGES], *building, own[LIST])
        grid = (-(-chunk.n_rows // _STRETCH) * len(layout.tiles), planes.width + planes.has_tally)
        launch(
            *("add_rows", grid, own[PAGES], own[CODES], self._tiles[layout], len(layout.tiles)),
            *(_STRETCH, own[LIST], own[CURSORS], n_builds, own[MARKS], self._state.n_outputs),
            *(planes.output, planes.width, fixed.gradient_scale, fixed.hessian_scale),
            *(layout.n_cells, self._device_cells),
        )

    def sum_squares(self) -> int:
        return int(self._squares.get().view(np.int64)[0])

    def finish_tree(self, ending: Ending, values: Floats, marks: bool) -> None:
        """Rows that have gone on below their leaves start again from the root."""
        splits, totals = ending.splits, self._device.zeros(8 * len(values))
        outputs = np.array([self._planes.output], np.int32)
        self._follow(splits, np.zeros(1, np.int64), outputs, values, marks, totals)
        counts = totals.get().view(np.int64).tolist()
        lefts = splits.nodes["left"][splits.chosen].tolist()
        for node, left in zip(splits.chosen.tolist()[::-1], lefts[::-1], strict=True):
            counts[node] = counts[left] + counts[left + 1]
        self._counts.record(splits, np.arange(len(counts), dtype=np.int32), np.array(counts))

    def add_trees(self, forest: Forest) -> None:
        if self._state.store.bins.implied is None:
            for trees in self._tree_groups(forest):
                self._follow(*trees, marks=False, totals=None)
        else:
            # A threshold may lie inside a bin, and raw numbers stay on the host.
            self._rows.fetch([MARGINS])
            super().add_trees(forest)

    def _follow(
        self, splits: Splits, roots: Any, outputs: Ids, values: Floats, marks: bool, totals: Any
    ) -> None:
        """With `totals`, it counts the rows of a tree that has just been grown."""
        device, target, counts = self._device, MARKS if marks else MARGINS, totals is not None
        lefts, resume_at = splits.nodes["left"][splits.chosen], np.zeros(len(values), np.int32)
        resume_at[lefts], resume_at[lefts + 1] = lefts, lefts + 1
        for layout in self._rows.layouts:
            *tree, leaves, resumed = device.upload(
                *self._routing(splits, layout), roots, outputs, values, resume_at
            )
            for chunk, own in self._rows.sweep(
                layout, (CODES, target, *[ORDER] * counts), [target]
            ):
                device.launch(
                    "follow_trees",
                    _grid(chunk),
                    *(own[PAGES], own[CODES], *tree, len(roots), leaves),
                    *(values.shape[1], self._state.n_outputs, own[MARGINS], marks, own[MARKS]),
                    *(counts, own[ORDER], resumed, totals if counts else self._device_cells),
                )

    def count_rows(self, nodes: Ids) -> NDArray[np.int64]:
        return self._counts[nodes]

    def _routing(self, splits: Splits, layout: Layout) -> tuple[Any, ...]:
        routes, tables = self._routes(splits, layout)
        routes["table"] -= routes["table"][:1].sum()
        return routes, np.frombuffer(tables, np.uint8), _positions(splits.chosen, len(splits.nodes))


def _grid(chunk: Chunk) -> tuple[int]:
    return (len(chunk.records) * BLOCKS_A_PAGE,)


def _positions(chosen: Ids, size: int) -> Ids:
    positions = np.full(size, -1, np.int32)
    positions[chosen] = np.arange(len(chosen))
    return positions
