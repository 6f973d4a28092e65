"""The one way to hook a model, for reading and for editing.

`hooked` attaches, counts each submodule's calls, knows the states' positions, checks after every forward pass
that each hook ran, and detaches. Compiled code and fused kernels skip hooks, so they are off meanwhile.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from inspect import signature
from typing import Any, Literal, TypeVar

import torch
from torch import nn

from linlens.errors import InputError
from linlens.models.batches import Batch
from linlens.models.forward import eager, first_tensor, forward, own_states
from linlens.models.positions import Generation, Step, positions_in

Side = Literal["input", "output"]
Reduced = TypeVar("Reduced")

# As a `hidden_state`, the output's `last_hidden_state`, which need not be among its `hidden_states`.
LAST = -1
# As a `call`.
EVERY_CALL = -1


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
        call = f" (call {self.call + 1})" if self.call > 0 else ""
        return ("input of " if self.side == "input" else "") + (self.module or "the model") + call


# A reading hook gets all that enters or leaves. An editing one gets the states, and returns the new ones.
Hook = Callable[[HookPoint, Any], Any]


@dataclass
class _Pass:
    earlier: dict[str, Step] = field(default_factory=dict)  # the steps of the pass before
    running: list[str] = field(default_factory=list)  # the models that have been called and not returned
    steps: dict[str, Step] = field(default_factory=dict)  # each model's call
    calls: Counter[tuple[str, Side]] = field(default_factory=Counter)
    reached: set[HookPoint] = field(default_factory=set)


class hooked(ExitStack):
    """Run each hook at its point. One that a pass does not reach is an error, if they are `required`.

    The block is one forward pass in this thread, and other callers of the model are left alone. With `follow`
    it holds any number of the user's passes, in any thread. Such a pass is the outermost call of the model or
    of a Hugging Face model inside it: `generate` calls past PEFT's wrapper, and calls an encoder alone.
    """

    def __init__(
        self,
        model: nn.Module,
        hooks: Mapping[HookPoint, Hook],
        *,
        edits: bool = False,
        follow: bool = False,
        required: bool = True,
    ) -> None:
        super().__init__()
        self._model, self._hooks, self._edits, self._required = model, hooks, edits, required
        self._owner = None if follow else threading.get_ident()
        self._latest, self._threads = _Pass(), threading.local()
        self._holders: dict[HookPoint, list[str]] = {}  # the models around each point, innermost first
        self._ever_reached: set[HookPoint] = set()

    def __enter__(self) -> hooked:
        with ExitStack() as handles:
            handles.enter_context(eager())
            self._attach(handles)
            if self._owner is None:
                self._follow(handles)
            self.push(handles.pop_all())
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        if error[0] is None and self._required and (self._owner or self._latest.steps):
            self._require(self._hooks, self._ever_reached | self._latest.reached)

    def step(self, point: HookPoint) -> Step:
        """The call of the innermost model around this point."""
        return next(iter(self._steps(point)), Step({}))

    def positions(self, point: HookPoint, states: torch.Tensor) -> torch.Tensor:
        """[B, T], for the states that a hook has just been given."""
        return positions_in(self._steps(point), states)

    def begin(self, name: str, parameters: list[str], _module: Any, arguments: Any, keywords: Any) -> None:
        """The model of this name is called."""
        current = getattr(self._threads, "current", _Pass())
        # An exception leaves models listed as running, so only one inside them goes on with their pass.
        if not current.running or name in current.running or len(name) < len(current.running[0]):
            current = self._threads.current = self._latest = _Pass(current.steps)
        current.running.append(name)
        given = dict(zip(parameters, arguments, strict=False)) | keywords
        current.steps[name] = Step.after(
            current.earlier.get(name), given, getattr(self._threads, "generation", None)
        )

    def _leave(self, name: str, *_: Any) -> None:
        current = self._current
        if name in current.running:
            del current.running[current.running.index(name) :]
        if not current.running:
            self._ever_reached |= current.reached
            due = [point for point, models in self._holders.items() if models[0] in current.steps]
            # A mixture calls an expert only for the tokens that it routes there.
            self._require([point for point in due if "expert" not in point.module], current.reached)

    @property
    def _current(self) -> _Pass:
        """A backward pass may compute a block again in a thread of its own."""
        return getattr(self._threads, "current", self._latest)

    def _steps(self, point: HookPoint) -> list[Step]:
        steps = self._current.steps
        return [steps[name] for name in self._holders.get(point, ()) if name in steps]

    def _attach(self, handles: ExitStack) -> None:
        places: dict[tuple[str, Side], list[HookPoint]] = {}
        for point in self._hooks:
            places.setdefault((point.module, point.side), []).append(point)
        for (name, side), points in places.items():
            module, run = self._model.get_submodule(name), partial(self._run, points)
            # Edits go first, so that other hooks, and the hidden states that those report, see them.
            register = module.register_forward_pre_hook if side == "input" else module.register_forward_hook
            handles.enter_context(register(run, prepend=self._edits, with_kwargs=True))

    def _follow(self, handles: ExitStack) -> None:
        for point in self._hooks:
            around = reversed(lineage(point.module))
            inner = [
                name for name in around if hasattr(type(self._model.get_submodule(name)), "main_input_name")
            ]
            self._holders[point] = [*inner, ""]
        for name in {name for names in self._holders.values() for name in names}:
            module = self._model.get_submodule(name)
            begin = partial(self.begin, name, list(signature(module.forward).parameters))
            handles.enter_context(module.register_forward_pre_hook(begin, prepend=True, with_kwargs=True))
            handles.enter_context(module.register_forward_hook(partial(self._leave, name)))
            if hasattr(type(module), "generate") and hasattr(type(module), "main_input_name"):
                handles.enter_context(wrapping(module, "generate", partial(self._generate, module)))

    def _generate(self, model: nn.Module, generate: Any, /, *arguments: Any, **keywords: Any) -> Any:
        given = dict(zip(("inputs", "generation_config"), arguments, strict=False)) | keywords
        self._threads.generation = Generation(model, given)
        try:
            return generate(*arguments, **keywords)
        finally:
            self._threads.generation = None

    def _run(self, points: list[HookPoint], _module: Any, arguments: Any, keywords: Any, *output: Any) -> Any:
        if self._owner not in (None, threading.get_ident()):
            return None
        current, place = self._current, (points[0].module, points[0].side)
        # Outside a pass, as when gradient checkpointing computes a block again, each call is a first one.
        call = current.calls[place] if self._owner or current.running else 0
        current.calls[place] += 1
        value = output[0] if output else (arguments, keywords)
        for point in points:
            if point.call in (call, EVERY_CALL):
                current.reached.add(point)
                if self._edits:
                    value = _edited(value, point, self._hooks[point])
                else:
                    self._hooks[point](point, value)
        return value if self._edits else None

    def _require(self, points: Iterable[HookPoint], reached: set[HookPoint]) -> None:
        if missed := ", ".join(repr(point.name) for point in points if point not in reached):
            fault = f"reached {missed}, so the edit was not made" if self._edits else f"ran {missed}"
            raise InputError(
                f"A forward pass never {fault}; expected submodules that every pass calls. A ModuleList is "
                "never called itself: name one of its members."
            )


@contextmanager
def wrapping(module: nn.Module, method: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Turn calls of the method into `wrapper(method, ...)`. Some libraries give an instance its own."""
    own, plain = vars(module).get(method), getattr(module, method)
    vars(module)[method] = update_wrapper(partial(wrapper, plain), plain)
    try:
        yield
    finally:
        vars(module).pop(method, None)
        if own is not None:
            vars(module)[method] = own


