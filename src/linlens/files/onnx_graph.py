"""A stored model as an ONNX graph: everything after the encoder, from raw features to labels.

The input is float32 unless a feature's offset needs more digits, and all that follows is float64 as in
linlens. Only the standard operator set is used, and only what ONNX Runtime 1.19 has in float64.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from linlens._version import __version__
from linlens.data.feature_map import FeatureMap
from linlens.errors import InputError
from linlens.files.model_description import StoredModel
from linlens.fitting.abstention import Scope
from linlens.fitting.head import Head
from linlens.geometry.scores import HOPELESS_OFFSET, LARGE_OFFSET, intercept_at
from linlens.records.dataset import Choices
from linlens.records.result import plain
from linlens.records.text import size_in_words
from linlens.rows.views.monomials import Monomials

INPUT = "features"
# Those of ONNX 1.12, which runtimes since 2022 read.
_OPSET, _IR_VERSION = 17, 8
MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the names
# scikit-learn's Normalizer leaves a row as it is where its norm is below this.
_NEGLIGIBLE_NORM = 10 * float(np.finfo(np.float64).eps)


class Graph:
    """Nodes in order. An operand is the name of an earlier value, or an array, which becomes a constant."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.outputs: list[Any] = []
        self._bytes = 0

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        result = f"{self._prefix}{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def output(self, name: str, value: str, dtype: Any, columns: int | None) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.outputs.append(
            helper.make_tensor_value_info(name, kind, ["rows", columns][: 2 if columns else 1])
        )

    def _constant(self, values: Any) -> str:
        array = np.asarray(values)
        self._bytes += array.nbytes
        if self._bytes > MOST_BYTES:
            raise InputError(
                f"The model needs over {size_in_words(MOST_BYTES)} as ONNX, which is all that one file can "
                "hold. Lower the degree, or serve it with linlens.load."
            )
        self.constants.append(numpy_helper.from_array(array, f"{self._prefix}constant_{len(self.constants)}"))
        return str(self.constants[-1].name)


