"""An ONNX graph's weights in 8 bits, such that no answer depends on the other texts of its batch.

ONNX Runtime's dynamic quantisation gives a whole batch one scale. Here each token has its own. Before that,
each input channel is divided by a factor that its row of the weights takes up, so that a few large channels
do not set the scale for all (SmoothQuant; Xiao et al., 2023). The weights are rounded a row at a time, and
the later rows make up for the error (GPTQ; Frantar et al., 2023).
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from scipy import linalg

from linlens.bundle.classifier import session_of
from linlens.files.onnx_graph import Graph

_LARGEST = 127
_ZERO = np.uint8(128)  # processors multiply unsigned activations by signed weights
# The share of the channels' imbalance that moves to the weights. It is over SmoothQuant's half, because the
# weights' rounding is made up for and the activations' is not.
_SMOOTHING = 0.7
# Of the mean of the Gram matrix's diagonal: a few hundred texts leave some directions unseen.
_DAMPING = 0.05
_ROWS_AT_ONCE = 128
_SMALLEST_SCALE = np.float32(1e-30)
_SMALLEST_TABLE = 2**16  # numbers; smaller tables of embeddings would save nothing


def quantized(model: onnx.ModelProto, calibration: Iterable[Mapping[str, np.ndarray]]) -> onnx.ModelProto:
    """`calibration` holds inputs of the graph. What follows the `states` stays as it is."""
    weights = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    matrices = {name for name, each in weights.items() if each.ndim == 2 and each.dtype == np.float32}
    products: dict[str, list[Any]] = {}  # by their input, which queries, keys and values share
    tables = []
    for node in _nodes_before(model, "states"):
        if node.op_type in ("MatMul", "Gemm") and node.input[1] in matrices:
            products.setdefault(node.input[0], []).append(node)
        elif node.op_type == "Gather" and node.input[0] in matrices and not _attribute(node, "axis"):
            tables += [node] * (weights[node.input[0]].size >= _SMALLEST_TABLE)

    graph, results = Graph("int8_"), {}
    for name, (largest, gram) in _statistics(model, list(products), calibration).items():
        own = [weights[node.input[1]] for node in products[name]]
        own = [W.T if _attribute(node, "transB") else W for W, node in zip(own, products[name], strict=True)]
        factors = _smoothing(largest, np.abs(np.hstack(own)).max(1))
        x, token_scales = _by_token(graph, graph("Mul", name, 1 / factors), len(factors))
        feedback = _feedback(gram / np.outer(factors, factors))
        for node, W in zip(products[name], own, strict=True):
            rounded, scales = _rounded(W * factors[:, None], feedback)
            y = graph("MatMulIntegerToFloat", x, rounded, token_scales, scales, _ZERO, domain="com.microsoft")
            results[node.output[0]] = graph("Add", y, node.input[2]) if node.input[2:] else y
    for node in tables:
        table, ids = weights[node.input[0]], node.input[1]
        scales = _scales(table, axis=1)[:, None]
        rows = graph(
            "Cast", graph("Gather", np.rint(table / scales).astype(np.int8), ids), to=TensorProto.FLOAT
        )
        results[node.output[0]] = graph("Mul", rows, graph("Gather", scales, ids))
    return _replaced(model, graph, results)


def _statistics(
    model: onnx.ModelProto, names: list[str], calibration: Iterable[Mapping[str, np.ndarray]]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each named value's largest size in every channel, and its Gram matrix."""
    outputs = len(model.graph.output)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = session_of(model.SerializeToString(), threads=1)
    del model.graph.output[outputs:]
    found: dict[str, Any] = dict.fromkeys(names, (0, 0))
    for inputs in calibration:
        for name, values in zip(names, session.run(names, inputs), strict=True):
            x, (largest, gram) = values.reshape(-1, values.shape[-1]), found[name]
            found[name] = np.maximum(largest, np.abs(x).max(0)), gram + x.T @ x
    return found


def _smoothing(activations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A channel that calibration found quiet may not stay so, and is not made larger than a typical one."""
    floored = [np.maximum(each, max(np.median(each) / 4, 1e-6)) for each in (activations, weights)]
    return (floored[0] ** _SMOOTHING / floored[1] ** (1 - _SMOOTHING)).astype(np.float32)


def _by_token(graph: Graph, x: str, channels: int) -> tuple[str, str]:
    largest = graph("Max", graph("ReduceMax", x, [-1]), graph("Neg", graph("ReduceMin", x, [-1])))
    scales = graph("Max", graph("Div", largest, np.float32(_LARGEST)), _SMALLEST_SCALE)
    zeros = graph("Expand", _ZERO, graph("Shape", scales))
    return graph("QuantizeLinear", x, scales, zeros, axis=-1, block_size=channels), scales


def _scales(values: np.ndarray, axis: int) -> np.ndarray:
    return np.maximum(np.abs(values).max(axis) / _LARGEST, _SMALLEST_SCALE)


def _feedback(gram: np.ndarray) -> np.ndarray:
    """Row j has the share of its rounding error that each later row takes: U of inverse(gram) = U'U."""
    damped = gram + np.eye(len(gram)) * max(_DAMPING * np.diag(gram).mean(), 1e-30)
    reversed_factor = linalg.cholesky(damped[::-1, ::-1], lower=True)
    upper = linalg.lapack.dtrtri(reversed_factor, lower=True)[0][::-1, ::-1]
    return (upper / np.diag(upper)[:, None]).astype(np.float32)


def _rounded(W: np.ndarray, feedback: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scales = _scales(W, axis=0)
    wanted, rounded, errors = W / scales, np.empty(W.shape, np.int8), np.empty(W.shape, np.float32)
    for start in range(0, len(W), _ROWS_AT_ONCE):
        block = slice(start, start + _ROWS_AT_ONCE)
        for j, row in enumerate(wanted[block] - feedback[:start, block].T @ errors[:start], start):
            row -= feedback[start:j, j] @ errors[start:j]
            rounded[j] = np.rint(row).clip(-_LARGEST, _LARGEST)
            errors[j] = row - rounded[j]
    return rounded, scales


def _attribute(node: Any, name: str) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), None)


def _nodes_before(model: onnx.ModelProto, value: str) -> list[Any]:
    needed, nodes = {value}, []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def _replaced(model: onnx.ModelProto, graph: Graph, results: Mapping[str, str]) -> onnx.ModelProto:
    """`results` says which of the new graph's values stands for each of the model's."""
    from onnx_ir import from_proto, to_proto
    from onnx_ir.passes.common import RemoveUnusedNodesPass

    kept = [node for node in model.graph.node if node.output[0] not in results]
    links = [helper.make_node("Identity", [new], [old]) for old, new in results.items()]
    constants = [*model.graph.initializer, *graph.constants]
    ends = model.graph.input, model.graph.output
    joined = helper.make_graph([*kept, *graph.nodes, *links], model.graph.name, *ends, constants)
    operators = [*model.opset_import, helper.make_opsetid("com.microsoft", 1)]
    result = from_proto(helper.make_model(joined, opset_imports=operators, ir_version=model.ir_version))
    result.graph.sort()
    result.metadata_props.update({each.key: each.value for each in model.metadata_props})
    return to_proto(RemoveUnusedNodesPass()(result).model)
