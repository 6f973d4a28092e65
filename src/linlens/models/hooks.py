"""Run a batch, read tensors out of the forward pass, and end it as soon as the last one has been seen."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter, signature
from itertools import chain
from typing import Any, Literal, TypeVar

import torch
from torch import nn

from linlens.errors import InputError, LinlensError
from linlens.models.batches import Batch

Side = Literal["input", "output"]
Reduced = TypeVar("Reduced")

# As a tap's `hidden_state`, the output's `last_hidden_state`, which need not be among its `hidden_states`.
LAST = -1
# What processors and data sets put beside a model's inputs. Any other stray keyword is the model's to refuse.
_BY_PRODUCTS = (
    "labels",
    "decoder_",
    "offset_mapping",
    "special_tokens_mask",
    "pixel_mask",
    "original_sizes",
    "reshaped_input_sizes",
)
_OFFERED = ("attention_mask", "token_type_ids", "output_hidden_states", "return_dict")
_MOST_QUOTED_CHARACTERS = 600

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
            return "last_hidden_state" if self.hidden_state == LAST else f"hidden_states[{self.hidden_state}]"
        call = f" (call {self.call + 1})" if self.call else ""
        return ("input of " if self.side == "input" else "") + (self.module or "the model") + call


class _StopForward(BaseException):
    """Ends a forward pass. It is no `Exception`, so that a model's own `except Exception` lets it by."""


class ModelError(InputError, RuntimeError):
    """The model, its tokenizer or its processor raised. What it raised is this error's cause."""


def reason_of(error: BaseException) -> str:
    """Another library's message on one line. All of it, since the advice is often at its end."""
    reason = " ".join(str(error).split()).rstrip(".")
    return reason if len(reason) <= _MOST_QUOTED_CHARACTERS else f"{reason[:_MOST_QUOTED_CHARACTERS]} .."


@contextmanager
def explaining(culprit: Any, advice: str) -> Iterator[None]:
    try:
        yield
    except LinlensError:
        raise
    except torch.cuda.OutOfMemoryError as error:
        raise ModelError(
            "A batch does not fit in the device's memory. Lower the batch size or the length limit, or run "
            "in bfloat16."
        ) from error
    except Exception as error:  # a model may raise anything
        raise ModelError(
            f"{type(culprit).__name__} failed with {type(error).__name__}: {reason_of(error)}. {advice}"
        ) from error


def is_hugging_face(model: Any) -> bool:
    # Some towers are plain modules that follow the same conventions.
    ours = hasattr(model, "main_input_name") or type(model).__module__.startswith("transformers.")
    return ours and hasattr(model, "config")


def first_weight(model: nn.Module) -> torch.Tensor:
    """A tensor with the model's device and precision."""
    tensors = chain(model.parameters(), model.buffers())
    weight = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
    # An offloaded weight is nowhere until it is needed, and then its module moves the inputs to it.
    return torch.empty(0, dtype=weight.dtype) if weight.is_meta else weight


def own_states(output: Any) -> tuple[Sequence[torch.Tensor], torch.Tensor | None]:
    """The `hidden_states` and `last_hidden_state` that a model reports: its encoder's, if it has one."""
    part = "" if getattr(output, "encoder_last_hidden_state", None) is None else "encoder_"
    states, last = (getattr(output, part + name, None) for name in ("hidden_states", "last_hidden_state"))
    found = map(first_tensor, states if isinstance(states, tuple | list) else ())
    return [state for state in found if state is not None], first_tensor(last)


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
def evaluating(model: nn.Module, modules: Iterable[nn.Module] | None = None) -> Iterator[None]:
    """Evaluation mode without gradients. Each submodule gets its own mode back: some may be frozen.

    A caller that comes often can keep the list of `modules`, which spares a walk over the model.
    """
    modes = [(module, module.training) for module in modules or model.modules()]
    try:
        if any(training for _, training in modes):
            model.eval()
        # Not inference_mode: a tensor that the model caches under it could never be trained with again.
        with _fast_path_off(), torch.no_grad():
            yield
    finally:
        # Parents first, and by the method, which an adapter may override to merge its weights.
        for module, training in modes:
            if module.training != training:
                module.train(training)


