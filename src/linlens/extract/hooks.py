"""Read tensors out of a forward pass, and end the pass as soon as the last one has been seen."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

from linlens.errors import InputError

Side = Literal["input", "output"]
Observer = Callable[[str, Side, int, Any], None]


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


class _Enough(BaseException):
    """Ends a forward pass. It is no `Exception`, so that a model's own `except Exception` lets it by."""


def first_tensor(value: Any) -> torch.Tensor | None:
    if isinstance(value, torch.Tensor):
        return value
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, tuple | list) else ()
    return next((tensor for part in parts if (tensor := first_tensor(part)) is not None), None)


class _SlowAttention:
    """nn.TransformerEncoder's fast path hands its layers nested tensors, without the padding.

    The switch is global, so the first of several threads turns it off and the last one restores it.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._was_fast = threading.Lock(), 0, True

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._was_fast = torch.backends.mha.get_fastpath_enabled()
                torch.backends.mha.set_fastpath_enabled(False)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                torch.backends.mha.set_fastpath_enabled(self._was_fast)


_slow_attention = _SlowAttention()


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Each submodule gets its own mode back: some may be frozen."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        # Not inference_mode: a tensor that the model caches under it could never be trained with again.
        with _slow_attention, torch.no_grad():
            yield
    finally:
        # Parents first, and by the method, which an adapter may override to merge its weights.
        for module, training in modes:
            if module.training != training:
                module.train(training)


@contextmanager
def observing(model: nn.Module, places: Sequence[tuple[str, Side]], observer: Observer) -> Iterator[None]:
    """Call `observer(name, side, call, value)` at each place, for the length of one forward pass."""
    calls: Counter[tuple[str, Side]] = Counter()

    def hook(name: str, side: Side) -> Callable[..., None]:
        def observe(_module: nn.Module, arguments: Any, keywords_or_output: Any) -> None:
            value = (arguments, keywords_or_output) if side == "input" else keywords_or_output
            calls[name, side] += 1
            observer(name, side, calls[name, side] - 1, value)

        return observe

    with ExitStack() as handles:
        for name, side in dict.fromkeys(places):
            module = model.get_submodule(name)
            if side == "input":
                handles.enter_context(module.register_forward_pre_hook(hook(name, side), with_kwargs=True))
            else:
                handles.enter_context(module.register_forward_hook(hook(name, side)))
        yield


def read_taps(
    model: nn.Module,
    forward: Callable[[], Any],
    taps: Sequence[Tap],
    receive: Callable[[Tap, torch.Tensor], None],
) -> None:
    """Run `forward` until `receive` has had every tap's tensor. It must copy whatever it keeps."""
    waiting: dict[tuple[str, Side, int], list[Tap]] = defaultdict(list)
    for tap in dict.fromkeys(taps):
        waiting[tap.module, tap.side, tap.call].append(tap)

    def observer(name: str, side: Side, call: int, value: Any) -> None:
        for tap in waiting.pop((name, side, call), ()):
            tensor = first_tensor(
                value if tap.hidden_state is None else value.hidden_states[tap.hidden_state]
            )
            if tensor is None:
                raise InputError(
                    f"Layer {tap.name!r} gives a {type(value).__name__} with no tensor in it; expected a "
                    "tensor, or a tuple or dict that holds one. Choose another submodule."
                )
            receive(tap, tensor)
        if not waiting:
            raise _Enough

    with observing(model, [(tap.module, tap.side) for tap in taps], observer), suppress(_Enough):
        forward()
    if waiting:
        names = ", ".join(repr(tap.name) for missed in waiting.values() for tap in missed)
        raise InputError(
            f"The forward pass never ran {names}; expected submodules that it calls. A ModuleList is never "
            "called itself: name one of its members."
        )
