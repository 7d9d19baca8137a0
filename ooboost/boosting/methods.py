"""The boosters: how each one gets a round's trees."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ooboost._ext import measures, refits
from ooboost.blocks import GROUPS, MARKS, Block, Floats, highest_of, mean_of
from ooboost.boosting.intercepts import best_intercept, class_shares
from ooboost.boosting.outside import write_own_gradients, write_ranking_gradients
from ooboost.boosting.refitting import Refitter
from ooboost.boosting.starts import set_origin
from ooboost.boosting.thinning import by_gradient
from ooboost.draws import Purpose, draw_key
from ooboost.growing.constraints import Constraints
from ooboost.growing.fixed_point import choose_fixed_point, merge_spreads
from ooboost.growing.grower import Grower
from ooboost.growing.shard import MEANS, VOTES, Recipe, Sample, Shard
from ooboost.model.dropouts import DROPOUT, dropped_rounds, on_grid, round_weights
from ooboost.model.ensemble import Ensemble, Origin
from ooboost.model.tree import Forest, Tree
from ooboost.objectives import Loss, Objective
from ooboost.params import Params

# DART's grid is this many bits below a typical residual, unless large margins need it coarser.
_FINE_BITS, _EXACT_BITS = 30, 49
_LEAST_ERROR = 1e-10


def refits_leaves(params: Params, objective: Objective) -> bool:
    is_friedman = params.booster == "friedman" and objective.loss is not Loss.squared_error
    # The others' gradients take more than a row's own margin and label.
    is_thinned = params.draws_by_gradient and objective.loss not in (Loss.lambdarank, Loss.custom)
    return is_friedman or is_thinned or objective.loss.has_no_curvature


class Boosting:
    """Newton boosting, and Friedman's first-order boosting. The first shard trains."""

    origin: Origin

    def __init__(
        self,
        shards: Sequence[Shard],
        grower: Grower,
        constraints: Constraints,
        objective: Objective,
        params: Params,
        n_threads: int,
    ) -> None:
        self._shards, self._shard, self._grower = shards, shards[0], grower
        self._constraints, self._objective, self._params = constraints, objective, params
        self._n_threads = n_threads
        self._refitter = Refitter(self._shard, objective, params, n_threads)
        self._refits = refits_leaves(params, objective)
        # Whether a tree's values are settled only after its rows have been marked.
        self._settles_later = self._refits
        self.rounds: list[list[Tree]] = []
        self.dropouts: list[Any] = []

    def begin(self, has_offsets: bool) -> None:
        """Sets the margins for a new model."""
        n_outputs, given = self._objective.n_outputs, self._params.intercept
        set_origin(self._shard, Origin(np.zeros(n_outputs)))
        intercept = self._intercept(has_offsets) if given is None else np.full(n_outputs, given)
        self.origin = Origin(intercept, self._grid(intercept))
        for shard in self._shards:
            set_origin(shard, self.origin)

    def take_over(self, earlier: Ensemble) -> None:
        """From a model that the margins have in them already."""
        self.origin, self.rounds = earlier.origin, earlier.forest.split_rounds()

    def catch_up(self, saved: Ensemble) -> None:
        """With a model that has the rounds so far, and more."""
        self._add(saved.forest.rounds(len(self.rounds), saved.forest.n_rounds), self._shards)
        self.take_over(saved)

    def boost(self, rate: float) -> None:
        trees = self._grow(rate)
        if valid := self._shards[1:]:
            self._add(Forest.join([trees]), valid)
        self.rounds.append(trees)

    def rewind(self, n_rounds: int) -> None:
        """Takes the later rounds out of the training margins, up to rounding."""
        if later := self.rounds[n_rounds:]:
            forest = Forest.join(later)
            self._add(dataclasses.replace(forest, values=-forest.values), self._shards[:1])

    def _intercept(self, has_offsets: bool) -> Floats:
        weight = self._params.scale_pos_weight
        return best_intercept(self._shard, self._objective, weight, has_offsets, self._refitter)

    def _grid(self, intercept: Floats) -> float:
        return 0.0

    def _recipe(self) -> Recipe:
        loss, params = self._objective.loss, self._params
        if loss is Loss.lambdarank:
            self._shard.visit(
                functools.partial(write_ranking_gradients, self._n_threads), GROUPS, MARKS
            )
            return Recipe(Loss.custom)
        if loss is Loss.custom:
            self._shard.visit(functools.partial(write_own_gradients, params.objective), MARKS)
        is_first_order = params.booster == "friedman"
        return Recipe(loss, self._objective.setting, params.scale_pos_weight, is_first_order)

    def _grow(self, rate: float, weight: float = 1.0) -> list[Tree]:
        """Also adds the trees to the training margins."""
        params, index, width = self._params, len(self.rounds), self._grower.width
        sample = Sample(
            draw_key(params.seed, Purpose.ROWS, index), params.subsample, params.bootstrap
        )
        recipe = self._recipe()
        if params.draws_by_gradient:
            sample = by_gradient(sample, self._shard, recipe)
        spreads = self._shard.compute_gradients(recipe, sample)
        trees, is_sampled = [], sample.is_partial or self._shard.is_masked
        for output, own in enumerate([merge_spreads(spreads)] if width > 1 else spreads):
            fixed = choose_fixed_point(own, self._shard.n_rows)
            key = draw_key(params.seed, Purpose.FEATURES, index, output)
            own_rate = None if self._settles_later else rate
            trees.append(self._grower.grow(output, fixed, is_sampled, key, own_rate))
        if self._settles_later:
            trees = [
                dataclasses.replace(tree, values=tree.values * rate) for tree in self._settle(trees)
            ]
            leaves = [
                on_grid(weight * tree.values[tree.is_leaf], self.origin.grid) for tree in trees
            ]
            self._shard.visit(functools.partial(_add_marked, leaves), MARKS, apart=True)
        return trees

    def _settle(self, trees: list[Tree]) -> list[Tree]:
        if not self._refits:
            return trees
        params, counts = self._params, [int(tree.is_leaf.sum()) for tree in trees]
        values = self._refitter.best_values(counts, params.reg_alpha, params.reg_lambda)
        if params.max_delta_step:
            values = np.clip(values, -params.max_delta_step, params.max_delta_step)
        by_tree = zip(trees, np.split(values, np.cumsum(counts)), strict=False)
        return [self._constraints.with_leaves(tree, leaves) for tree, leaves in by_tree]

    @staticmethod
    def _add(forest: Forest, shards: Sequence[Shard]) -> None:
        for shard in shards:
            shard.add_trees(forest)


