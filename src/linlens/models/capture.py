"""`linlens.torch.capture`: the activations of any module's named submodules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from linlens.errors import InputError
from linlens.geometry.pooling import checked_pooling
from linlens.models.batches import Batch, TensorFeed
from linlens.models.forward import evaluating
from linlens.models.hooks import HookPoint, read_states
from linlens.models.layers import Trace, require_submodule
from linlens.models.parts import frames_of, leading_tokens
from linlens.models.readout import Reader, Readout
from linlens.models.run_options import Options
from linlens.models.self_test import self_test


def capture(
    module: nn.Module,
    inputs: Any,
    layers: str | Sequence[str],
    *,
    pool: str | int | None,
    mask: Any = None,
    skip_first: bool = False,
    batch_size: int | None = None,
    feature_axis: int | None = None,
) -> dict[str, torch.Tensor]:
    """Run `module` on `inputs`, and return what each of `layers` gives, by name and on the CPU.

    Parameters
    ----------
    inputs : A tensor, a dict of the module's keyword arguments, or an iterable of such batches. Of a
        DataLoader's `(x, y)` pairs, x is taken.
    layers : Names from `module.named_modules()`. Of a submodule that runs twice, the first call is taken.
    pool : "mean", "max", "first", "last" or an index makes [N, D] of [B, T, D], and [N, C] of [B, C, H, W].
        None returns the activations as they are, and runs each batch as it is given.
    mask : [N, T], true at the positions to pool. The default is the inputs' `attention_mask`.
    skip_first : Leave the first position out of the pooling, and any register tokens after it.
    feature_axis : The axis that holds the features. By default it is found from the layers that make them.

    The module runs in evaluation mode, without gradients, and only as far as the last of `layers`. Whatever
    happens, its hooks and modes are left as they were. Pooled vectors pass the self-test of `embed`.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"The module is a {type(module).__name__}; expected a torch.nn.Module.")
    names = list(dict.fromkeys([layers] if isinstance(layers, str) else layers))
    if not names:
        raise InputError("No layers were given; expected names from the module's named_modules().")
    for name in names:
        require_submodule(module, name)
    Options(batch_size=batch_size)  # checks it
    if pool is None and (mask is not None or skip_first or batch_size):
        raise InputError("mask, skip_first and batch_size need a pooling, and pool is None. Leave them out.")
    points, parts = [HookPoint(name) for name in names], []
    sites: list[Readout] = []
    skipped = leading_tokens(module) if skip_first else 0
    with evaluating(module):
        for batch in _batches(inputs, mask):
            if pool is None:
                given = Batch((), batch) if isinstance(batch, Mapping) else Batch((torch.as_tensor(batch),))
                parts.append(
                    read_states(module, given, points, lambda _, tensor: tensor.to("cpu", copy=True))
                )
            else:
                reader = Reader(
                    module, TensorFeed(batch, mask, skip_first=skipped, frames=frames_of(module)), batch_size
                )
                if not parts:
                    trace = Trace(module, reader.feed.batch(reader.feed.order()[:1].tolist()), until=points)
                    chosen = trace.choose(names, feature_axis=feature_axis)
                    sites = [Readout(layer, checked_pooling(pool)) for layer in chosen]
                    self_test(reader, sites)
                    unpadded = reader.feed.unpadded
                reader.feed.unpadded = unpadded
                found = reader.read_all(sites)
                parts.append({site.layer.point: torch.from_numpy(found[site]) for site in sites})
    if not parts:
        raise InputError("There are no inputs; expected at least one batch.")
    return {point.module: _joined(point.module, [part[point] for part in parts]) for point in points}


def _batches(inputs: Any, mask: Any) -> Iterator[Any]:
    if isinstance(inputs, torch.Tensor | np.ndarray | Mapping):
        yield inputs
        return
    if mask is not None or isinstance(inputs, str) or not isinstance(inputs, Iterable):
        raise InputError(
            f"The inputs are a {type(inputs).__name__}; expected a tensor, a dict of tensors, or an iterable "
            "of such batches. Batches carry their own mask, as `attention_mask`."
        )
    for batch in inputs:
        yield batch[0] if isinstance(batch, tuple | list) and batch else batch


def _joined(name: str, parts: list[torch.Tensor]) -> torch.Tensor:
    shapes = sorted({tuple(part.shape[1:]) for part in parts})
    if len(shapes) > 1:
        raise InputError(
            f"Layer {name!r} gives shape {shapes[0]} for one batch's inputs and {shapes[1]} for another's; "
            "expected one shape. Pool it, or pad all batches to one length."
        )
    return parts[0] if len(parts) == 1 else torch.cat(parts)
