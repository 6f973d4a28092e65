"""One forward pass of one input, as the sequence of tensors that entered and left the submodules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile
from typing import Any, NamedTuple, get_args

import torch
from torch import nn

from linlens.models.batches import Batch
from linlens.models.forward import first_tensor, forward, own_states
from linlens.models.hooks import EVERY_CALL, HookPoint, Side, hooked, read_states


class Signature(NamedTuple):
    """A tensor's shape and two checksums, taken before any in-place step. As text, NaN equals itself."""

    shape: tuple[int, ...]
    checksums: str

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Signature:
        values = tensor.detach().flatten().float()
        return cls(tuple(tensor.shape), repr((values.sum().item(), values[::3].abs().sum().item())))


@dataclass(frozen=True)
class Event:
    point: HookPoint
    signature: Signature
    from_norm: bool
    from_container: bool  # a stack of blocks returns a dict, and is a poor name for its last block


class Recording:
    """`states` and `last` are what the model itself reports. With `until`, the pass ends at those points."""

    def __init__(self, model: nn.Module, batch: Batch, until: Sequence[HookPoint] = ()) -> None:
        self.model, self.batch, self.modules = model, batch, dict(model.named_modules())
        self.events: list[Event] = []
        self._calls: Counter[HookPoint] = Counter()
        # A scripted module takes no hooks.
        names = [name for name, part in self.modules.items() if not isinstance(part, torch.jit.ScriptModule)]
        points = [HookPoint(name, side, EVERY_CALL) for name in names for side in get_args(Side)]
        with hooked(model, dict.fromkeys(points, self._record), required=False):
            if until:
                output: Any = read_states(model, batch, until, lambda *_: None)
            else:
                output = forward(model, batch, hidden_states=True)
        states, last = own_states(output)
        self.states = [Signature.of(state) for state in states]
        self.last = None if last is None else Signature.of(last)

    def moment(self, point: HookPoint) -> int | None:
        """The point's place among the events."""
        return next((moment for moment, event in enumerate(self.events) if event.point == point), None)

    def run_of(self, signature: Signature) -> list[Event]:
        """The first stretch of the pass in which this tensor is handed on unchanged."""
        later = dropwhile(lambda event: event.signature != signature, self.events)
        return list(takewhile(lambda event: event.signature == signature, later))

    def _record(self, point: HookPoint, value: Any) -> None:
        self._calls[point] += 1
        point = replace(point, call=self._calls[point] - 1)
        if (tensor := first_tensor(value)) is not None:
            from_norm = point.side == "output" and is_norm(self.modules[point.module])
            self.events.append(Event(point, Signature.of(tensor), from_norm, isinstance(value, Mapping)))


def is_norm(module: nn.Module) -> bool:
    # By name, because most language models bring a class of their own.
    return isinstance(module, nn.LayerNorm) or type(module).__name__.endswith(("LayerNorm", "RMSNorm"))


def weight_axes(module: nn.Module) -> int:
    """2 for a linear layer or a table of embeddings, more for a convolution, and less for anything else."""
    if hasattr(module, "in_features") and hasattr(module, "out_features") and not any(module.children()):
        return 2  # whatever form its weights have, such as packed in 4 bits
    weight = getattr(module, "weight", None)
    return weight.ndim if isinstance(weight, torch.Tensor) and not is_norm(module) else 0
