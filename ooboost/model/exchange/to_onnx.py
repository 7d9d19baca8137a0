"""Writes an ONNX graph, which takes raw columns and gives what `predict` does."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from ooboost.errors import ParameterError, import_extra
from ooboost.model.ensemble import Ensemble
from ooboost.model.exchange import plain
from ooboost.model.tree import Forest
from ooboost.schema import Feature, Schema

_ML = "ai.onnx.ml"
# The later tree operator has sets, but onnxruntime copies a subtree for each of their members.
_OPSETS, _IR_VERSION = {"": 15, _ML: 3}, 8
_MOST_BYTES = 2**31 - 1
_MATRIX, _OUTPUT, _ROWS = "input", "prediction", "rows"


class _Graph:
    def __init__(self, taken: set[str]) -> None:
        self._onnx, self._taken = import_extra("onnx", "onnx"), taken
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []

    def name(self, wanted: str) -> str:
        """One that no column has."""
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def add(self, operator: str, *inputs: Any, to: type | None = None, **attributes: Any) -> str:
        """An input that is not a name is a constant."""
        helper, tensor = self._onnx.helper, self._onnx.numpy_helper.from_array
        names = [
            each if isinstance(each, str) else self.add("Constant", value=np.asarray(each))
            for each in inputs
        ]
        attributes = {
            key: tensor(each) if isinstance(each, np.ndarray) else each
            for key, each in attributes.items()
        }
        if to is not None:
            attributes["to"] = helper.np_dtype_to_tensor_dtype(np.dtype(to))
        output = self.name(f"{operator}_{len(self._nodes)}")
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def take(self, name: str, dtype: type, *width: int) -> str:
        self._inputs.append(self._describe(name, dtype, width))
        return name

    def _describe(self, name: str, dtype: type, width: Sequence[int]) -> Any:
        helper = self._onnx.helper
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, [_ROWS, *width])

    def finish(self, width: Sequence[int], facts: dict[str, str]) -> Any:
        """The last node gives the result."""
        helper = self._onnx.helper
        output = self._nodes[-1].output[0] = self.name(_OUTPUT)
        outputs = [self._describe(output, np.float32, width)]
        model = helper.make_model(
            helper.make_graph(self._nodes, "ooboost", self._inputs, outputs),
            opset_imports=[helper.make_opsetid(*each) for each in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="ooboost",
        )
        helper.set_model_props(model, facts)
        return model


def write_onnx(ensemble: Ensemble, file: IO[bytes]) -> None:
    schema, objective, model = ensemble.schema, ensemble.objective, plain.make_plain(ensemble)
    names = {feature.name for feature in schema.features}
    if "" in names:
        raise ParameterError("ONNX cannot express a column without a name.")
    graph = _Graph(names | {schema.offset or "", schema.exposure or ""})
    nodes = model.forest.nodes
    used = np.unique(nodes["feature"][nodes["left"] != 0]).tolist() or [0]
    margins = graph.add(
        "TreeEnsembleRegressor",
        _read_features(graph, schema, used),
        domain=_ML,
        n_targets=len(model.intercept),
        base_values_as_tensor=model.intercept,
        **_describe_trees(model.forest, schema.features, used),
    )
    for role in ("offset", "exposure"):
        if (name := schema.roles[role]) is not None:
            own = graph.take(graph.name(role) if name == f"({role})" else name, np.float32)
            shift = graph.add("Log", own) if role == "exposure" else own
            shift = graph.add("Mul", shift, np.float32(objective.log_odds(np.ones(()))))
            margins = graph.add("Add", margins, graph.add("Unsqueeze", shift, [1]))
    response = _respond(graph, margins, model.link)
    width = [len(objective.classes)] * objective.has_response_per_class
    if width and objective.n_outputs == 1:
        if model.link == plain.LOGIT:
            first = _respond(graph, graph.add("Neg", margins), model.link)
        else:
            first = graph.add("Sub", np.float32(1), response)
        graph.add("Concat", first, response, axis=1)
    elif not width:
        graph.add("Squeeze", response, [1])
    facts = {"objective": objective.loss.name, "classes": json.dumps(objective.classes)}
    finished = graph.finish(width, facts)
    if finished.ByteSize() > _MOST_BYTES:
        raise ParameterError("An ONNX file holds at most 2GB, and this model needs more.")
    file.write(finished.SerializeToString())


def _respond(graph: _Graph, margins: str, link: str) -> str:
    if link == plain.LOGIT:
        # The runtime's own sigmoid is too coarse near 0.
        odds = graph.add("Exp", graph.add("Neg", margins))
        return graph.add("Reciprocal", graph.add("Add", odds, np.float32(1)))
    return graph.add({plain.LOG: "Exp", plain.SOFTMAX: "Softmax"}.get(link, "Identity"), margins)


def _as_numbers(levels: Sequence[str]) -> list[float] | None:
    """If float32 can tell them all apart."""
    with contextlib.suppress(ValueError), np.errstate(over="ignore"):
        numbers = np.array(levels, float).astype(np.float32)
        if len(np.unique(numbers[np.isfinite(numbers)])) == len(levels):
            return list(numbers.tolist())
    return None


def _read_features(graph: _Graph, schema: Schema, used: list[int]) -> str:
    """The used ones, as a float64 matrix. Missing and unknown levels share a last code."""
    features, matrix = schema.features, plain.matrix_columns(schema)
    sentinels = plain.missing_numbers(schema)
    keys = [_as_numbers(each.levels or ()) for each in features] if matrix else [None]
    types = {"text": object, "timestamp": np.float64, "duration": np.float64}
    if matrix is None or None in keys or any(types.get(f.kind) is np.float64 for f in features):
        matrix = None
        for feature in features:
            graph.take(feature.name, types.get(feature.kind, np.float32))
    else:
        whole = graph.take(graph.name(_MATRIX), np.float32, matrix[1])
        if not any(features[index].levels is not None or sentinels[index] for index in used):
            chosen = graph.add("Gather", whole, [matrix[0][index] for index in used], axis=1)
            return graph.add("Cast", chosen, to=np.float64)
    columns = []
    for index in used:
        feature, dtype = features[index], types.get(features[index].kind, np.float32)
        column = graph.add("Gather", whole, matrix[0][index], axis=1) if matrix else feature.name
        if feature.levels is not None:
            # The operator wants at least one key, and no level is empty or NaN.
            levels = feature.levels or ("",)
            own: Any = (
                {"keys_floats": keys[index] or [np.nan]} if matrix else {"keys_strings": levels}
            )
            codes: Any = {"values_int64s": range(len(levels)), "default_int64": len(levels)}
            column = graph.add("LabelEncoder", column, domain=_ML, **own, **codes)
        for number in sentinels[index]:
            is_missing = graph.add("Equal", column, np.array(number, dtype))
            column = graph.add("Where", is_missing, np.array(np.nan, dtype), column)
        columns.append(graph.add("Unsqueeze", graph.add("Cast", column, to=np.float64), [1]))
    return graph.add("Concat", *columns, axis=1)


def _describe_trees(forest: Forest, features: Sequence[Feature], used: list[int]) -> dict[str, Any]:
    """A split on levels is a chain of comparisons, which all lead to one child."""
    lists: dict[str, list[Any]] = defaultdict(list)
    columns = {feature: column for column, feature in enumerate(used)}
    fields = ("treeids", "nodeids", "modes", "featureids", "values_as_tensor", "truenodeids")
    node_lists = [lists[f"nodes_{name}"] for name in (*fields, "falsenodeids")]
    node_lists.append(lists["nodes_missing_value_tracks_true"])

    def add_node(*values: Any) -> None:
        for own, value in zip(node_lists, values, strict=True):
            own.append(value)

    for index in range(len(forest)):
        tree = forest[index]
        n_ids = len(tree.nodes)
        for at, (threshold, feature, left, _, n_bytes, missing_left) in enumerate(
            tree.nodes.tolist()
        ):
            if not left:
                add_node(index, at, "LEAF", 0, 0.0, 0, 0, 0)
                for output, value in enumerate(tree.values[at].tolist(), tree.output):
                    lists["target_treeids"].append(index)
                    lists["target_nodeids"].append(at)
                    lists["target_ids"].append(output)
                    lists["target_weights_as_tensor"].append(value)
            elif not n_bytes:
                sides = (left, left + 1, missing_left)
                add_node(index, at, "BRANCH_LT", columns[feature], threshold, *sides)
            else:
                listed = plain.present_side(tree.nodes[at], tree.level_sets)
                match, rest = left + missing_left, left + 1 - missing_left
                n_codes = len(features[feature].levels or ()) + 1
                if 2 * len(listed) > n_codes or not len(listed):
                    listed, match, rest = np.setdiff1d(np.arange(n_codes), listed), rest, match
                chain = [at, *range(n_ids, n_ids + len(listed) - 1), rest]
                n_ids += len(listed) - 1
                for own, later, code in zip(chain, chain[1:], listed.tolist(), strict=False):
                    add_node(index, own, "BRANCH_EQ", columns[feature], code, match, later, 0)
    return {
        name: np.array(each, float) if name.endswith("tensor") else each
        for name, each in lists.items()
    }
