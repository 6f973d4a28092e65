"""Where an edit goes: the layers of a whole model, with its head, and the tokens of a layer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any

import torch
from torch import nn

from linlens.errors import InputError
from linlens.models.axes import feature_axes
from linlens.models.batches import Batch
from linlens.models.forward import evaluating, forward, is_hugging_face, own_states
from linlens.models.hooks import HookPoint, read_states
from linlens.models.layers import Layer, LayerChoice, Trace, require_submodule
from linlens.models.parts import encoder_of
from linlens.models.positions import first_token_ratio, positions_of
from linlens.models.recording import Recording, weight_axes
from linlens.records.extraction import Site

Tokens = tuple[int, ...] | slice

ALL_TOKENS = slice(None)
# In one pass over a prompt, the only state that gives a generated token is the last.
_NAMED_TOKENS: dict[str, Tokens] = {
    "all": ALL_TOKENS,
    "first": (0,),
    "rest": slice(1, None),
    "last": (-1,),
    "generated": (-1,),
}
# Enough tokens, none of them likely to be special, that no two layers hold the same values.
SAMPLE = Batch(keywords={"input_ids": torch.arange(5, 9)[None]})
# Attention heads lie side by side in the input of their output projection, and are mixed in its output.
_INPUT_SUFFIX = ":input"
# transformers notes under this name that it has left hooks of its own on a model.
_RECORDING_FLAG = "_output_capturing_hooks_installed"


def named_point(model: nn.Module, name: str) -> HookPoint:
    """A submodule's output, or with ":input" what enters it."""
    module = name.removesuffix(_INPUT_SUFFIX)
    require_submodule(model, module)
    return HookPoint(module, "output" if module == name else "input")


def label_of(layer: Layer) -> LayerChoice:
    """As `editing` takes it."""
    return (
        f"{layer.choice}{_INPUT_SUFFIX}" if layer.is_named and layer.point.side == "input" else layer.choice
    )


def body_of(model: nn.Module) -> nn.Module:
    """The part whose layers `embed` and `sweep` number: a Hugging Face model's encoder, without its head."""
    if not is_hugging_face(model):
        return model
    encoder = encoder_of(model, str(model.main_input_name))
    while (inner := getattr(encoder, "base_model", encoder)) is not encoder:
        encoder = inner  # an adapter's wrapper has a wrapper inside
    return encoder


def numbered_layers(
    model: nn.Module, batch: Batch, numbers: Sequence[LayerChoice] | None, site: Site = "residual"
) -> list[Layer]:
    """As `Trace.choose` finds them in the body, with points that are named from the whole model.

    Without numbers, all that can be edited.
    """
    body = body_of(model)
    with evaluating(model), _leaving_no_hooks(model):
        trace = Trace(body, batch)
        layers = [_past_the_embeddings(trace, layer) for layer in trace.choose(numbers, site)]
    path = next(name for name, module in model.named_modules() if module is body)
    if numbers is None:
        layers = [layer for layer in layers if layer.point.hidden_state is None] or layers
    for layer in layers:
        if layer.point.hidden_state is not None:
            raise InputError(
                f"No submodule takes or gives layer {layer.number}, so it cannot be hooked. Choose other "
                "layers, or name submodules."
            )
    return [
        replace(layer, point=replace(layer.point, module=f"{path}.{layer.point.module}".strip(".")))
        for layer in layers
    ]


def _past_the_embeddings(trace: Trace, layer: Layer) -> Layer:
    """A prompt that is given as embeddings skips their table, and still enters the first block."""
    moment, is_table = trace.moment(layer.point), weight_axes(trace.modules[layer.point.module]) == 2
    if layer.number == 0 and moment is not None and is_table and "input_ids" in trace.batch.keywords:
        for event in trace.events[moment + 1 :]:
            in_stack = isinstance(trace.modules[event.point.module.rpartition(".")[0]], nn.ModuleList)
            if in_stack and event.signature == trace.events[moment].signature:
                return replace(layer, point=event.point)
    return layer


def named_layers(model: nn.Module, batch: Batch, names: Sequence[str]) -> list[Layer]:
    """In the order in which they run. The batch holds one input."""
    points = dict.fromkeys(named_point(model, name) for name in names)
    shapes = read_states(model, batch, points, lambda _, states: tuple(states.shape))
    recording, layers = Recording(model, batch, list(points)), []
    for place, (point, shape) in enumerate(shapes.items()):
        features = feature_axes(recording, point, shape, is_state=False)
        layers.append(Layer(place, point, is_named=True, features=features))
    return layers


def reads_tokens(model: nn.Module) -> bool:
    return getattr(body_of(model), "main_input_name", None) == "input_ids"


def worst_first_token(model: nn.Module, batch: Batch, layers: Sequence[Layer] = ()) -> float:
    """The greatest `first_token_ratio`, at these layers and at all that the model reports.

    An edit at any layer can spoil the attention sink that later layers build on the first token.
    """
    attention = batch.keywords.get("attention_mask")

    def ratio(_: Any, states: torch.Tensor) -> float:
        if states.ndim != 3:
            return 0.0
        mask = torch.ones(states.shape[:2])
        if attention is not None and attention.shape == mask.shape:
            mask = attention
        return first_token_ratio(states, positions_of(mask))

    points = [layer.point for layer in layers if layer.features in ((-1,), (2,))]
    with evaluating(model), _leaving_no_hooks(model):
        ratios = [*read_states(model, batch, points, ratio).values()] if points else []
        if reads_tokens(model):
            ratios += [
                ratio(None, each)
                for each in own_states(forward(body_of(model), batch, hidden_states=True))[0]
            ]
    return max(ratios, default=0.0)


@contextmanager
def _leaving_no_hooks(model: nn.Module) -> Iterator[None]:
    """Asked for hidden states, transformers installs hooks for good, and the model no longer pickles."""
    before = [(part, set(part._forward_hooks), _RECORDING_FLAG in vars(part)) for part in model.modules()]
    try:
        yield
    finally:
        for part, hooks, flagged in before:
            for added in set(part._forward_hooks) - hooks:
                del part._forward_hooks[added]
            if not flagged:
                vars(part).pop(_RECORDING_FLAG, None)


def checked_tokens(tokens: Any) -> Tokens:
    if isinstance(tokens, str) and tokens in _NAMED_TOKENS:
        return _NAMED_TOKENS[tokens]
    if isinstance(tokens, slice) and tokens.step is None:
        return tokens
    positions = list(tokens) if isinstance(tokens, Iterable) else [tokens]
    if not positions or not all(isinstance(at, Integral) and not isinstance(at, bool) for at in positions):
        raise InputError(
            f"tokens is {tokens!r}; expected {', '.join(map(repr, _NAMED_TOKENS))}, a position, a list of "
            "positions or a slice without a step."
        )
    return tuple(map(int, positions))


def counts_from_end(tokens: Tokens) -> bool:
    return any((at or 0) < 0 for at in ((tokens.start, tokens.stop) if isinstance(tokens, slice) else tokens))


def token_mask(tokens: Tokens, positions: torch.Tensor) -> torch.Tensor:
    """[B, T], from each token's position in its own input. Padding has position -1."""
    lengths = positions.amax(1, keepdim=True) + 1

    def place(at: int) -> Any:
        return lengths + at if at < 0 else at

    if isinstance(tokens, slice):
        stop = lengths if tokens.stop is None else place(tokens.stop)
        chosen = (positions >= place(tokens.start or 0)) & (positions < stop)
    else:
        chosen = torch.stack([positions == place(at) for at in tokens]).any(0)
    return chosen & (positions >= 0)