def lineage(name: str) -> list[str]:
    """The names from the outermost submodule down to this one."""
    parts = name.split(".")
    return [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]


def states_in(value: Any, point: HookPoint) -> torch.Tensor:
    states = first_tensor(value)
    if states is None or not states.is_floating_point():
        found = (
            f"a {type(value).__name__} with no tensor" if states is None else f"a tensor of {states.dtype}"
        )
        raise InputError(
            f"Layer {point.name!r} holds {found}; expected activations. Choose another submodule."
        )
    return states


def mapped_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A copy of nested tuples, lists and mappings, with each tensor changed."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, Mapping):
        changed: Any = copy(value)
        for key, part in value.items():
            changed[key] = mapped_tensors(part, change)
        return changed
    if isinstance(value, tuple | list):
        parts = [mapped_tensors(part, change) for part in value]
        return getattr(type(value), "_make", type(value))(parts)  # a named tuple has its own way
    return value


def _edited(value: Any, point: HookPoint, hook: Hook) -> Any:
    states = states_in(value, point)
    edited = hook(point, states)
    return mapped_tensors(value, lambda tensor: edited if tensor is states else tensor)


class _StopForward(BaseException):
    """Ends a forward pass. It is no `Exception`, so that a model's own `except Exception` lets it by."""


def read_states(
    model: nn.Module,
    batch: Batch,
    points: Iterable[HookPoint],
    reduce: Callable[[HookPoint, torch.Tensor], Reduced],
) -> dict[HookPoint, Reduced]:
    """`reduce(point, tensor)` at each point, in a pass that ends at the last.

    It must copy what it keeps: a later step may work in place.
    """
    found: dict[HookPoint, Reduced] = {}

    def read(point: HookPoint, value: Any) -> None:
        held = value
        if point.hidden_state is not None:
            states, last = own_states(value)
            held = last if point.hidden_state == LAST else states[point.hidden_state]
        if (tensor := first_tensor(held)) is None:
            raise InputError(
                f"Layer {point.name!r} gives a {type(value).__name__} with no tensor in it; expected a "
                "tensor, or a tuple or dict that holds one. Choose another submodule."
            )
        found[point] = reduce(point, tensor)
        # An export must see every module return, and itself drops what follows.
        if len(found) == len(hooks) and not torch.compiler.is_exporting():
            raise _StopForward

    hooks = dict.fromkeys(points, read)
    with suppress(_StopForward), hooked(model, hooks):
        forward(model, batch, hidden_states=any(point.hidden_state is not None for point in hooks))
    return found
