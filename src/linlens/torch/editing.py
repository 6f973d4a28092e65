"""`linlens.torch.editing`: erasers, steering vectors and functions in the user's own forward pass."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from inspect import signature
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import nn

from linlens.data.erasure import Erasure
from linlens.errors import InputError
from linlens.models.batches import Batch
from linlens.models.first_token import LARGEST_NORM_RATIO
from linlens.models.forward import ModelError, eager, is_hugging_face
from linlens.models.hooks import EVERY_CALL, Hook, HookPoint, hooked
from linlens.models.positions import first_token_ratio
from linlens.records.intervention import ChosenEdit
from linlens.torch import sites


@contextmanager
def editing(model: nn.Module, edits: Mapping[int | str, Any], *, tokens: Any = None) -> Iterator[None]:
    """Edit layers in every forward pass of `model`, those of `generate` included, until the block ends.

    Parameters
    ----------
    edits : For each layer, a fitted `Eraser`, a vector to add, or a function from the layer's tensor to one
        of the same shape. A layer is a number as in `embed`, a submodule's name, or that name and ":input".
        Attention heads lie side by side in the *input* of their output projection.
    tokens : "all", "first", "rest" (all but the first), "last", positions or a slice. They count from each
        input's own first token, whatever the padding and the key-value cache. "generated" is the prompt's
        last token and all that follow: the states from which tokens are generated. The default is "rest"
        where the first token is massive, as in GPT-2, and otherwise "all". An intervention's `edit` brings
        its own.

    Gradients flow through the edits. The hooks go when the block ends, whatever ends it. A pass that does
    not reach a layer is an error. Compiled code would skip the hooks, so it runs uncompiled meanwhile.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"The model is a {type(model).__name__}; expected a torch.nn.Module.")
    if not isinstance(edits, Mapping):
        raise InputError(f"edits is a {type(edits).__name__}; expected a dict, such as {{3: eraser}}.")
    if tokens is None and isinstance(edits, ChosenEdit):
        tokens = edits.tokens
    with _Editor(model, edits, tokens) as editor:
        editor.begin()
        yield


class _Editor(ExitStack):
    def __init__(self, model: nn.Module, edits: Mapping[int | str, Any], tokens: Any) -> None:
        super().__init__()
        self._model, self._generated = model, isinstance(tokens, str) and tokens == "generated"
        self._is_default = tokens is None
        self._tokens = None if tokens is None else sites.checked_tokens(tokens)  # None until states decide it
        self._edits = {layer: _checked_edit(layer, edit) for layer, edit in edits.items()}
        self._has_series = any(isinstance(part, nn.Conv1d) for part in model.modules())
        self._linear_widths = {part.out_features for part in model.modules() if isinstance(part, nn.Linear)}
        self._waiting = self.enter_context(ExitStack())

    def begin(self) -> None:
        model, body = self._model, sites.body_of(self._model)
        named = (sites.named_point(model, layer).module for layer in self._edits if isinstance(layer, str))
        # The body's first token says nothing of a decoder's, or of another tower's.
        if (
            self._tokens is None
            and is_hugging_face(body)
            and {*map(model.get_submodule, named)} <= {*body.modules()}
        ):
            with suppress(ModelError):  # a model that cannot take the sample is judged by its own input
                ratio = sites.worst_first_token(model, sites.SAMPLE) if sites.reads_tokens(model) else 0.0
                self._tokens = _default_tokens(ratio)
        if sites.reads_tokens(model) or all(isinstance(layer, str) for layer in self._edits):
            self._place(sites.SAMPLE)  # a real call may bring a cache, which a trial pass would fill
        else:
            # Only an input shows where the numbered layers are, so the first pass places the hooks.
            self.enter_context(eager())
            for name, part in self._model.named_modules():
                if part is body or not name:
                    place = partial(self._place_by_call, name)
                    self._waiting.enter_context(part.register_forward_pre_hook(place, with_kwargs=True))

    def _place_by_call(self, name: str, module: nn.Module, arguments: Any, keywords: Any) -> None:
        self._waiting.close()
        parameters = list(signature(module.forward).parameters)
        given = dict(zip(parameters, arguments, strict=False)) | keywords
        main = str(module.main_input_name) if is_hugging_face(module) else None
        self._place(Batch(arguments, keywords) if main is None else Batch(keywords={main: given[main]}))
        self._hooked.begin(name, parameters, module, arguments, keywords)

    def _place(self, sample: Batch) -> None:
        hooks: dict[HookPoint, Hook] = {}
        for layer in self._edits:
            if isinstance(layer, str):
                point = replace(sites.named_point(self._model, layer), call=EVERY_CALL)
            else:
                point = sites.numbered_layers(self._model, sample, [layer])[0].point
            if any(_overlap(point, other) for other in hooks):
                raise InputError(f"Layer {layer!r} has two edits; expected one. Join them in a function.")
            hooks[point] = partial(self._changed, layer)
        self._hooked = self.enter_context(hooked(self._model, hooks, edits=True, follow=True))

    def _changed(self, layer: int | str, point: HookPoint, states: torch.Tensor) -> torch.Tensor:
        edit = self._edits[layer]
        step = self._hooked.step(point)
        has_tokens = states.ndim == 3 and step.length in (0, states.shape[1])
        if self._tokens is None and has_tokens and not self._has_series:
            ratio = first_token_ratio(states, self._hooked.positions(point, states))
            self._tokens = _default_tokens(ratio) if ratio else None
        # A function may work in place, and the tokens that are left alone need the original.
        if callable(edit):
            edited = _called(layer, edit, states.clone())
        else:
            edited = _shifted(edit, states, self._feature_axis(layer, states))
        if self._tokens is None or self._tokens == sites.ALL_TOKENS or (self._is_default and not has_tokens):
            return edited
        if states.ndim != 3:
            raise InputError(
                f"Layer {layer!r} has shape {list(states.shape)}; expected [B, T, D] to choose tokens in. "
                "Leave `tokens` out."
            )
        positions = self._hooked.positions(point, states)
        if self._generated:
            return torch.where(step.generating(positions)[..., None], edited, states)
        if step.past and sites.counts_from_end(self._tokens):
            raise InputError(
                "The tokens count from the end, which moves at each step of generation, while the cache "
                "keeps the earlier edits. Count from the start, or pass tokens='generated'."
            )
        return torch.where(sites.token_mask(self._tokens, positions)[..., None], edited, states)

    def _feature_axis(self, layer: int | str, states: torch.Tensor) -> int:
        """The last, or a convolution's leading channels. Where both fit, only a Linear makes doubt."""
        edit, name = self._edits[layer], f"Layer {layer!r} has shape {list(states.shape)}"
        width = len(edit.mean) if isinstance(edit, Erasure) else edit.numel()
        may_be_grid = states.ndim > 3 or (states.ndim == 3 and self._has_series)
        axes = [axis for axis in ((1, -1) if may_be_grid else (-1,)) if states.shape[axis] == width]
        if not axes:
            raise InputError(
                f"{name}, and its edit has {width:,} features; expected as many. Fit the edit on this "
                "layer's states."
            )
        if len(axes) > 1 and width in self._linear_widths:
            raise InputError(
                f"{name}, and its edit has {width:,} features; expected only one axis of that length. Give a "
                "function, which can say where the features are."
            )
        return axes[0]


