"""`linlens export`: a saved model as an ONNX graph of its head, or as a bundle with its encoder."""

from __future__ import annotations

import argparse
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from linlens.cli import output
from linlens.cli.data import check_outputs, read_data
from linlens.cli.saved_model import front_of
from linlens.errors import InputError, MissingExtraError
from linlens.files.model_description import StoredModel, read_stored
from linlens.files.writing import atomic_path
from linlens.models.run_options import require_torch_extra
from linlens.records.export import Export, GraphValue
from linlens.records.result import Result
from linlens.records.text import first_few


def run(args: argparse.Namespace) -> int:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript") if args.bundle else ("onnx",))):
        raise MissingExtraError.naming("onnx", "linlens export")
    if args.input_type if args.bundle else args.data or args.encoder:
        raise InputError("--input-type goes with -o, and --int8 and --encoder with --bundle. Leave it out.")
    if args.text and not args.data:
        raise InputError("--text was given without --int8 DATA, whose column it names. Give both or neither.")
    check_outputs(args)
    result = (_bundle if args.bundle else _graph)(read_stored(args.model), args)
    output.show(result, args)
    output.write_report(result, args.html)
    return 0


def _bundle(stored: StoredModel, args: argparse.Namespace) -> Result:
    require_torch_extra("A bundle")
    texts = args.data and read_data(args, need_labels=False, text=args.text or True).texts
    if args.data and texts is None:
        raise InputError(f"{args.data} holds no texts; expected a column of them. Name it with --text COL.")
    from linlens.bundle.export import export_bundle

    front, folder = front_of(stored, args.model), Path(args.bundle).expanduser()
    return export_bundle(stored, front, folder, texts, args.encoder, args.trust_remote_code)


def _graph(stored: StoredModel, args: argparse.Namespace) -> Result:
    from linlens.files.onnx_graph import onnx_model

    model = onnx_model(stored, args.input_type)
    with atomic_path(args.output) as temporary:
        temporary.write_bytes(model.SerializeToString())
    inputs, outputs = (tuple(map(_value, side)) for side in (model.graph.input, model.graph.output))
    return Export(args.output, inputs, outputs, _notes(stored))


def _value(info: Any) -> GraphValue:
    from onnx import helper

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
