"""Where in a block its attention heads and its MLP's neurons can be read.

Both are inputs of linear layers. The heads lie side by side only before the attention's output projection,
which mixes them: slices of the attention's output are no heads. The neurons are what the MLP projects down.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from linlens.models.hooks import HookPoint, lineage
from linlens.models.recording import Recording, Signature, weight_axes

ATTENTION_CLASS = re.compile(r"(Attention|Attn)\d?$")
_MLP_NAME = re.compile(r"(^|\.)(mlp|ffn?|feed_?forward)\.")
_HEAD_COUNTS = ("num_heads", "num_attention_heads", "n_heads", "n_head")
_HEAD_SIZES = ("v_head_dim", "head_dim", "attention_head_size")
_MLP_WIDTHS = ("intermediate_size", "n_inner", "d_ff", "ffn_dim", "encoder_ffn_dim", "hidden_dim")


@dataclass(frozen=True)
class Projected:
    """What one linear layer took in."""

    point: HookPoint
    signature: Signature
    attention: str | None  # the attention module that it belongs to

    @property
    def width(self) -> int:
        return self.signature.shape[-1]


def heads_between(recording: Recording, start: HookPoint, end: HookPoint) -> tuple[Projected, int] | None:
    """The input of the output projection of the block between two layers, and its count of heads."""
    linear = [each for each in _linear_layers(recording, start, end) if each.attention is not None]
    own = [each for each in linear if each.attention == linear[0].attention]
    # A second stream, such as a document's layout, has a projection of another width.
    stream = recording.events[recording.moment(end) or 0].signature.shape[1:]
    while own and not _widths(recording.modules[own[-1].point.module]) & set(stream):
        own.pop()
    # Where a fused kernel holds the output projection, the last linear layer is one of the first.
    if len(own) < 2 or own[-1].signature in [each.signature for each in own[:-1]]:
        return None
    name, width = str(own[-1].attention), own[-1].width
    parts = list(recording.modules[name].modules())
    heads, size = _setting([*parts, _config(recording, name)], _HEAD_COUNTS), _setting(parts, _HEAD_SIZES)
    # Something else may lie beside the heads, as ConvBERT's convolution does.
    return (own[-1], heads) if heads and width == heads * (size or width // heads) else None


def neurons_between(recording: Recording, start: HookPoint, end: HookPoint) -> Projected | None:
    """The input of the MLP's last layer. A mixture of experts has no neurons that all tokens share."""
    linear = _linear_layers(recording, start, end)
    outside = [each for each in linear if each.attention is None]
    is_block = len(outside) < len(linear) or any("mlp" in each.point.module.lower() for each in outside)
    if not is_block or any(re.search("expert|router|moe", each.point.module) for each in outside):
        return None
    config = _config(recording, end.module)
    widths = [getattr(config, name, None) for name in _MLP_WIDTHS]
    later = [each for each in outside[1:] if each.signature != outside[0].signature]
    named = [each for each in later if _MLP_NAME.search(each.point.module)]
    # Where neither a name nor a width tells, only a single candidate is sure.
    fitting = [each for each in named or later if each.width in widths]
    return next(reversed(fitting or named or (later if len(later) == 1 else [])), None)


def _widths(linear: Any) -> set[int]:
    return (
        {linear.in_features, linear.out_features}
        if hasattr(linear, "out_features")
        else set(linear.weight.shape)
    )


def _config(recording: Recording, name: str) -> Any:
    """The nearest one: in a model of several parts, each has its own."""
    holders = (recording.modules[each] for each in (*reversed(lineage(name)), ""))
    return next((holder.config for holder in holders if hasattr(holder, "config")), None)


def _setting(holders: Sequence[Any], names: Sequence[str]) -> int | None:
    values = (getattr(holder, name, None) for holder in holders for name in names)
    return next((value for value in values if isinstance(value, int)), None)


def _linear_layers(recording: Recording, start: HookPoint, end: HookPoint) -> list[Projected]:
    first, last = recording.moment(start), recording.moment(end)
    if first is None or last is None:
        return []

    def is_linear(name: str) -> bool:
        module = recording.modules.get(name)
        return module is not None and weight_axes(module) == 2 and not isinstance(module, nn.Embedding)

    found = []
    for event in recording.events[first:last]:
        *parents, name = lineage(event.point.module)
        # An adapter's own layers lie inside the linear layer that it adapts.
        if event.point.side == "input" and is_linear(name) and not any(map(is_linear, parents)):
            classes = {parent: type(recording.modules[parent]).__name__ for parent in parents}
            attention = next((parent for parent in parents if ATTENTION_CLASS.search(classes[parent])), None)
            found.append(Projected(event.point, event.signature, attention))
    return found
