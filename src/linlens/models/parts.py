"""The part of a model that reads a kind of input: without a task head, a decoder or the other tower."""

from __future__ import annotations

import re
from inspect import signature
from typing import Any

import torch
from torch import nn

from linlens.models.batches import Frames
from linlens.models.forward import accepted, explaining, is_hugging_face

INPUT_NAMES = ("input_ids", "pixel_values", "input_features", "input_values")
PROJECTION = "projection"

_TOWERS = {
    "input_ids": ("text_model",),
    "pixel_values": ("vision_model", "vision_tower", "vision_encoder"),
    "input_features": ("audio_model", "audio_tower"),
}
_MODALITIES = {"input_ids": "text", "pixel_values": "image", "input_features": "audio"}
_HAS_HEAD = re.compile(r"For[A-Z]|Head")
# The learned tokens that a vision transformer puts before the patches.
_LEADING_TOKENS = re.compile(r"(^|\.)(cls|class|register|reg|distillation|dist)_(tokens?|embedding)$")


class Projection(nn.Module):
    """A two-tower model's embedding in the space that its towers share, by the model's own method."""

    def __init__(self, model: nn.Module, input_name: str) -> None:
        super().__init__()
        self.model, self._modality = model, _MODALITIES[input_name]
        self.projection = nn.Identity()  # a name to hook

    def forward(self, *arguments: Any, **keywords: Any) -> torch.Tensor:
        method = getattr(self.model, f"get_{self._modality}_features", self.model.forward)
        output = method(*arguments, **accepted(method, keywords))
        names = (f"{self._modality}_embeds", "pooler_output")
        found = (getattr(output, name, None) for name in names)
        return self.projection(next((each for each in found if each is not None), output))


def takes(module: nn.Module, input_name: str) -> bool:
    named = signature(module.forward).parameters
    if any(name in named for name in INPUT_NAMES):
        return input_name in named
    return "inputs_embeds" not in named and getattr(module, "main_input_name", None) == input_name


def takes_mask(module: nn.Module) -> bool:
    return "attention_mask" in signature(module.forward).parameters


def without_head(model: Any) -> Any:
    return (
        model.base_model
        if hasattr(model, "base_model_prefix") and _HAS_HEAD.search(_class_names(model))
        else model
    )


def _class_names(model: nn.Module) -> str:
    """With the classes that it derives from, but not a wrapper's, which may add prompts or adapters."""
    names = [kind.__name__ for kind in type(model).__mro__]
    return " ".join(names) if "PreTrainedModel" in names else ""


def encoder_of(model: nn.Module, input_name: str) -> nn.Module:
    base = without_head(model)
    if not is_hugging_face(base) and not (hasattr(base, "text_model") and hasattr(base, "vision_model")):
        return base
    name = type(base).__name__
    parts = (
        [] if name.endswith(("TextModel", "VisionModel", "AudioModel")) else [*_TOWERS.get(input_name, ())]
    )
    if getattr(getattr(base, "config", None), "is_encoder_decoder", False) or name.endswith("EncoderModel"):
        parts.append("encoder")
    for part in (getattr(base, each, None) for each in parts):
        if isinstance(part, nn.Module) and (takes(part, input_name) or not is_hugging_face(base)):
            return part
    return base


def projection_of(model: nn.Module, input_name: str) -> Projection | None:
    base = without_head(model)
    if input_name not in _MODALITIES or encoder_of(base, input_name) is base:
        return None
    methods = {each for each in _MODALITIES.values() if hasattr(base, f"get_{each}_features")}
    has_two = len(methods) > 1 and {"text", _MODALITIES[input_name]} <= methods
    return Projection(base, input_name) if has_two or type(base).__name__.endswith("WithProjection") else None


def leading_tokens(encoder: nn.Module) -> int:
    """The class token and those that follow it, such as registers. At least the first token is counted."""
    learned = (weight for name, weight in encoder.named_parameters() if _LEADING_TOKENS.search(name))
    return max(1, sum(weight.numel() // weight.shape[-1] for weight in learned))


def frames_of(encoder: nn.Module) -> Frames | None:
    count = getattr(encoder, "_get_feat_extract_output_lengths", None)
    if count is None:
        return None

    def frames(lengths: torch.Tensor) -> torch.Tensor:
        # One at a time, since some models take no more.
        distinct, places = lengths.unique(return_inverse=True)
        with explaining(encoder, "It could not count its frames; pass inputs of one length, with no mask."):
            return torch.tensor([int(count(length)) for length in distinct])[places]

    return frames


def pads_inside(encoder: nn.Module) -> bool:
    """Whether it pads its input further, on the right, to whole blocks of sparse attention."""
    is_pegasus_x = getattr(getattr(encoder, "config", None), "model_type", None) == "pegasus_x"
    return is_pegasus_x or hasattr(encoder, "_pad_to_block_size") or hasattr(encoder, "_pad_to_window_size")
