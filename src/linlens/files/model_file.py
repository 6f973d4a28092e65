"""The model file as a container: tensors, a JSON description, a format version and a checksum of them all."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from linlens.errors import InputError
from linlens.files.content import refusing_damage
from linlens.files.writing import MODEL_KEY, PathLike, atomic_path

# Raise this when an older release would misread a new file, and keep reading every earlier version.
# A file is written in the lowest version that holds its model.
FORMAT_VERSION = 3


def write_model_file(
    path: PathLike, description: Mapping[str, Any], tensors: Mapping[str, np.ndarray], version: int
) -> None:
    text = json.dumps(
        {**description, **({"format_version": version} if version > 1 else {})}, allow_nan=False
    )
    tensors = {
        name: np.array(values, values.dtype.newbyteorder("<"), order="C") for name, values in tensors.items()
    }
    metadata = {"format_version": str(version), MODEL_KEY: text, "sha256": _checksum(text, tensors)}
    try:
        whole = safetensors.numpy.save(tensors, metadata)
    except safetensors.SafetensorError as error:
        raise InputError(
            f"The model's names and labels do not fit in a safetensors header ({error})."
        ) from error
    with atomic_path(path) as temporary:
        temporary.write_bytes(whole)


def read_model_file(path: PathLike) -> tuple[Any, dict[str, np.ndarray]]:
    source = Path(path).expanduser()
    if not source.is_file():
        raise InputError("There is no such file; expected a model that 'fit -o', 'probe -o' or save wrote.")
    with source.open("rb") as stream:
        head = stream.read(9)
    if head[8:] != b"{":
        raise InputError(
            "This is not a linlens model, or its beginning is damaged; expected a file that 'fit -o', "
            "'probe -o' or save wrote. Pickles are never loaded. The order is: linlens predict MODEL DATA."
        )
    with refusing_damage("model"), safetensors.safe_open(source, "np") as file:
        metadata = file.metadata() or {}
        if MODEL_KEY not in metadata:
            raise InputError(
                "This safetensors file holds no linlens model; expected one that 'fit -o', 'probe -o' or "
                "save wrote."
            )
        if (version := int(metadata["format_version"])) > FORMAT_VERSION:
            raise InputError(
                f"The model has format version {version}, from a newer release; this one reads up to version "
                f"{FORMAT_VERSION}. Upgrade linlens."
            )
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        if version < 1 or metadata["sha256"] != _checksum(metadata[MODEL_KEY], tensors):
            raise ValueError("its checksum does not match its content")
        description = json.loads(metadata[MODEL_KEY])
        # From version 2 on it stands in the description too, where the checksum covers it.
        if description.get("format_version", 1) != version:
            raise ValueError("its version does not match its content")
        return description, tensors


def _checksum(text: str, tensors: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, values in sorted(tensors.items()):
        digest.update(json.dumps([name, values.dtype.name, values.shape]).encode())
        digest.update(values.tobytes())
    return digest.hexdigest()
