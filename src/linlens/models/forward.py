"""Run one batch through a model in evaluation mode, and explain what the model raises."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from inspect import Parameter, signature
from itertools import chain
from typing import Any

import torch
from torch import nn

from linlens.errors import InputError, LinlensError
from linlens.models.batches import Batch
from linlens.models.products import fast_products, process_wide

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


def is_out_of_memory(error: BaseException) -> bool:
    cause = error.__cause__ if isinstance(error, ModelError) else error
    # Only CUDA has a class for it.
    is_said = any(words in str(cause) for words in ("out of memory", "can't allocate memory"))
    return is_said or isinstance(cause, MemoryError | torch.cuda.OutOfMemoryError)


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


@process_wide
def eager() -> Iterator[None]:
    """Run every submodule as written. Compiled code skips the hooks that were added since it was traced, and
    nn.TransformerEncoder's fast path hands its layers nested tensors, without the padding.
    """
    was_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.compiler.set_stance("force_eager"):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)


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
        with eager(), torch.no_grad():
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
        inputs = None  # another module may attend within torch's own functions, out of reach
        if is_hugging_face(model):
            inputs = first_tensor((arguments, keywords))
            asked = {"output_hidden_states": hidden_states, "return_dict": True}
            keywords = accepted(model.forward, asked | _steadied(model, inputs, undo) | keywords)
        with fast_products(inputs, reduced=batch.reduced, mask=keywords.get("attention_mask")):
            return model(*arguments, **keywords)


def _steadied(model: Any, inputs: Any, undo: ExitStack) -> dict[str, Any]:
    """Make one pass depend on its input alone, where evaluation mode does not. Returns keywords for it."""
    config = model.config
    if getattr(getattr(config, "text_config", config), "num_kv_shared_layers", 0):
        return {"use_cache": True}  # transformers 4 hands the shared keys on only through the cache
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
