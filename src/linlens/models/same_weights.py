"""Whether a model in memory is a recipe's encoder. Its name cannot tell: it may have been trained since.

The start of every weight matrix is compared with the encoder's, which is read without loading that model.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import nn

from linlens.errors import InputError
from linlens.models.identity import folder_revision
from linlens.records.extraction import Recipe

Starts = dict[str, list[torch.Tensor]]  # under each ending of a weight's name, since wrappers add to it

_COMPARED_VALUES = 64


def require_same_weights(model: nn.Module, body: nn.Module, recipe: Recipe, encoder: Any) -> None:
    """`body` is the part of `model` that is read. `encoder` is a loaded model, a moved folder or None."""
    origin = getattr(model, "name_or_path", "") or type(model).__name__
    if isinstance(encoder, nn.Module):
        recorded, was_adapted = _starts(encoder.named_parameters()), _is_adapted(encoder)
    else:
        folder = _folder(str(encoder or recipe.model), recipe.revision)
        folder = folder or (_folder(origin, recipe.revision) if recipe.revision else None)
        recorded = _stored_starts(folder) if folder else {}
        was_adapted = folder is not None and (folder / "adapter_config.json").is_file()
    matches = [
        any(_is_equal(start, other) for other in recorded[name])
        for name, weight in body.named_parameters()
        if name in recorded and (start := _start(weight)) is not None
    ]
    if not matches:  # then the name is all that there is to go by
        is_named_so = _folder(origin, recipe.revision) if recipe.revision else recipe.model == origin
        matches = [bool(is_named_so) and not isinstance(encoder, nn.Module)]
    if not all(matches) or _is_adapted(model) != was_adapted:
        raise InputError(
            f"encoder_mismatch: the probe was fitted on {recipe.model}, and this {origin} does not have its "
            "weights, as far as can be told; expected the same model. Sweep this one. If the encoder's "
            "folder has moved, give its place: linlens.load(path, encoder=folder)."
        )


def _is_adapted(model: nn.Module) -> bool:
    return any(
        hasattr(type(part), "adapter_layer_names") for part in model.modules()
    )  # as PEFT's layers have


def _folder(name: str, revision: str | None) -> Path | None:
    """The folder that holds this revision's files, if they are on this machine."""
    from huggingface_hub import try_to_load_from_cache

    if (folder := Path(name).expanduser()).is_dir():
        return folder if revision in (None, folder.name) or revision == folder_revision(folder) else None
    with suppress(ValueError):  # it is no name on the hub
        if isinstance(config := try_to_load_from_cache(name, "config.json", revision=revision), str):
            return Path(config).parent
    return None


def _stored_starts(folder: Path) -> Starts:
    found = []
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            slices = ((name, file.get_slice(name)) for name in file.keys())  # noqa: SIM118
            found += [(name, each[:1]) for name, each in slices if len(each.get_shape()) == 2]
    return _starts(found)


def _starts(weights: Iterable[tuple[str, torch.Tensor]]) -> Starts:
    found: Starts = {}
    for name, weight in weights:
        if (start := _start(weight)) is not None:
            parts = name.split(".")
            for first in range(len(parts)):
                found.setdefault(".".join(parts[first:]), []).append(start)
    return found


def _start(weight: torch.Tensor) -> torch.Tensor | None:
    """None for a weight that is no matrix, or is quantised or offloaded."""
    is_plain = weight.ndim == 2 and weight.is_floating_point() and weight.itemsize > 1 and not weight.is_meta
    return weight.detach()[0, :_COMPARED_VALUES].cpu() if is_plain else None


def _is_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    """In the precision of either: a model may have been converted."""
    return torch.equal(first, second.to(first.dtype)) or torch.equal(first.to(second.dtype), second)
