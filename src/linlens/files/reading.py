"""One `read` for every format."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from linlens.records.dataset import Choices, Dataset


def read(path: Any, *, label: str | None = None, groups: str | None = None, **options: Any) -> Dataset:
    path = Path(path)
    keep = options.get("keep", ())
    if path.suffix == ".npy":
        y = np.load(options["labels"]) if options.get("labels") else None
        return Dataset(np.load(path, mmap_mode="r"), y, paths=(path,))
    if path.suffix == ".npz":
        arrays = np.load(path)
        return Dataset(
            arrays["X"],
            arrays.get(label or "y"),
            groups=arrays[groups] if groups else None,
            mask=arrays.get("mask"),
            extras={name: arrays[name] for name in keep},
            paths=(path,),
        )
    if path.suffix == ".csv":
        import polars as pl

        frame = pl.read_csv(path, infer_schema_length=None)
        label = label or (options["like"].choices.label if options.get("like") else None)
        names = [name for name in frame.columns if name not in (label, groups, *keep)]
        return Dataset(
            frame.select(names).to_numpy().astype(float),
            np.array(frame[label].to_list()) if label else None,
            names,
            groups=frame[groups].to_numpy() if groups else None,
            choices=Choices(label=label),
            paths=(path,),
        )
    from sklearn.datasets import load_svmlight_file

    return Dataset(*load_svmlight_file(str(path)), paths=(path,))


def read_for_command(path: Any, *, need_labels: bool, **options: Any) -> Dataset:
    return read(path, **options)
