"""What sentence-transformers adds to a model: a length limit, a prompt, and steps after pooling.

The usual steps are read from its JSON files as data, with no need of the library. Every saved setting is
either one that is followed here, or is listed in `unsupported`; the library itself then makes the embedding,
if it is installed, and otherwise the list reaches the user.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from linlens.errors import InputError
from linlens.models.forward import evaluating, explaining

FindFile = Callable[[str], Path | None]

_LIBRARY = "sentence_transformers"
_STATIC = "StaticEmbedding"
# Earlier ones import whatever class a repository names, even without trust_remote_code.
_FIRST_SAFE_VERSION = 6
_POOLINGS = {
    "cls": "first",
    "cls_token": "first",
    "lasttoken": "last",
    "max": "max",
    "max_tokens": "max",
    "mean": "mean",
    "mean_tokens": "mean",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")
# Settings that are followed here, or that leave `encode`'s vectors as they are.
_KNOWN = {
    "model": {
        "__version__",
        "model_type",
        "prompts",
        "default_prompt_name",
        "similarity_fn_name",
        "truncate_dim",
    },
    "Transformer": {"max_seq_length", "do_lower_case", "unpad_inputs", "query_length", "document_length"},
    "Pooling": {"embedding_dimension", "word_embedding_dimension", "include_prompt"},
    "Dense": {"in_features", "out_features", "bias", "activation_function"},
    "Normalize": set(),
    _STATIC: set(),
}
_DEFAULTS = {
    ("Transformer", "transformer_task"): "feature-extraction",
    ("Transformer", "module_output_name"): "token_embeddings",
    ("Transformer", "modality_config"): {
        "text": {"method": "forward", "method_output_name": "last_hidden_state"}
    },
    **{
        (kind, f"module_{end}_name"): "sentence_embedding"
        for kind in ("Dense", "Normalize")
        for end in ("input", "output")
    },
}


@dataclass(frozen=True)
class SentenceModel:
    folder: str  # where in the repository the transformer lies
    limit: int | None
    lower_case: bool
    prompt: str
    pool: str  # the model's own pooling, or the nearest to it
    pools_prompt: bool
    head: nn.Sequential  # from the pooled last layer to the sentence embedding
    unsupported: tuple[str, ...]
    is_static: bool  # a table of token vectors stands in the transformer's place
    library: Any = field(default=None, repr=False)  # the library's own object

    @property
    def normalizes(self) -> bool:
        return len(self.head) > 0 and isinstance(self.head[-1], _Normalize)

    def steps(self) -> tuple[str, ...]:
        """What it adds to the pooling, in words."""
        if self.unsupported and self.library is not None:
            return (f"take the vector from sentence-transformers, for {' and '.join(self.unsupported)}",)
        prompt = () if self.pools_prompt else ("leave the prefix's tokens out of that pooling",)
        return (*prompt, *map(_in_words, self.head))

    def encode(self, texts: Sequence[Any], prompt: str, limit: int | None) -> np.ndarray:
        """The library's own vectors."""
        library, before = self.library, self.library.max_seq_length
        with explaining(library, "Check that its own `encode` takes these inputs."), evaluating(library):
            try:
                library.max_seq_length = limit or before
                found = library.encode(
                    list(texts), prompt=prompt, batch_size=len(texts), show_progress_bar=False
                )
            finally:
                library.max_seq_length = before
        return np.asarray(found, np.float32)

    def tokens_through_head(self, states: torch.Tensor, pooled: torch.Tensor) -> torch.Tensor:
        """Tokens in the embedding's space. All take the pooled vector's scale, so they still pool to it."""
        for step in self.head:
            states = states / pooled.norm() if isinstance(step, _Normalize) else step(states)
            pooled = step(pooled)
        return states


