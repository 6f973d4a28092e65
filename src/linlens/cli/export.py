"""`linlens export`: everything after a saved model's encoder, as ONNX."""

from __future__ import annotations

import argparse
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from linlens.cli import output
from linlens.cli.data import check_outputs
from linlens.errors import MissingExtraError
from linlens.records.text import first_few

if TYPE_CHECKING:
    from linlens.files.model_description import StoredModel
    from linlens.records.export import GraphValue


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="what 'fit -o', 'probe -o', 'sweep -o' or linlens.save wrote")
    add("-o", "--output", metavar="FILE.onnx", required=True, help="the ONNX file to write")
    add("--input-type", choices=("float32", "float64"), help="default float32, unless an offset needs more")
    add("--html", metavar="FILE", help="a page on the graph's input and outputs")


def run(args: argparse.Namespace) -> int:
    if find_spec("onnx") is None:
        raise MissingExtraError.naming("onnx", "linlens export")
    check_outputs(args)
    from linlens.files.model_description import read_stored
    from linlens.files.onnx_graph import onnx_model
    from linlens.files.writing import atomic_path
    from linlens.records.export import Export

    stored = read_stored(args.model)
    model = onnx_model(stored, args.input_type)
    with atomic_path(args.output) as temporary:
        temporary.write_bytes(model.SerializeToString())
    inputs, outputs = (tuple(map(_value, side)) for side in (model.graph.input, model.graph.output))
    result = Export(args.output, inputs, outputs, _notes(stored))
    output.show(result, args)
    output.write_report(result, args.html)
    return 0


def _value(info: Any) -> GraphValue:
    from onnx import helper

    from linlens.records.export import GraphValue

    tensor = info.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    shape = ", ".join(axis.dim_param or str(axis.dim_value) for axis in tensor.shape.dim)
    return GraphValue(info.name, "string" if dtype == "object" else dtype, f"[{shape}]")


def _notes(stored: StoredModel) -> tuple[str, ...]:
    from linlens.files.onnx_graph import input_steps

    columns = stored.choices.columns
    notes = [
        f"Before the graph, step {number}: {step}." for number, step in enumerate(input_steps(stored), 1)
    ]
    if names := [name for column in columns for name in column.feature_names]:
        notes.append(f"The features, in order: {first_few(names)}. The file's metadata lists them.")
    return tuple(notes)
