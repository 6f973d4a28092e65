"""Run a batch, read tensors out of the forward pass, and end it as soon as the last one has been seen."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar

import torch
from torch import nn

from linlens.errors import InputError
from linlens.models.batches import Batch
from linlens.models.forward import evaluating, first_tensor, forward, is_hugging_face, own_states  # noqa: F401

Side = Literal["input", "output"]
Reduced = TypeVar("Reduced")

# As a point's `hidden_state`, the output's `last_hidden_state`, which need not be among its `hidden_states`.
LAST = -1


@dataclass(frozen=True)
class HookPoint:
    """A place in a forward pass: the first tensor that enters or leaves a submodule."""

    module: str  # as in `named_modules()`; "" is the model itself
    side: Side = "output"
    call: int = 0  # a module with shared weights runs several times in one pass
    hidden_state: int | None = None  # take this entry of the output's `hidden_states` instead

    @property
    def name(self) -> str:
        if self.hidden_state is not None:
            return "last_hidden_state" if self.hidden_state == LAST else f"hidden_states[{self.hidden_state}]"
        call = f" (call {self.call + 1})" if self.call else ""
        return ("input of " if self.side == "input" else "") + (self.module or "the model") + call


class _StopForward(BaseException):
    """Ends a forward pass. It is no `Exception`, so that a model's own `except Exception` lets it by."""


@contextmanager
def observing(
    model: nn.Module, points: Iterable[HookPoint], observer: Callable[[HookPoint, Any], None]
) -> Iterator[None]:
    """Call `observer(point, value)` whenever one forward pass reaches the module and side of a point."""
    calls: Counter[HookPoint] = Counter()
    thread = threading.get_ident()

    def hook(place: HookPoint, _module: nn.Module, arguments: Any, keywords_or_output: Any = None) -> None:
        if threading.get_ident() != thread:
            return  # another caller's pass through the same model
        value = (arguments, keywords_or_output) if place.side == "input" else keywords_or_output
        calls[place] += 1
        observer(replace(place, call=calls[place] - 1), value)

    with ExitStack() as handles:
        for place in dict.fromkeys(HookPoint(point.module, point.side) for point in points):
            module, observe = model.get_submodule(place.module), partial(hook, place)
            if place.side == "input":
                handles.enter_context(module.register_forward_pre_hook(observe, with_kwargs=True))
            else:
                handles.enter_context(module.register_forward_hook(observe))
        yield


def _state(output: Any, index: int) -> torch.Tensor | None:
    states, last = own_states(output)
    return last if index == LAST else states[index]


def read_states(
    model: nn.Module,
    batch: Batch,
    points: Iterable[HookPoint],
    reduce: Callable[[HookPoint, torch.Tensor], Reduced],
) -> dict[HookPoint, Reduced]:
    """`reduce(point, tensor)` at each point. It must copy what it keeps: a later step may work in place."""
    waiting = {point: HookPoint(point.module, point.side, point.call) for point in points}
    found = {}

    def observer(reached: HookPoint, value: Any) -> None:
        for point in [point for point, place in waiting.items() if place == reached]:
            tensor = first_tensor(value if point.hidden_state is None else _state(value, point.hidden_state))
            if tensor is None:
                raise InputError(
                    f"Layer {point.name!r} gives a {type(value).__name__} with no tensor in it; expected a "
                    "tensor, or a tuple or dict that holds one. Choose another submodule."
                )
            found[point] = reduce(point, tensor)
            del waiting[point]
        if not waiting:
            raise _StopForward

    with observing(model, waiting, observer), suppress(_StopForward):
        forward(model, batch, hidden_states=any(point.hidden_state is not None for point in waiting))
    if waiting:
        raise InputError(
            f"The forward pass never ran {', '.join(repr(point.name) for point in waiting)}; expected "
            "submodules that it calls. A ModuleList is never called itself: name one of its members."
        )
    return found