def _default_tokens(ratio: float) -> sites.Tokens:
    """Editing a massive first token harms the model, whatever the edit."""
    return sites.checked_tokens("rest" if ratio > LARGEST_NORM_RATIO else "all")


def _overlap(point: HookPoint, other: HookPoint) -> bool:
    return point == other or (replace(other, call=point.call) == point and min(point.call, other.call) < 0)


def _checked_edit(layer: Any, edit: Any) -> Any:
    """An `Erasure`, a vector or a function."""
    if not isinstance(layer, str | Integral):
        raise InputError(f"A layer is {layer!r}; expected a number or a submodule's name.")
    if hasattr(type(edit), "erasure_"):
        if not hasattr(edit, "erasure_"):
            raise InputError(f"The Eraser for layer {layer!r} is not fitted. Call fit first.")
        return edit.erasure_
    if callable(edit) or isinstance(edit, Erasure):
        return edit
    vector = edit if isinstance(edit, torch.Tensor) else np.asarray(edit)
    if isinstance(vector, np.ndarray) and vector.dtype.kind in "fiu":
        vector = torch.from_numpy(vector.astype(np.float64))
    if not isinstance(vector, torch.Tensor) or vector.ndim == 0 or vector.numel() != vector.shape[-1]:
        raise InputError(
            f"The edit for layer {layer!r} is a {type(edit).__name__} of shape {list(vector.shape)}; "
            "expected a fitted Eraser, one vector or a function."
        )
    if not vector.isfinite().all():
        raise InputError(f"The vector for layer {layer!r} holds NaN or infinity; expected finite numbers.")
    return vector


def _called(layer: int | str, edit: Any, states: torch.Tensor) -> torch.Tensor:
    edited = edit(states)
    if not isinstance(edited, torch.Tensor) or edited.shape != states.shape:
        found = f"shape {list(edited.shape)}" if isinstance(edited, torch.Tensor) else type(edited).__name__
        raise InputError(
            f"The function for layer {layer!r} returned {found}; expected a tensor of shape "
            f"{list(states.shape)}."
        )
    return edited.to(states)


def _shifted(edit: Any, states: torch.Tensor, axis: int) -> torch.Tensor:
    wide = states.movedim(axis, -1).to(torch.promote_types(states.dtype, torch.float32))
    shift = (
        -edit.component(wide - wide.new_tensor(edit.mean)) if isinstance(edit, Erasure) else edit.flatten()
    )
    return (wide + shift.to(wide)).to(states.dtype).movedim(-1, axis)
