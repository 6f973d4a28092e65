"""`linlens.torch.capture`: the activations of any module's named submodules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from linlens.errors import InputError
from linlens.extract.batches import Batch, TensorFeed
from linlens.extract.hooks import Tap, evaluating
from linlens.extract.layers import Layer, require_submodule
from linlens.extract.readout import Pooling, PoolingSite, Reader
from linlens.extract.run_options import Options
from linlens.extract.self_test import self_test
from linlens.geometry.pooling import checked_pooling


def capture(
    module: nn.Module,
    inputs: Any,
    layers: str | Sequence[str],
    *,
    pool: str | int | None,
    mask: Any = None,
    skip_first: bool = False,
    batch_size: int | None = None,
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
    skip_first : Leave the first position out of the pooling.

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
    options = Options(mask=mask, skip_first=skip_first, batch_size=batch_size)
    if pool is None and (mask is not None or skip_first or batch_size):
        raise InputError("mask, skip_first and batch_size need a pooling, and pool is None. Leave them out.")
    reader, parts = Reader(module), defaultdict(list)
    with evaluating(module):
        for number, batch in enumerate(_batches(inputs, mask)):
            if pool is None:
                found = _unpooled(reader, batch, names)
            else:
                found = _pooled(reader, batch, names, checked_pooling(pool), options, test=number == 0)
            for name in names:
                parts[name].append(found[name])
    if not parts:
        raise InputError("There are no inputs; expected at least one batch.")
    return {name: _joined(name, parts[name]) for name in names}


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


def _pooled(
    reader: Reader, inputs: Any, names: list[str], pool: Pooling, options: Options, *, test: bool
) -> dict[str, torch.Tensor]:
    feed = TensorFeed(inputs, options.mask, skip_first=options.skip_first)
    sites = [PoolingSite(Layer(number, Tap(name)), pool) for number, name in enumerate(names)]
    if test:
        self_test(reader, feed, sites, options.batch_size)
    order = feed.order()
    parts = [
        reader.read(feed.batch(rows), len(rows), sites) for rows in feed.batches(order, options.batch_size)
    ]
    back = torch.from_numpy(np.argsort(order))
    return {site.layer.tap.module: torch.cat([part[site] for part in parts])[back] for site in sites}


def _unpooled(reader: Reader, inputs: Any, names: list[str]) -> dict[str, torch.Tensor]:
    batch = Batch(keywords=inputs) if isinstance(inputs, Mapping) else Batch((torch.as_tensor(inputs),))
    found = {}

    def receive(tap: Tap, activations: torch.Tensor) -> None:
        found[tap.module] = activations.to("cpu", copy=True)

    reader.tap(batch, [Tap(name) for name in names], receive)
    return found


def _joined(name: str, parts: list[torch.Tensor]) -> torch.Tensor:
    shapes = sorted({tuple(part.shape[1:]) for part in parts})
    if len(shapes) > 1:
        raise InputError(
            f"Layer {name!r} gives shape {shapes[0]} for one batch's inputs and {shapes[1]} for another's; "
            "expected one shape. Pool it, or pad all batches to one length."
        )
    return parts[0] if len(parts) == 1 else torch.cat(parts)
