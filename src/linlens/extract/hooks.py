"""Run a batch, read tensors out of the forward pass, and end it as soon as the last one has been seen."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from itertools import chain
from typing import Any, Literal, TypeVar

import torch
from torch import nn

from linlens.errors import InputError
from linlens.extract.batches import Batch

Side = Literal["input", "output"]
Reduced = TypeVar("Reduced")

_fast_path_lock = threading.Lock()
_fast_path_settings: list[bool] = []


@dataclass(frozen=True)
class Tap:
    """A place in a forward pass: the first tensor that enters or leaves a submodule."""

    module: str  # as in `named_modules()`; "" is the model itself
    side: Side = "output"
    call: int = 0  # a module with shared weights runs several times in one pass
    hidden_state: int | None = None  # take this entry of the output's `hidden_states` instead

    @property
    def name(self) -> str:
        if self.hidden_state is not None:
            return f"hidden_states[{self.hidden_state}]"
        call = f" (call {self.call + 1})" if self.call else ""
        return ("input of " if self.side == "input" else "") + (self.module or "the model") + call


class _StopForward(BaseException):
    """Ends a forward pass. It is no `Exception`, so that a model's own `except Exception` lets it by."""


def is_hugging_face(model: Any) -> bool:
    return hasattr(model, "config") and hasattr(model, "main_input_name")


def first_weight(model: nn.Module) -> torch.Tensor:
    """A tensor with the model's device and precision."""
    tensors = chain(model.parameters(), model.buffers())
    return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))


def first_tensor(value: Any) -> torch.Tensor | None:
    if isinstance(value, torch.Tensor):
        return value
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, tuple | list) else ()
    return next((tensor for part in parts if (tensor := first_tensor(part)) is not None), None)


@contextmanager
def _fast_path_off() -> Iterator[None]:
    """nn.TransformerEncoder's fast path hands its layers nested tensors, without the padding.

    The switch is global. Earlier settings are stacked, so the last of several threads restores the first.
    """
    with _fast_path_lock:
        _fast_path_settings.append(torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        with _fast_path_lock:
            torch.backends.mha.set_fastpath_enabled(_fast_path_settings.pop())


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Each submodule gets its own mode back: some may be frozen."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        # Not inference_mode: a tensor that the model caches under it could never be trained with again.
        with _fast_path_off(), torch.no_grad():
            yield
    finally:
        # Parents first, and by the method, which an adapter may override to merge its weights.
        for module, training in modes:
            if module.training != training:
                module.train(training)


def forward(model: nn.Module, batch: Batch, *, hidden_states: bool) -> Any:
    weight = first_weight(model)

    def placed(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(weight.device, weight.dtype if value.is_floating_point() else value.dtype)

    keywords = {name: placed(value) for name, value in batch.keywords.items()}
    if is_hugging_face(model):
        keywords = {"output_hidden_states": hidden_states, "return_dict": True} | keywords
        if "use_cache" in signature(model.forward).parameters:
            keywords.setdefault("use_cache", False)
    try:
        return model(*map(placed, batch.arguments), **keywords)
    except torch.cuda.OutOfMemoryError as error:
        raise InputError(
            f"A batch does not fit in the memory of {weight.device}. Lower the batch size or the length "
            "limit, or run in bfloat16."
        ) from error


@contextmanager
def observing(model: nn.Module, taps: Iterable[Tap], observer: Callable[[Tap, Any], None]) -> Iterator[None]:
    """Call `observer(tap, value)` whenever one forward pass reaches the module and side of a tap."""
    calls: Counter[Tap] = Counter()

    def hook(place: Tap, _module: nn.Module, arguments: Any, keywords_or_output: Any) -> None:
        value = (arguments, keywords_or_output) if place.side == "input" else keywords_or_output
        calls[place] += 1
        observer(replace(place, call=calls[place] - 1), value)

    with ExitStack() as handles:
        for place in dict.fromkeys(Tap(tap.module, tap.side) for tap in taps):
            module, observe = model.get_submodule(place.module), partial(hook, place)
            if place.side == "input":
                handles.enter_context(module.register_forward_pre_hook(observe, with_kwargs=True))
            else:
                handles.enter_context(module.register_forward_hook(observe))
        yield


def read_taps(
    model: nn.Module, batch: Batch, taps: Iterable[Tap], reduce: Callable[[Tap, torch.Tensor], Reduced]
) -> dict[Tap, Reduced]:
    """`reduce(tap, tensor)` at each tap. It must copy what it keeps: a later step may work in place."""
    waiting = {tap: Tap(tap.module, tap.side, tap.call) for tap in taps}
    found = {}

    def observer(reached: Tap, value: Any) -> None:
        for tap in [tap for tap, place in waiting.items() if place == reached]:
            state = tap.hidden_state
            tensor = first_tensor(value if state is None else value.hidden_states[state])
            if tensor is None:
                raise InputError(
                    f"Layer {tap.name!r} gives a {type(value).__name__} with no tensor in it; expected a "
                    "tensor, or a tuple or dict that holds one. Choose another submodule."
                )
            found[tap] = reduce(tap, tensor)
            del waiting[tap]
        if not waiting:
            raise _StopForward

    with observing(model, waiting, observer), suppress(_StopForward):
        forward(model, batch, hidden_states=any(tap.hidden_state is not None for tap in waiting))
    if waiting:
        raise InputError(
            f"The forward pass never ran {', '.join(repr(tap.name) for tap in waiting)}; expected submodules "
            "that it calls. A ModuleList is never called itself: name one of its members."
        )
    return found
