"""The context manager. It sees each PyTorch call of its thread, and passes the call on untouched."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from types import FrameType, TracebackType
from typing import Any, get_args

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode, _get_current_function_mode

from linlens.errors import InputError, LinlensError
from linlens.records.ledger import Code, Ledger, Site
from linlens.torch.watching import operations
from linlens.torch.watching.axes import label_axes, named_axes
from linlens.torch.watching.recorder import Recorder

Names = str | Sequence[str]

# A line inside these packages tells the user nothing: the ledger gives the line that called them.
_LIBRARY_PACKAGES = ("torch", "linlens", "einops", "array_api_compat")


def watch(
    inputs: torch.Tensor | Mapping[torch.Tensor, Names],
    axes: Names | None = None,
    *,
    labels: torch.Tensor | None = None,
    allow: str | Collection[str] = (),
    warn: bool = True,
) -> Watch:
    """Keep a ledger of what the code inside the `with` block does to the axes of `inputs`.

    `inputs` is a tensor whose `axes` are named, as in "batch token feature", or a dict from tensors to their
    names. `labels` lets a loss that is written by hand be checked in full. `allow` lists the codes of
    departures that are meant. The first departure is given as a warning, unless `warn` is false.
    """
    if isinstance(inputs, Mapping) == (axes is not None) or (isinstance(inputs, Mapping) and not inputs):
        raise InputError(
            'watch needs the axis names once: watch(x, "batch token feature"), or for several tensors '
            'watch({ids: "batch token", mask: "batch token"}).'
        )
    allowed = {allow} if isinstance(allow, str) else set(allow)
    if strange := allowed - set(get_args(Code)):
        raise InputError(f"allow names {sorted(strange)}, but the codes are: {', '.join(get_args(Code))}.")
    named: Mapping[Any, Any] = inputs if isinstance(inputs, Mapping) else {_tensor(inputs, "The input"): axes}
    return Watch(named, labels, allowed, warn)


class Watch:
    """What `watch` returns. Its `ledger` can be read inside the block or after it."""

    def __init__(
        self, named: Mapping[torch.Tensor, Names], labels: torch.Tensor | None, allowed: set[str], warn: bool
    ) -> None:
        self._observer, self._warn = _Observer(allowed), warn
        for tensor, names in named.items():
            self.name(tensor, names)
        recorder, first = self._observer.recorder, next(iter(named))
        # A language model's labels are its input, and must stay that.
        if labels is not None and _tensor(labels, "labels") is not first:
            given = recorder.info(labels)
            axes = given.axes if labels in named else label_axes(given.shape, recorder.info(first).axes)
            recorder.name(labels, axes, "labels")

    @property
    def ledger(self) -> Ledger:
        return self._observer.recorder.ledger()

    def name(self, tensor: torch.Tensor, axes: Names) -> torch.Tensor:
        """Name the axes of another tensor, or of one that the ledger lost track of, and return it."""
        self._observer.recorder.name(tensor, named_axes(axes, tuple(_tensor(tensor, "The input").shape)))
        return tensor

    def __enter__(self) -> Watch:
        self._observer.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._observer.exits.close()
        self._observer.recorder.close()
        first = self.ledger.first
        if first is None:
            return
        said = f"{first.message} {first.fix} [{first.code}]"
        if error is not None:
            error.add_note(
                f"linlens.torch.watch: the first departure is at {first.file}:{first.line}. {said}"
            )
        elif self._warn:
            warnings.warn_explicit(said, UserWarning, first.file, first.line)

    def __repr__(self) -> str:
        return repr(self.ledger)


class _Observer(TorchFunctionMode):
    def __init__(self, allowed: set[str]) -> None:
        super().__init__()
        self.recorder = Recorder(self._site, allowed)
        self.exits = ExitStack()
        self._thread: int | None = None
        self._modules: list[nn.Module] = []
        self._paths: dict[int, str] = {}
        self._fused: nn.Module | None = None  # the attention module for which this mode is suspended

    def start(self) -> None:
        if self._thread is not None:
            raise LinlensError("This watch has been used. Call watch(...) again for another block.")
        self._thread = threading.get_ident()
        self.exits.enter_context(self)
        self.exits.callback(self._resume)
        self.exits.enter_context(register_module_forward_pre_hook(self._module_entered))
        self.exits.enter_context(register_module_forward_hook(self._module_left, always_call=True))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or (name := _operation(func)) in operations.IGNORED:
            return func(*args, **kwargs)
        call = self.recorder.before(name, args, kwargs)
        try:
            result = func(*args, **kwargs)
        except Exception:
            self.recorder.after(call, [])
            raise
        if tensors := _tensors(result):
            self.recorder.after(call, tensors)
        return result

    def _module_entered(self, module: nn.Module, args: Any) -> None:
        if torch.compiler.is_compiling() or threading.get_ident() != self._thread:
            return
        if not self._modules:
            root = type(module).__name__
            self._paths = {id(child): path for path, child in module.named_modules(prefix=root)}
        self._modules.append(module)
        # Stock attention gives up its fused kernel under any function mode, which changes its output.
        if _may_fuse(module) and _get_current_function_mode() is self:
            self._fused = module
            self.__exit__(None, None, None)

    def _module_left(self, module: nn.Module, args: Any, output: Any) -> None:
        if torch.compiler.is_compiling() or threading.get_ident() != self._thread:
            return
        if module is self._fused:
            if args and (tensors := _tensors(output)):
                keys = args[1] if isinstance(module, nn.MultiheadAttention) and len(args) > 1 else args[0]
                self.recorder.after(self.recorder.before("fused_attention", (args[0], keys), {}), tensors)
            self._resume()
        if self._modules and self._modules[-1] is module:
            self._modules.pop()

    def _resume(self) -> None:
        if self._fused is not None:
            self._fused = None
            self.__enter__()

    def _site(self) -> Site:
        frame: FrameType = sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARY_PACKAGES:
            frame = frame.f_back
        inner = self._modules[-1] if self._modules else None
        module = None if inner is None else self._paths.get(id(inner), type(inner).__name__)
        return Site(frame.f_code.co_filename, frame.f_lineno, module)


def _tensor(value: Any, what: str) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise InputError(
            f"{what} is a {type(value).__name__}, but watch follows PyTorch tensors. Convert it with "
            "torch.as_tensor first, and use that tensor inside the block."
        )
    return value


def _operation(func: Any) -> str:
    name = getattr(func, "__name__", "unknown")
    if name == "__get__":  # a property, such as `x.T`
        name = getattr(func.__self__, "__name__", "unknown")
    return name.strip("_")


def _tensors(result: Any) -> list[torch.Tensor]:
    items = result if isinstance(result, list | tuple) else (result,)
    return [item for item in items if isinstance(item, torch.Tensor)]


def _may_fuse(module: nn.Module) -> bool:
    if not isinstance(module, nn.MultiheadAttention | nn.TransformerEncoderLayer | nn.TransformerEncoder):
        return False
    attentions = [child for child in module.modules() if isinstance(child, nn.MultiheadAttention)]
    needs_grad = torch.is_grad_enabled() and any(weights.requires_grad for weights in module.parameters())
    return not module.training and not needs_grad and all(attention.batch_first for attention in attentions)
