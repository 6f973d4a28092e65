"""`linlens embed`: texts, images or sounds in, a feature file for each layer out."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from linlens.cli import output
from linlens.cli.data import check_outputs
from linlens.cli.inputs import (
    inputs_of,
    kept_columns,
    options_of,
    read_inputs,
    selection_of,
)
from linlens.files.feature_file import require_feature_suffix, write_features
from linlens.records.dataset import Dataset
from linlens.records.result import flat_rows, plain

if TYPE_CHECKING:
    from linlens.models.embed import Embedding


def run(args: argparse.Namespace) -> int:
    options = options_of(args)
    from linlens.models.embed import embed_layers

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
    pool = "auto" if args.pool is None else args.pool
    embeddings = embed_layers(args.model, inputs_of(dataset), layers, pool, options, **chosen)
    record = embeddings[0].extraction
    output.warning(*record.notes)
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
        f"{labels}.\n{record.model}, layer {file['layer']} ({file['layer_name']}), {file['pool']} pooling; "
        f"{record.from_cache:,} rows came from the cache."
        for file in files
    ]
    passed = f"Self-test passed: batched and single vectors differ by {record.self_test:.1g} of their spread."
    output.print_result("\n".join([*lines, passed]))
    return 0


def _grouped_by_text(dataset: Dataset) -> Dataset:
    """Rows from one text share their context, so a probe must not find them on both sides of a split."""
    numbers: dict[str, int] = {}
    groups = np.array([numbers.setdefault(text, len(numbers)) for text in dataset.texts or ()])
    return replace(dataset, groups=groups) if len(numbers) < len(groups) else dataset


def _written(path: str, embedding: Embedding, dataset: Dataset) -> dict[str, Any]:
    made = {**embedding.recipe.to_dict(), "layer_name": embedding.layer_name}
    write_features(
        path, embedding.X, replace(dataset, texts=embedding.texts or dataset.texts), made, dataset.extras
    )
    rows, features = embedding.X.shape
    return {"output": path, "rows": rows, "features": features, "normalized": embedding.normalized, **made}