def onnx_model(stored: StoredModel, dtype: str | None = None) -> onnx.ModelProto:
    """Outputs: `scores`; for a classifier `labels`; and for logistic regression `probabilities`.

    A model that may refuse a row adds `abstained`, and `labels` then has its best guess.

    `dtype` is the input's, and by default the narrower of float32 and float64 that keeps the model's answers.
    """
    graph, last = Graph(), stored.last
    x = graph("Cast", INPUT, to=TensorProto.DOUBLE)
    if stored.choices.missing in ("mean", "indicator") and stored.choices.fill:
        x = _filled(graph, x, stored.choices)
    for kind, parameters, fitted in stored.steps:
        x = _step(graph, x, kind, parameters, fitted)
    if last.feature_map is not None:
        x = _mapped(graph, x, last.feature_map)
    mapped = x
    weights, intercept = (np.asarray(each, np.float64) for each in (last.coef.T, last.intercept))
    if last.offset is not None:
        x, intercept = graph("Sub", x, last.offset), intercept_at(last.offset, last.coef, intercept)
    elif last.cancellation() > HOPELESS_OFFSET:
        raise InputError(
            f"The model's intercept is {abs(intercept).max():.2g}, and the file does not say which feature's "
            "offset it cancels, so the graph's scores would lose their digits. Fit the model again."
        )
    _outputs(graph, graph("Add", graph("MatMul", x, weights), intercept), last)
    if last.scope is not None:
        graph.output("abstained", _abstained(graph, mapped, last.scope), np.bool_, None)

    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or _input_type(stored)))
    features = helper.make_tensor_value_info(INPUT, kind, ["rows", stored.n_features])
    model = helper.make_model(
        helper.make_graph(graph.nodes, last.estimator, [features], graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="linlens",
        producer_version=__version__,
    )
    known: dict[str, Any] = {
        "encoder": stored.encoder,
        "steps": input_steps(stored),
        "classes": last.classes,
        "feature_names": _feature_names(stored),
    }
    known |= {"threshold": last.threshold, "positive": last.positive_label}
    known["targets"] = stored.target_names if last.many_targets else None
    helper.set_model_props(model, {key: json.dumps(plain(it)) for key, it in known.items() if it is not None})
    onnx.checker.check_model(model, full_check=True)
    return model


def _input_type(stored: StoredModel) -> str:
    scalings = [(fitted.get("mean_"), fitted.get("scale_")) for *_, fitted in stored.steps]
    if feature_map := stored.last.feature_map:
        scalings.append((feature_map.center, feature_map.spread))
    known = [pair for pair in scalings if pair[0] is not None and pair[1] is not None]
    if any(kind == "Normalizer" for kind, *_ in stored.steps[:1]):
        known = []  # a ratio of lengths lies near 1 with no offset in the input
    return "float64" if stored.last.cancellation(*known) >= LARGE_OFFSET else "float32"


def input_steps(stored: StoredModel) -> list[str]:
    """Everything that the caller must do to make the graph's input, in words and in order."""
    steps = [] if stored.encoder is None else stored.encoder.steps()
    if (pool := stored.choices.pool if stored.last.pool is None else stored.last.pool) is not None:
        steps.append(f"pool the tokens by {pool!r}, leaving out the padding")
    codings = {
        "category": "give each category of {} a 0/1 feature",
        "date": "write {} as days since 1970-01-01, in UTC",
        "missing": "pass 0 for the was-missing feature of {}",
    }
    for kind, coding in codings.items():
        if names := [repr(column.name) for column in stored.choices.columns if column.kind == kind]:
            steps.append(coding.format(", ".join(names)))
    return steps


def _feature_names(stored: StoredModel) -> list[str] | None:
    return [name for column in stored.choices.columns for name in column.feature_names] or None


def _filled(graph: Graph, x: str, choices: Choices) -> str:
    """A NaN gets the training mean, and switches on its column's was-missing feature, which come last."""
    gaps, width, flags = graph("IsNaN", INPUT), len(choices.fill), len(choices.indicators)
    x = graph("Where", gaps, np.array(choices.fill, np.float64), x)
    if not flags:
        return x
    starts = np.cumsum([0, *(column.width for column in choices.columns)])
    ends = dict(pairwise(starts.tolist()))
    watched = np.zeros((width, flags))
    for flag, first in enumerate(choices.indicators):
        watched[first : ends.get(first, first + 1), flag] = 1
    missed = graph("Greater", graph("MatMul", graph("Cast", gaps, to=TensorProto.DOUBLE), watched), 0.0)
    own, given = (graph("Slice", x, [a], [b], [1]) for a, b in ((0, width - flags), (width - flags, width)))
    return graph("Concat", own, graph("Where", missed, 1.0, given), axis=1)


def _step(graph: Graph, x: str, kind: str, parameters: Mapping[str, Any], fitted: Mapping[str, Any]) -> str:
    match kind:
        case "StandardScaler":
            if parameters["with_mean"]:
                x = graph("Sub", x, fitted["mean_"].astype(np.float64))
            return graph("Div", x, fitted["scale_"].astype(np.float64)) if parameters["with_std"] else x
        case "Normalizer":
            return _normalized(graph, x, parameters["norm"], _NEGLIGIBLE_NORM)
        case "Eraser" if not len(fitted["filters_"]):
            return x
        case "Eraser":
            readings = graph("MatMul", graph("Sub", x, fitted["mean_"]), fitted["filters_"].T)
            return graph("Sub", x, graph("MatMul", readings, fitted["patterns_"]))
        case "RadialBasis":
            return graph("Concat", graph("ReduceSumSquare", x, axes=[1]), x, axis=1)
        case "PolynomialBasis":
            shape = fitted["n_features_in_"], parameters["degree"], parameters["interaction_only"]
            x = _expanded(graph, x, Monomials(*shape))
            return graph("Pad", x, [0, 1, 0, 0], 1.0) if parameters["include_bias"] else x
    raise InputError(f"A {kind} step cannot be written as ONNX. Serve this model with linlens.load.")


def _mapped(graph: Graph, x: str, feature_map: FeatureMap) -> str:
    if feature_map.scale == "standard":
        x = graph("Div", graph("Sub", x, feature_map.center), feature_map.spread)
    elif feature_map.scale == "unit":
        x = _normalized(graph, x, "l2", float(np.finfo(np.float64).tiny))
    return _expanded(graph, x, Monomials(feature_map.n_features, feature_map.degree))


def _normalized(graph: Graph, x: str, norm: str, negligible: float) -> str:
    if norm == "l2":
        lengths = graph("Sqrt", graph("ReduceSumSquare", x, axes=[1]))
    elif norm == "l1":
        lengths = graph("ReduceSum", graph("Abs", x), [1])
    else:
        lengths = graph("ReduceMax", graph("Abs", x), axes=[1])
    return graph("Div", x, graph("Where", graph("Less", lengths, negligible), 1.0, lengths))


def _expanded(graph: Graph, x: str, monomials: Monomials) -> str:
    """Each degree is a feature times a monomial of the degree below, both picked by index."""
    degrees = [x]
    for level in monomials.levels[1:]:
        first = np.repeat(np.arange(monomials.variables), np.diff(level.starts))
        rest = np.arange(level.size) + np.subtract(level.tails, level.starts[:-1])[first]
        if level.size:
            factors = graph("Gather", x, first, axis=1), graph("Gather", degrees[-1], rest, axis=1)
            degrees.append(graph("Mul", *factors))
    return graph("Concat", *degrees, axis=1) if degrees[1:] else x


def _outputs(graph: Graph, scores: str, model: Head) -> None:
    """`Head.decide` and `Head.probabilities`, in the shapes that the estimators give."""
    width = len(model.coef)
    flat = graph("Squeeze", scores, [1]) if width == 1 else scores
    graph.output("scores", flat, np.float64, None if width == 1 else width)
    if model.classes is None:
        return
    labels = _labels(model.classes.ravel())
    if model.many_targets or width == 1:
        codes = graph("Cast", graph("Greater", flat, float(model.threshold or 0)), to=TensorProto.INT64)
        codes = graph("Add", codes, 2 * np.arange(width))  # target t's labels stand at 2 t and 2 t + 1
    else:
        codes = graph("ArgMax", scores, axis=1, keepdims=0)
    graph.output(
        "labels", graph("Gather", labels, codes), labels.dtype, width if model.many_targets else None
    )
    if model.probabilistic and model.many_targets:
        graph.output("probabilities", graph("Sigmoid", scores), np.float64, width)
    elif model.probabilistic:
        logits = graph("Pad", scores, [0, 1, 0, 0], 0.0) if width == 1 else scores
        graph.output("probabilities", graph("Softmax", logits, axis=1), np.float64, len(labels))


def _abstained(graph: Graph, x: str, scope: Scope) -> str:
    """`Scope.familiarity` below zero."""
    origin = scope.centers.mean(axis=0)
    x, centers = graph("Sub", x, origin), scope.centers - origin
    nearness = graph("Add", graph("MatMul", x, 2 * centers.T), scope.limits - np.sum(centers**2, axis=1))
    nearest = graph("ReduceMax", nearness, axes=[1], keepdims=0)
    return graph("Less", nearest, graph("ReduceSumSquare", x, axes=[1], keepdims=0))


def _labels(classes: np.ndarray) -> np.ndarray:
    """Numbers and Booleans keep their type. ONNX has no dates, so all else is text."""
    typed = np.array(classes.tolist()) if classes.dtype == object else classes
    return typed if typed.dtype.kind in "biuf" else np.array([str(plain(one)) for one in classes], object)
