"""Start a forward pass at a layer, in any architecture.

One clean pass notes what each submodule returned before the layer was reached. An edited pass gets those
outputs back in place of computing them, so that only what follows the edit runs. And where the model answers
at one token, the last block need not finish the others.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import dropwhile
from typing import Any

import torch
from torch import nn

from linlens.errors import InputError
from linlens.models.batches import Batch
from linlens.models.forward import forward
from linlens.models.hooks import Hook, HookPoint, hooked, lineage, mapped_tensors, wrapping
from linlens.models.recording import weight_axes
from linlens.torch import sites


@dataclass(frozen=True)
class _Start:
    """The calls that ended before a point, in order; and each module's calls that lay within those."""

    outputs: list[tuple[str, Any]]
    hidden_calls: Counter[str]


class Replay(ExitStack):
    """Within its block, the submodules around these points run through it. `clean` begins each batch."""

    def __init__(self, model: nn.Module, points: Iterable[HookPoint]) -> None:
        super().__init__()
        self._model, self._points = model, set(points)
        self._batch = Batch()
        self._starts: dict[HookPoint, _Start] = {}  # in the order in which they were reached
        self._ended: list[list[tuple[str, Any]]] | None = None  # in a clean pass, for each call that is open
        self._calls: Counter[str] = Counter()
        self._waiting: deque[tuple[str, Any]] = deque()

    def __enter__(self) -> Replay:
        with ExitStack() as wrappers:
            for name in {name for point in self._points for name in _neighbours(self._model, point.module)}:
                module = self._model.get_submodule(name)
                wrappers.enter_context(wrapping(module, "forward", partial(self._call, name)))
            self.push(wrappers.pop_all())
        return self

    def clean(self, batch: Batch) -> Any:
        self._batch, self._starts, self._ended, self._calls = batch, {}, [[]], Counter()
        try:
            return self._forward()
        finally:
            self._ended = None

    def edited(self, changes: Mapping[HookPoint, Hook], *, whole: bool = False) -> Any:
        """The output with these changes, each of which must be made. With `whole`, nothing is reused."""
        start = (
            None if whole else next((self._starts[point] for point in self._starts if point in changes), None)
        )
        start = start or _Start([], Counter())
        shifted = {
            replace(point, call=point.call - start.hidden_calls[point.module]): changes[point]
            for point in changes
        }
        self._waiting = deque(start.outputs)
        try:
            with hooked(self._model, shifted, edits=True):
                return self._forward()
        finally:
            self._waiting = deque()

    def _forward(self) -> Any:
        """Copies, here and of every output, since a model may work in place."""
        arguments, keywords = mapped_tensors((self._batch.arguments, self._batch.keywords), torch.clone)
        return forward(
            self._model, replace(self._batch, arguments=arguments, keywords=keywords), hidden_states=False
        )

    def _call(self, name: str, compute: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if self._waiting and self._waiting[0][0] == name:
            return mapped_tensors(self._waiting.popleft()[1], torch.clone)
        if (ended := self._ended) is None:
            return compute(*arguments, **keywords)
        self._note(HookPoint(name, "input", self._calls[name]), ended)
        ended.append([])
        output = compute(*arguments, **keywords)
        ended.pop()
        if len(self._starts) < len(self._points):
            ended[-1].append((name, mapped_tensors(output, torch.clone)))
        self._calls[name] += 1
        self._note(HookPoint(name, "output", self._calls[name] - 1), ended)
        return output

    def _note(self, reached: HookPoint, ended: list[list[tuple[str, Any]]]) -> None:
        if reached in self._points:
            outputs = [call for calls in ended for call in calls]
            self._starts[reached] = _Start(outputs, self._calls - Counter(name for name, _ in outputs))


def after_last_attention(model: nn.Module, batch: Batch) -> list[nn.Module]:
    """The last block's linear layers from its attention's output on, which no longer mix the tokens."""
    try:
        projection = sites.numbered_layers(model, batch, [-1], "heads")[0].point.module
    except InputError:  # it has no such block
        return []
    block = next(
        (f"{name}." for name in lineage(projection) if name.rpartition(".")[2].isdecimal()), projection
    )
    later = dropwhile(lambda each: each[0] != projection, model.named_modules())
    return [module for name, module in later if name.startswith(block) and weight_axes(module) == 2]


@contextmanager
def only_at(linear_layers: Iterable[nn.Module], chosen: Callable[[int], torch.Tensor]) -> Iterator[None]:
    """These layers give zeros, but at the tokens that `chosen(T)` marks in [B, T]."""

    def compute(plain: Callable[..., Any], states: torch.Tensor) -> torch.Tensor:
        if states.ndim != 3:
            return plain(states)
        at = chosen(states.shape[1]).to(states.device)
        found = plain(states[at])
        return found.new_zeros(*at.shape, found.shape[1]).index_put_((at,), found)

    with ExitStack() as wrappers:
        for module in linear_layers:
            wrappers.enter_context(wrapping(module, "forward", compute))
        yield


def _neighbours(model: nn.Module, name: str) -> Iterator[str]:
    """The children of each module that holds this one, and the members of those that are lists."""
    for path, module in model.named_modules():
        parent = path.rpartition(".")[0]
        while parent and isinstance(model.get_submodule(parent), nn.ModuleList | nn.ModuleDict):
            parent = parent.rpartition(".")[0]
        if (
            path
            and (not parent or name.startswith(f"{parent}."))
            and not isinstance(module, torch.jit.ScriptModule)
        ):
            yield path
