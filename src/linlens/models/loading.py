"""Weights from files, or drawn afresh: quietly, and with the caller's process left as it was."""

from __future__ import annotations

import copy
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from torch import nn

from linlens.errors import InputError
from linlens.models.batches import Batch
from linlens.models.forward import ModelError, evaluating, first_weight, forward, reason_of
from linlens.models.parts import INPUT_NAMES, encoder_of, without_head
from linlens.models.placement import blocks_needed, checked_device, chosen_dtype, only_blocks, placement
from linlens.models.run_options import Options
from linlens.models.weights import Doubt, doubts_of

_ONE_LOAD_AT_A_TIME = threading.RLock()  # or one thread would restore the settings that another had changed


def load_weights(
    name: str,
    pinned: Mapping[str, Any],
    options: Options,
    *,
    with_head: bool,
    base_of: tuple[str, dict] | None = None,
) -> tuple[nn.Module, list[Doubt]]:
    """`base_of` is an adapter's word on the class to load, and on its configuration.

    `AutoModel` leaves a task head behind, which saves memory. But it can stand for another class than the one
    that was saved, whose weights are then missing; in that case the saved class is loaded.
    """
    import transformers

    config = transformers.AutoConfig.from_pretrained(name, **pinned, **(base_of[1] if base_of else {}))
    dtype = chosen_dtype(options.dtype, checked_device(options.device), config)
    tries_first_token = options.skip_first is None
    blocks = None if with_head else blocks_needed(config, options.layers, tries_first_token=tries_first_token)

    def loaded(loader: Any, blocks: int | None = blocks) -> tuple[nn.Module, list[Doubt]]:
        offloaded = Path(tempfile.gettempdir(), f"linlens-{uuid4().hex}")
        keywords = {"dtype": dtype, "output_loading_info": True, **placement(options.device, str(offloaded))}
        with only_blocks(blocks, config) as cut:
            model, report = loader.from_pretrained(name, config=copy.deepcopy(config), **keywords, **pinned)
        weakref.finalize(model, shutil.rmtree, offloaded, ignore_errors=True)
        # Of several stacks, one may feed another, as in a model of stages.
        if cut and (len(cut) > 1 + getattr(config, "is_encoder_decoder", False) or not _runs(model)):
            del model
            return loaded(loader, None)
        return model, doubts_of(model, report["missing_keys"], report["unexpected_keys"], is_whole=not cut)

    if base_of is not None:
        return loaded(getattr(transformers, base_of[0]))
    saved = _saved_class(config, remote=pinned["trust_remote_code"])
    if saved is None:
        return loaded(transformers.AutoModel)
    is_special = saved.__name__.endswith(("EncoderModel", "WithProjection"))
    has_auto = type(config) in transformers.MODEL_MAPPING or "AutoModel" in getattr(config, "auto_map", {})
    if with_head or is_special or not has_auto:
        return loaded(saved)
    model, doubts = loaded(transformers.AutoModel)
    if not untrained(model, doubts) or type(model) is saved:
        return model, doubts
    return min((model, doubts), loaded(saved), key=lambda each: len(untrained(*each)))


def _runs(model: Any) -> bool:
    """A model that counts its blocks by its configuration fails without the later ones."""
    name, config = "input_ids" if model.config.sub_configs else model.main_input_name, model.config
    shapes = {
        "input_values": lambda: (8000,),
        "input_features": lambda: (config.num_mel_bins, 2 * config.max_source_positions),
        "pixel_values": lambda: (config.num_channels, *[config.image_size] * 2),
    }
    with suppress(ModelError, AttributeError, TypeError), evaluating(encoder := encoder_of(model, name)):
        inputs = torch.ones(1, *shapes[name]()) if name in shapes else torch.ones(1, 4, dtype=torch.long)
        forward(encoder, Batch(keywords={name: inputs}), hidden_states=True)
        return True
    return False


def _saved_class(config: Any, *, remote: bool) -> Any:
    import transformers

    name = (config.architectures or [""])[0]
    own_code = {auto: str(target) for auto, target in getattr(config, "auto_map", {}).items() if remote}
    for auto, target in own_code.items():
        if auto.startswith("AutoModel") and target.endswith(f".{name}"):
            return getattr(transformers, auto, None)
    saved = None if "AutoConfig" in own_code else getattr(transformers, name, None)
    return saved if isinstance(saved, type) and issubclass(saved, transformers.PreTrainedModel) else None


def untrained(model: nn.Module, doubts: list[Doubt], *, with_head: bool = False) -> list[Doubt]:
    """Those that lie in an encoder, or with the head anywhere. A pooler matters only to a head."""
    parts = [model] if with_head else [encoder_of(model, name) for name in INPUT_NAMES]
    parts = [part for part in parts if part is not model] or parts
    # An adapter keeps the head that it replaces as `original_module`.
    idle = "original_module" if with_head and without_head(model) is not model else "original_module|pooler"
    used = {module for part in parts for name, module in part.named_modules() if not re.search(idle, name)}
    return [doubt for doubt in doubts if doubt.owner in used]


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
            inner = next((each for each in fresh.modules() if isinstance(each, PreTrainedModel)), None)
            if inner is not None:
                _initialise_as_built(inner)
    return fresh.to(weight.device).eval()


def _initialise_as_built(model: Any) -> None:
    """In place, for a Hugging Face model inside a wrapper. LoRA starts with no effect."""
    built = type(model)._from_config(copy.deepcopy(model.config)).state_dict()
    for name, tensor in model.state_dict().items():
        own = built.get(name.replace(".base_layer", ""))
        if own is not None and own.shape == tensor.shape:
            tensor.copy_(own)
        elif re.search("lora_(embedding_)?B", name):
            tensor.zero_()


def _redraw(module: nn.Module) -> None:
    reset = getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
    if reset is not None:
        reset()
        return
    for weight in module.parameters(recurse=False):
        if weight.is_floating_point():
            weight.data.normal_(weight.data.mean().item(), weight.data.std(correction=0).item())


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
