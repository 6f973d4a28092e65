"""`linlens embed`: texts, images or sounds in, a feature file for each layer out."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from linlens.cli import output
from linlens.cli.data import check_outputs, pooling
from linlens.cli.flags import add_group, layer_choice, list_of
from linlens.cli.model_arguments import (
    add_model_arguments,
    inputs_of,
    kept_columns,
    options_of,
    read_inputs,
    selection_of,
)

if TYPE_CHECKING:
    from linlens.models.embed import Embedding
    from linlens.records.dataset import Dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--pool", metavar="HOW", type=pooling, required=True, help="mean, max, first, last or an index")
    add("--layer", metavar="N", type=list_of(layer_choice), default=[-1], help="or a submodule; 0,6 for both")
    add("--site", choices=("residual", "heads", "mlp"), default="residual", help="where in the block to read")
    add("--head", metavar="N", type=int, help="with --site heads: one head (all, side by side)")
    add("--feature-axis", metavar="N", type=int, help="of the layer's output, if the model does not show it")
    add("--random-weights", action="store_true", help="use the architecture as it is before training")
    add("--seed", metavar="N", type=int, default=0, help="for those weights (0)")
    add("-o", "--output", metavar="FILE", required=True, help="the .npz or .safetensors file to write")
    add_model_arguments(parser)
    add_group(parser, "what to store beside the features", "--keep")


def run(args: argparse.Namespace) -> int:
    options = options_of(args)
    from linlens.files.feature_file import require_feature_suffix
    from linlens.models.embed import embed_layers
    from linlens.records.result import flat_rows, plain

    require_feature_suffix(args.output)
    layers, named = list(dict.fromkeys(args.layer)), Path(args.output)
    paths = [
        str(named.with_stem(f"{named.stem}.layer{each}")) if layers[1:] else args.output for each in layers
    ]
    check_outputs(args, paths)
    dataset = read_inputs(args, need_labels=False, keep=args.keep)
    names = ("site", "head", "feature_axis", "role", "random_weights", "seed")
    chosen = {name: getattr(args, name) for name in names} | selection_of(args, dataset)
    if (args.spans or args.positions) and dataset.groups is None:
        dataset = _grouped_by_text(dataset)
    embeddings = embed_layers(args.model, inputs_of(dataset), layers, args.pool, options, **chosen)
    record = embeddings[0].extraction
    for note in record.notes:
        output.warning(note)
    for remark in embeddings[0].remarks:
        output.note(remark)
    dataset = replace(dataset, extras=kept_columns(dataset, args.keep))
    files = [_written(path, embedding, dataset) for path, embedding in zip(paths, embeddings, strict=True)]
    if args.csv:
        output.write_table(flat_rows(files), args.csv)
    if args.json:
        output.print_json({**files[0], "files": files, "extraction": plain(record)})
    if args.json or args.csv == "-":
        return 0
    labels = "no labels" if dataset.y is None else "labels"
    lines = [
        f"Wrote {file['output']}: {file['rows']:,} x {file['features']:,}, a vector per {record.kind}, with "
        f"{labels}.\n{record.model}, layer {file['layer']} ({file['layer_name']}), {args.pool} pooling; "
        f"{record.from_cache:,} rows came from the cache."
        for file in files
    ]
    passed = f"Self-test passed: batched and single vectors differ by {record.self_test:.1g} of their spread."
    output.print_result("\n".join([*lines, passed]))
    return 0


def _grouped_by_text(dataset: Dataset) -> Dataset:
    """Rows from one text share their context, so a probe must not find them on both sides of a split."""
    import numpy as np

    numbers: dict[str, int] = {}
    groups = np.array([numbers.setdefault(text, len(numbers)) for text in dataset.texts or ()])
    return replace(dataset, groups=groups) if len(numbers) < len(groups) else dataset


def _written(path: str, embedding: Embedding, dataset: Dataset) -> dict[str, Any]:
    from linlens.files.feature_file import write_features

    made = {**embedding.recipe.to_dict(), "layer_name": embedding.layer_name}
    write_features(
        path, embedding.X, replace(dataset, texts=embedding.texts or dataset.texts), made, dataset.extras
    )
    rows, features = embedding.X.shape
    return {"output": path, "rows": rows, "features": features, "normalized": embedding.normalized, **made}
