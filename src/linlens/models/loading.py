"""Weights from files, or drawn afresh: quietly, and with the caller's process left as it was."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch
from torch import nn

from linlens.errors import InputError
from linlens.models.forward import first_weight, reason_of
from linlens.models.parts import INPUT_NAMES, encoder_of

# Checkpoints often lack these, and no hidden state depends on them.
_UNUSED_WEIGHTS = ("pooler", "masked_spec_embed", "mask_token")
_ONE_LOAD_AT_A_TIME = threading.RLock()  # or one thread would restore the settings that another had changed


def load_weights(
    name: str, pinned: Mapping[str, Any], dtype: torch.dtype, *, with_head: bool
) -> tuple[nn.Module, set[str]]:
    """The model, and the names of the weights that its files lack.

    `AutoModel` leaves a task head behind, which saves memory. But it can stand for another class than the one
    that was saved, whose weights are then missing; in that case the saved class is loaded.
    """
    import transformers

    config = transformers.AutoConfig.from_pretrained(name, **pinned)

    def loaded(loader: Any) -> tuple[nn.Module, set[str]]:
        options = {"config": copy.deepcopy(config), "dtype": dtype, "output_loading_info": True, **pinned}
        model, report = loader.from_pretrained(name, **options)
        return model, set(report["missing_keys"])

    saved = _saved_class(config, remote=pinned["trust_remote_code"])
    if saved is None:
        return loaded(transformers.AutoModel)
    is_special = saved.__name__.endswith(("EncoderModel", "WithProjection"))
    has_auto = type(config) in transformers.MODEL_MAPPING or "AutoModel" in getattr(config, "auto_map", {})
    if with_head or is_special or not has_auto:
        return loaded(saved)
    model, missing = loaded(transformers.AutoModel)
    if not untrained(model, missing) or type(model) is saved:
        return model, missing
    return min((model, missing), loaded(saved), key=lambda each: len(untrained(*each)))


def _saved_class(config: Any, *, remote: bool) -> Any:
    import transformers

    name = (config.architectures or [""])[0]
    own_code = {auto: str(target) for auto, target in getattr(config, "auto_map", {}).items() if remote}
    for auto, target in own_code.items():
        if auto.startswith("AutoModel") and target.endswith(f".{name}"):
            return getattr(transformers, auto, None)
    saved = None if "AutoConfig" in own_code else getattr(transformers, name, None)
    return saved if isinstance(saved, type) and issubclass(saved, transformers.PreTrainedModel) else None


def untrained(model: nn.Module, missing: set[str], *, with_head: bool = False) -> list[str]:
    """The missing weights that matter."""
    parts = [model] if with_head else [encoder_of(model, name) for name in INPUT_NAMES]
    if any(part is not model for part in parts):
        parts = [part for part in parts if part is not model]
    used = {id(weight) for part in parts for weight in part.parameters()}
    return [
        name
        for name, weight in model.named_parameters()
        if name in missing and id(weight) in used and not any(word in name for word in _UNUSED_WEIGHTS)
    ]


def with_random_weights(model: nn.Module, seed: int) -> nn.Module:
    """The same architecture as it would be before training."""
    from transformers import PreTrainedModel

    weight = first_weight(model)
    with loading("the model with random weights"):
        torch.default_generator.manual_seed(seed)
        if isinstance(model, PreTrainedModel):
            fresh: nn.Module = type(model)._from_config(copy.deepcopy(model.config), dtype=weight.dtype)
        else:
            fresh = copy.deepcopy(model).cpu()
            # Children first, as when it was built: a parent may initialise them again.
            fresh.apply(_redraw)
    return fresh.to(weight.device).eval()


def _redraw(module: nn.Module) -> None:
    reset = getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
    if reset is not None:
        reset()
        return
    for weight in module.parameters(recurse=False):
        if weight.is_floating_point():
            weight.data.normal_(weight.data.mean().item(), weight.data.std(correction=0).item())


def checked_device(name: Any) -> torch.device:
    try:
        device = torch.device(name or "cpu")
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, TypeError, NotImplementedError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot use the device {name!r} ({reason}). Leave it out to use the CPU."
        ) from error
    return device


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep transformers' reports of unused heads off the terminal, and the caller's settings as they were."""
    from transformers.utils import logging as reports

    # transformers' switch also overwrites the hub's own, which the caller may have set group by group.
    hub_bars = getattr(import_module("huggingface_hub.utils.tqdm"), "progress_bar_states", {})
    logger = reports.get_logger("transformers")
    # Weights that the files lack are drawn from torch's global random stream.
    with _ONE_LOAD_AT_A_TIME, torch.random.fork_rng(devices=[]):
        level, had_bars, had_hub_bars = logger.level, reports.is_progress_bar_enabled(), dict(hub_bars)
        reports.set_verbosity_error()
        reports.disable_progress_bar()
        try:
            yield
        finally:
            logger.setLevel(level)
            if had_bars:
                reports.enable_progress_bar()
            hub_bars.clear()
            hub_bars.update(had_hub_bars)


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Load quietly, and explain a failure."""
    try:
        with _quietly():
            yield
    except InputError:
        raise
    except Exception as error:  # the hub, safetensors, tokenizers and torch each raise their own kinds
        if "trust_remote_code" in str(error):
            raise InputError(
                f"Loading {what} would run code from its repository. Read that code, and if you trust it, "
                "pass --trust-remote-code (trust_remote_code=True)."
            ) from error
        raise InputError(f"Cannot load {what}: {reason_of(error)}. {_advice(error)}") from error


def _advice(error: Exception) -> str:
    if isinstance(error, ImportError):
        return "Install the package that this model needs."
    if "gated repo" in str(error).lower():
        return "Accept its terms on its page on the hub, then log in with `hf auth login` or set HF_TOKEN."
    return "Expected a name on the Hugging Face hub, or a folder that save_pretrained wrote."