class Dart(Boosting):
    """Each round fits what is left without some earlier rounds, and then shares their weight."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._settles_later, self._weights = True, np.zeros(0)

    def take_over(self, earlier: Ensemble) -> None:
        super().take_over(earlier)
        self.dropouts, self._weights = earlier.dropouts.tolist(), round_weights(earlier.dropouts)

    def catch_up(self, saved: Ensemble) -> None:
        self._move(np.arange(len(self.rounds)), self._weights, 0.0, self._shards)
        self._add(saved.additive, self._shards)
        self.take_over(saved)

    def boost(self, rate: float) -> None:
        params, index = self._params, len(self.rounds)
        is_skipped = draw_key(params.seed, Purpose.SKIPPING, index) < params.skip_drop * 2.0**64
        key, chance = (
            draw_key(params.seed, Purpose.DROPOUT, index),
            params.rate_drop * (not is_skipped),
        )
        dropped = dropped_rounds(key, chance, index)
        count = len(dropped) if params.normalize_type == "tree" else 1
        factor, weight = (
            (count / (count + rate), 1 / (count + rate)) if len(dropped) else (1.0, 1.0)
        )
        before = self._weights[dropped]
        self._move(dropped, before, 0.0, self._shards[:1])
        trees = self._grow(rate, weight)
        self._move(dropped, 0.0, before * factor, self._shards[:1])
        self._move(dropped, before, before * factor, self._shards[1:])
        self._weights[dropped] *= factor
        self._weights = np.append(self._weights, weight)
        self.dropouts.append((key, chance, factor, weight))
        self.rounds.append(trees)
        self._move([index], 0.0, weight, self._shards[1:])

    def rewind(self, n_rounds: int) -> None:
        then = np.zeros(len(self.rounds))
        then[:n_rounds] = round_weights(np.array(self.dropouts[:n_rounds], DROPOUT))
        moved = np.flatnonzero(then != self._weights)
        self._move(moved, self._weights[moved], then[moved], self._shards[:1])

    def _move(self, rounds: Any, before: Any, after: Any, shards: Sequence[Shard]) -> None:
        """Changes those rounds' weights in the margins."""
        if len(rounds) and shards:
            forest = Forest.join([self.rounds[index] for index in rounds])
            old, new = (
                forest.with_weights(np.broadcast_to(each, len(rounds))).rounded(self.origin.grid)
                for each in (before, after)
            )
            self._add(dataclasses.replace(new, values=new.values - old.values), shards)

    def _grid(self, intercept: Floats) -> float:
        loss, visit = self._objective.loss, self._shard.visit
        largest = highest_of(visit, lambda block: np.abs(block.margins)) + np.abs(intercept).max()
        typical = 1.0
        if not (self._objective.classes or loss.has_log_link):

            def residuals(block: Block) -> Floats:
                return np.abs(block.labels - block.margins[0] - intercept[0])

            # The mean of exponents is not moved by a few huge labels. Nor is a robust loss.
            share = mean_of(visit, lambda block: residuals(block) > 0)
            exponents = mean_of(visit, lambda block: np.frexp(residuals(block))[1])
            typical = math.ldexp(1.0, round(exponents / share)) if share else 1.0
            largest += 0 if loss.has_no_curvature else highest_of(visit, residuals)
        finest = max(typical / 2**_FINE_BITS, largest / 2**_EXACT_BITS, 1e-200)
        return math.ldexp(1.0, math.frexp(finest)[1])