class _Normalize(nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(vectors, dim=-1)


class _Truncate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors[..., : self.width]


def _in_words(step: nn.Module) -> str:
    if isinstance(step, _Truncate):
        return f"keep the first {step.width} features"
    if isinstance(step, nn.Linear):
        return f"apply the model's dense layer, from {step.in_features} to {step.out_features} features"
    return "normalise to length 1" if isinstance(step, _Normalize) else f"apply {type(step).__name__}"


@dataclass(frozen=True)
class _Step:
    type: str  # the full name of its class
    path: str
    config: Mapping[str, Any]
    weights: Mapping[str, torch.Tensor] | None = None

    @property
    def kind(self) -> str:
        return self.type.rpartition(".")[2]


def read_sentence_model(find: FindFile) -> SentenceModel | None:
    steps = []
    for module in _json(find, "modules.json"):
        kind, path = module["type"].rpartition(".")[2], module["path"]
        name = "sentence_bert_config.json" if kind == "Transformer" else "config.json"
        config = _json(find, f"{path}/{name}".lstrip("/")) if kind in _KNOWN and kind != _STATIC else {}
        weights = find(f"{path}/model.safetensors") if kind == "Dense" else None
        steps.append(_Step(module["type"], path, config, load_file(weights) if weights else None))
    return _assembled(steps, _json(find, "config_sentence_transformers.json")) if steps else None


def is_library_model(model: Any) -> bool:
    return any(kind.__name__ == "SentenceTransformer" for kind in type(model).__mro__)


def load_library(name: str, pinned: Mapping[str, Any], device: torch.device, dtype: torch.dtype) -> Any:
    if int(version(_LIBRARY).partition(".")[0]) < _FIRST_SAFE_VERSION:
        raise ImportError(_LIBRARY)
    loader = import_module(_LIBRARY).SentenceTransformer
    return loader(name, device=str(device), model_kwargs={"dtype": dtype}, **pinned)


def of_library_model(library: Any) -> SentenceModel:
    steps = []
    for path, module in library.named_children():
        config = dict(getattr(module, "get_config_dict", dict)())
        if hasattr(module, "auto_model"):
            config["max_seq_length"] = library.max_seq_length
        steps.append(
            _Step(f"{type(module).__module__}.{type(module).__name__}", path, config, module.state_dict())
        )
    settings = {
        name: getattr(library, name, None) for name in ("prompts", "default_prompt_name", "truncate_dim")
    }
    sentence = _assembled(steps, settings, library)
    if sentence is None or not (sentence.is_static or hasattr(library[0], "auto_model")):
        raise InputError(
            f"This SentenceTransformer is made of {', '.join(step.kind for step in steps)}; expected a "
            "Transformer and a Pooling. It has no layers to read, so take its vectors from its `encode`."
        )
    return sentence


def _assembled(
    steps: Sequence[_Step], settings: Mapping[str, Any], library: Any = None
) -> SentenceModel | None:
    is_static = steps[0].kind == _STATIC
    pooling = next((step.config for step in steps if step.kind == "Pooling"), {} if is_static else None)
    if pooling is None:
        return None
    text = next((step for step in steps if step.kind in ("Transformer", _STATIC)), _Step("", "", {}))
    head, unsupported = nn.Sequential(), _unknown_settings("model", settings)
    for step in steps:
        dense = _dense(step) if step.kind == "Dense" else []
        if dense is None or step.kind not in _KNOWN or not step.type.startswith(f"{_LIBRARY}."):
            unsupported.append(f"the {step.kind} step in {step.path!r}")
            continue
        unsupported += _unknown_settings(step.kind, step.config)
        head.extend([_Normalize()] if step.kind == "Normalize" else dense)
    if settings.get("truncate_dim"):
        head.append(_Truncate(settings["truncate_dim"]))
    modes = _modes(pooling)
    if len(modes) > 1 or modes[0] not in _POOLINGS:
        head, unsupported = nn.Sequential(), [*unsupported, f"{'+'.join(modes)} pooling"]
    pools = [_POOLINGS.get(mode, "mean") for mode in modes]
    return SentenceModel(
        folder="" if text.path == "." else text.path,
        limit=text.config.get("max_seq_length"),
        lower_case=bool(text.config.get("do_lower_case")),
        prompt=(settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or "",
        pool="mean" if "mean" in pools else pools[0],
        pools_prompt=bool(pooling.get("include_prompt", True)),
        head=head,
        unsupported=tuple(unsupported),
        is_static=is_static,
        library=None if is_static else library,
    )


def _unknown_settings(kind: str, config: Mapping[str, Any]) -> list[str]:
    return [
        "a chat template" if name == "modality_config" and "message" in value else f"the setting {name}"
        for name, value in config.items()
        if value and value != _DEFAULTS.get((kind, name))
        if name not in _KNOWN[kind] and not name.startswith("pooling_mode")
    ]


def _modes(config: Mapping[str, Any]) -> list[str]:
    flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if "_mode_" in key and on]
    modes = config.get("pooling_mode") or flags or "mean"
    return [modes] if isinstance(modes, str) else list(modes)


def _dense(step: _Step) -> list[nn.Module] | None:
    config = step.config
    activation = (config.get("activation_function") or "Tanh").rpartition(".")[2]
    if step.weights is None or activation not in _ACTIVATIONS or config.get("use_residual"):
        return None
    linear = nn.Linear(config["in_features"], config["out_features"], bias=config.get("bias", True))
    linear.load_state_dict({name.removeprefix("linear."): value for name, value in step.weights.items()})
    return [linear, getattr(nn, activation)()]


def _json(find: FindFile, name: str) -> Any:
    path = find(name)
    try:
        return {} if path is None else json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Download or save the model again.") from error
