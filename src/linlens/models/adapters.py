"""A folder or repository that holds only an adapter, such as LoRA's, and names its base model."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import nn

from linlens.errors import InputError

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_HEAD = re.compile(r"\.(classifier|score|classifier\.out_proj)\.weight$")
_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}


def base_class(settings: Mapping[str, Any], weights: Path | None) -> tuple[str, dict[str, int]]:
    """The class that the adapter was trained in, and what it must be told of the adapter's own task head."""
    if find_spec("peft") is None:
        raise InputError("The model is an adapter, and loading one needs peft. Install it: pip install peft.")
    if weights is None or settings.get("num_virtual_tokens") or not settings.get("base_model_name_or_path"):
        raise InputError(
            f"This adapter has no {WEIGHTS}, names no base model, or adds tokens to the input; expected one "
            "that changes weights, as LoRA does. Load it with peft, and pass the model."
        )
    with safe_open(weights, "pt") as file:
        head = next(filter(_HEAD.search, file.keys()), None)
        labels = {"num_labels": file.get_slice(head).get_shape()[0]} if head else {}
    saved = (settings.get("auto_mapping") or {}).get("base_model_class", "AutoModel")
    return _CLASSES.get(settings.get("task_type", ""), saved), labels


def adapted(base: nn.Module, folder: Path, *, is_whole: bool) -> nn.Module:
    """The base model with the adapter in its layers. Merging them would round in half precision."""
    from peft import PeftModel

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Found missing adapter keys")
        if not is_whole:  # its later blocks were left out
            warnings.filterwarnings("ignore", "Found unexpected adapter keys")
        return PeftModel.from_pretrained(base, folder).get_base_model()