def accepted(function: Callable[..., Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for a Hugging Face model's method, less those that were never meant for it."""
    named = signature(function).parameters
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in named.values())
    unwanted = _BY_PRODUCTS if takes_any else _BY_PRODUCTS + _OFFERED
    kept = {name: value for name, value in keywords.items() if name in named or not name.startswith(unwanted)}
    if "pixel_attention_mask" in kept and "pixel_attention_mask" not in named and "attention_mask" in named:
        kept["attention_mask"] = kept.pop("pixel_attention_mask")
    return {"use_cache": False} | kept if "use_cache" in named else kept


def forward(model: nn.Module, batch: Batch, *, hidden_states: bool) -> Any:
    weight = first_weight(model)

    def placed(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(weight.device, weight.dtype if value.is_floating_point() else value.dtype)

    advice = "Check that the inputs, and the tokenizer or processor, are this model's."
    with explaining(model, advice), ExitStack() as undo:
        keywords = {name: placed(value) for name, value in batch.keywords.items()}
        arguments = tuple(map(placed, batch.arguments))
        if is_hugging_face(model):
            asked = {"output_hidden_states": hidden_states, "return_dict": True}
            steadying = _steadied(model, first_tensor((arguments, keywords)), undo)
            keywords = accepted(model.forward, asked | steadying | keywords)
        return model(*arguments, **keywords)


def _steadied(model: Any, inputs: Any, undo: ExitStack) -> dict[str, Any]:
    """Make one pass depend on its input alone, where evaluation mode does not. Returns keywords for it."""
    config = model.config
    if config.model_type == "vit_mae":
        # It hides a random share of the patches, and shuffles the rest in the order of `noise`.
        undo.callback(setattr, config, "mask_ratio", config.mask_ratio)
        config.mask_ratio = 0.0
        patches = (inputs.shape[2] // config.patch_size) * (inputs.shape[3] // config.patch_size)
        return {"noise": torch.arange(patches, device=inputs.device).float().expand(len(inputs), -1)}
    if config.model_type.startswith(("big_bird", "bigbird")):
        # One short input would switch it to full attention for good.
        base = model.base_model if hasattr(model.base_model, "set_attention_type") else model
        if getattr(base, "attention_type", None) == "block_sparse":
            undo.callback(base.set_attention_type, "block_sparse")
            if inputs.shape[1] <= (5 + 2 * config.num_random_blocks) * config.block_size:
                base.set_attention_type("original_full")
    return {}


@contextmanager
def observing(model: nn.Module, taps: Iterable[Tap], observer: Callable[[Tap, Any], None]) -> Iterator[None]:
    """Call `observer(tap, value)` whenever one forward pass reaches the module and side of a tap."""
    calls: Counter[Tap] = Counter()
    thread = threading.get_ident()

    def hook(place: Tap, _module: nn.Module, arguments: Any, keywords_or_output: Any = None) -> None:
        if threading.get_ident() != thread:
            return  # another caller's pass through the same model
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


def _state(output: Any, index: int) -> torch.Tensor | None:
    states, last = own_states(output)
    return last if index == LAST else states[index]


def read_taps(
    model: nn.Module, batch: Batch, taps: Iterable[Tap], reduce: Callable[[Tap, torch.Tensor], Reduced]
) -> dict[Tap, Reduced]:
    """`reduce(tap, tensor)` at each tap. It must copy what it keeps: a later step may work in place."""
    waiting = {tap: Tap(tap.module, tap.side, tap.call) for tap in taps}
    found = {}

    def observer(reached: Tap, value: Any) -> None:
        for tap in [tap for tap, place in waiting.items() if place == reached]:
            tensor = first_tensor(value if tap.hidden_state is None else _state(value, tap.hidden_state))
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
