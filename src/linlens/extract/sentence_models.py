"""What a sentence-transformers repository adds to its model: a length limit, a prompt, and the steps
after pooling. Its JSON files are read as data; none of the classes that they name is imported."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from linlens.errors import InputError

FindFile = Callable[[str], Path | None]

_POOLINGS = {
    "cls": "first",
    "cls_token": "first",
    "lasttoken": "last",
    "max_tokens": "max",
    "mean_tokens": "mean",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")


@dataclass(frozen=True)
class SentenceModel:
    """Its repr is part of the cache key, so renaming it, a field or a step orphans cached features."""

    folder: str  # where in the repository the transformer lies
    limit: int | None
    lower_case: bool
    prompt: str
    pool: str  # the model's own pooling
    head: nn.Sequential  # from the pooled last layer to the sentence embedding
    unsupported: tuple[str, ...]

    @property
    def normalizes(self) -> bool:
        return len(self.head) > 0 and isinstance(self.head[-1], _Normalize)


class _Normalize(nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(vectors, dim=-1)


def read_sentence_model(find: FindFile) -> SentenceModel | None:
    modules = _json(find, "modules.json")
    if not modules:
        return None
    library = _json(find, "config_sentence_transformers.json")
    prompt = (library.get("prompts") or {}).get(library.get("default_prompt_name")) or ""
    folder, pool, head, unsupported = "", "", nn.Sequential(), []
    for module in modules:
        kind, path = module["type"].rpartition(".")[2], module["path"]
        if kind == "Transformer":
            folder = path
        elif kind == "Pooling":
            config = _json(find, f"{path}/config.json")
            pool = _pooling(config)
            if prompt and not config.get("include_prompt", True):
                unsupported.append("pooling without the prompt")
        elif kind == "Normalize":
            head.append(_Normalize())
        elif kind == "Dense" and (dense := _dense(find, path)) is not None:
            head.extend(dense)
        else:
            unsupported.append(f"the {kind} step in {path!r}")
    if not pool:
        return None
    if pool not in _POOLINGS.values():
        unsupported.append(f"{pool} pooling")
    text = _json(find, f"{folder}/sentence_bert_config.json".lstrip("/"))
    limit, lower_case = text.get("max_seq_length"), bool(text.get("do_lower_case"))
    return SentenceModel(folder, limit, lower_case, prompt, pool, head, tuple(unsupported))


def _pooling(config: dict[str, Any]) -> str:
    flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if "_mode_" in key and on]
    modes = config.get("pooling_mode") or flags or "mean"
    return "+".join(_POOLINGS.get(mode, mode) for mode in ([modes] if isinstance(modes, str) else modes))


def _dense(find: FindFile, path: str) -> list[nn.Module] | None:
    config, weights = _json(find, f"{path}/config.json"), find(f"{path}/model.safetensors")
    activation = (config.get("activation_function") or "Tanh").rpartition(".")[2]
    if weights is None or activation not in _ACTIVATIONS or config.get("use_residual"):
        return None
    linear = nn.Linear(config["in_features"], config["out_features"], bias=config.get("bias", True))
    linear.load_state_dict(
        {name.removeprefix("linear."): value for name, value in load_file(weights).items()}
    )
    return [linear, getattr(nn, activation)()]


def _json(find: FindFile, name: str) -> Any:
    path = find(name)
    try:
        return {} if path is None else json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Download or save the model again.") from error