class Bagging(Boosting):
    """A forest. Every tree fits the labels themselves, and scoring takes their mean."""

    def _intercept(self, has_offsets: bool) -> Floats:
        if not self._objective.classes:
            return np.array([mean_of(self._shard.visit, lambda block: block.labels)])
        shares = class_shares(self._shard.visit, self._objective, self._params.scale_pos_weight)
        # Coarse, so that rounding the gradients cannot make a pure node look worth splitting.
        return on_grid(shares[-self._objective.n_outputs :], 2.0**-8)

    def _recipe(self) -> Recipe:
        return Recipe(MEANS, 0.0, self._params.scale_pos_weight, True, self.origin.intercept)


class AdaBoost(Boosting):
    """SAMME, which for two classes is discrete AdaBoost. A margin is a sum of votes."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._settles_later = True

    def _intercept(self, has_offsets: bool) -> Floats:
        return np.zeros(self._objective.n_outputs)

    def _recipe(self) -> Recipe:
        n_outputs = self._objective.n_outputs
        self._least = least = -highest_of(self._shard.visit, lambda block: -_own_votes(block))
        centers = np.zeros(n_outputs) if n_outputs > 1 else np.array([0.5])
        return Recipe(VOTES, least, self._params.scale_pos_weight, True, centers)

    def _settle(self, trees: list[Tree]) -> list[Tree]:
        (tree,), n_classes = trees, len(self._objective.classes)
        shares = tree.values if tree.values.shape[1] > 1 else 0.5 + tree.values * [-1, 1]
        covers = tree.statistics["cover"]
        wrong = math.fsum((covers * (1 - shares.max(axis=1)))[tree.is_leaf])
        error = wrong / covers[0] if covers[0] else 1.0
        if self._params.subsample < 1 or self._params.bootstrap:
            error = self._error_on_all_rows(shares.argmax(axis=1)[tree.is_leaf])
        error = max(_LEAST_ERROR, error)
        # A tree that is no better than chance gets no say.
        say = measures.log(max(1.0, (1 - error) / error * (n_classes - 1)))
        votes = np.eye(n_classes)[shares.argmax(axis=1)]
        votes = votes if tree.values.shape[1] > 1 else votes[:, 1:] - votes[:, :1]
        return [dataclasses.replace(tree, values=say * votes)]

    def _error_on_all_rows(self, choices: Any) -> float:
        """The error on a tree's own sample would give it too much say."""
        least, positive_weight = self._least, self._params.scale_pos_weight

        def weights(block: Block) -> Floats:
            own = measures.exps(least - _own_votes(block)).ravel()
            return own * np.where(block.labels == 1, positive_weight, 1.0)

        def wrong(block: Block) -> Floats:
            leaves = block.marks[0, :, 0]
            return weights(block) * (choices[leaves ^ leaves >> 31] != block.labels)

        return mean_of(self._shard.visit, wrong, MARKS) / mean_of(self._shard.visit, weights)


METHODS = {"dart": Dart, "forest": Bagging, "adaboost": AdaBoost}


def _add_marked(leaves: list[Floats], blocks: Iterable[Block]) -> None:
    for block in blocks:
        for output, values in enumerate(leaves):
            refits.add_marked(block.margins[output:], block.marks[output], values)


def _own_votes(block: Block) -> Floats:
    if len(block.margins) == 1:
        return block.margins[0] * (block.labels - 0.5)
    return np.take_along_axis(block.margins, block.labels.astype(np.intp)[None], axis=0)
