"""Find where in a model each layer's activations appear.

No table of architectures is kept. One input runs with every submodule watched, and each hidden state that
the model reports is matched by value to the submodule that produced it. Whatever the model's own list holds,
the last layer is its `last_hidden_state`, and layer 0 of a model of tokens is what enters its first block.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from numbers import Integral
from typing import Any, Literal, get_args

from torch import nn

from linlens.errors import InputError
from linlens.models.axes import checked_axis, feature_axes
from linlens.models.hooks import LAST, HookPoint, lineage
from linlens.models.recording import Recording, Signature, weight_axes
from linlens.models.sites import heads_between, neurons_between
from linlens.records.extraction import Site

LayerChoice = int | str
# What runs, and so what a point's name is relative to.
Root = Literal["encoder", "whole", "projection"]
# Below difflib's default, since a submodule's path is often given only in part.
_LEAST_NAME_SIMILARITY = 0.4
_SITE_WORDS = {"heads": "attention heads", "mlp": "MLP neurons"}


@dataclass(frozen=True)
class Layer:
    number: int
    point: HookPoint
    normalized: bool = False  # it is the output of a LayerNorm or an RMSNorm
    is_output: bool = False  # it is the model's last hidden state
    axes: int = 3  # 2 for a vector per input, 3 for a sequence of them, 4 for a grid
    is_named: bool = False  # it was asked for by name, so its number is only its place among those asked for
    features: tuple[int, ...] = (-1,)  # the activation's axes that hold features; the rest hold positions
    given_axis: int | None = None  # the caller's word on those
    own: HookPoint | None = None  # where the model itself reports the same activation
    follows_block: bool = False  # it is layer 0, and yet the output of a block
    site: Site = "residual"
    heads: int = 1
    head: int | None = None  # None takes all heads, side by side
    root: Root = "encoder"
    stream: int | None = None  # of several residual streams that lie along axis 0, the one that a block reads

    @property
    def name(self) -> str:
        return self.point.name

    @property
    def choice(self) -> LayerChoice:
        """What finds this layer again."""
        return self.point.module if self.is_named else self.number

    @property
    def feature_axis(self) -> int | None:
        """1 for channels first and -1 for last. None where the features are split over heads."""
        return self.features[0] if len(self.features) == 1 else None

    def columns(self, width: int) -> slice:
        size = width // self.heads
        return slice(None) if self.head is None else slice(self.head * size, (self.head + 1) * size)


class Trace(Recording):
    def choose(
        self, choices: Sequence[LayerChoice] | None, site: Site = "residual", feature_axis: int | None = None
    ) -> list[Layer]:
        """Layers by number, counting from the end if negative, or by the name of a submodule."""
        if site not in get_args(Site):
            raise InputError(f"The site is {site!r}; expected one of {', '.join(get_args(Site))}.")
        if choices is not None and len(choices) == 0:
            raise InputError("No layers were given; expected at least one. Leave `layers` out to take all.")
        if choices is not None and all(isinstance(choice, str) for choice in choices):
            if site != "residual":
                raise InputError(f"A submodule was named with the site {site!r}; expected a block's number.")
            named = [self._named(number, str(name)) for number, name in enumerate(dict.fromkeys(choices))]
            return [self._with_axes(replace(layer, is_named=True), feature_axis) for layer in named]
        layers = self._numbered()
        for choice in choices or ():
            if not isinstance(choice, Integral) or not -len(layers) <= choice < len(layers):
                raise InputError(
                    f"There is no layer {choice!r}: this model has layers 0 to {len(layers) - 1}. Give "
                    "numbers in that range (-1 is the last), or names of submodules, but not both."
                )
        numbers = sorted({int(choice) % len(layers) for choice in choices or range(len(layers))})
        if site == "residual":
            return [self._with_axes(layers[number], feature_axis) for number in numbers]
        inside = [each for k in numbers if k for each in self._inside(layers[k - 1], layers[k], site)]
        if not inside:
            raise InputError(
                f"There are no {_SITE_WORDS[site]} to read in layer {', '.join(map(str, numbers))}; expected "
                "a transformer block (layer 1 or later) that projects them with a linear layer of its own. "
                "Choose other layers, or name a submodule."
            )
        return inside

    def _inside(self, before: Layer, layer: Layer, site: Site) -> list[Layer]:
        if site == "mlp":
            neurons = neurons_between(self, before.point, layer.point)
            return [] if neurons is None else [Layer(layer.number, neurons.point, site=site)]
        if (found := heads_between(self, before.point, layer.point)) is None:
            return []
        joined, heads = found
        return [Layer(layer.number, joined.point, site=site, heads=heads, head=head) for head in range(heads)]

    def _numbered(self) -> list[Layer]:
        layers = [self._matched(state, HookPoint("", hidden_state=k)) for k, state in enumerate(self.states)]
        if self.last is not None:
            output = replace(self._matched(self.last, HookPoint("", hidden_state=LAST)), is_output=True)
            if not layers:
                end = self.moment(output.point) or len(self.events)
                layers = [layer for layer in self._blocks() if (self.moment(layer.point) or 0) < end]
            elif _same_stage(self.states[-1], self.last):
                layers.pop()  # a vision transformer reports its last state before the final norm
            layers.append(output)
        layers = self._from_the_embeddings(layers) if self.states else layers or self._blocks()
        return [replace(layer, number=number) for number, layer in enumerate(layers)]

    def _from_the_embeddings(self, layers: list[Layer]) -> list[Layer]:
        """Some models report no state before their first block, and then the last block's twice."""
        block = self._block_of(layers[0].point)
        if block is None:
            earlier = self.events[: self.moment(layers[0].point) or 0]
            is_late = any(self._block_of(event.point) for event in earlier)
            return [replace(layers[0], follows_block=is_late), *layers[1:]]
        entering = self.moment(HookPoint(block, "input"))
        if entering is None or getattr(self.model, "main_input_name", None) != "input_ids":
            return [replace(layers[0], follows_block=True), *layers[1:]]
        if len(layers) > 1 and layers[-1].normalized and self._block_of(layers[-1].point) is None:
            blocks = len(self.modules[block.rpartition(".")[0]])  # type: ignore[arg-type]
            layers = [*layers[: blocks - 1], layers[-1]]
        return [
            replace(self._matched(self.events[entering].signature, HookPoint(block, "input")), own=None),
            *layers,
        ]

    def _block_of(self, point: HookPoint) -> str | None:
        """The member of a stack of blocks whose result this is."""
        for name in lineage(point.module) if point.side == "output" and point.module else ():
            in_stack = isinstance(self.modules[name.rpartition(".")[0]], nn.ModuleList)
            if in_stack and sum(weight_axes(part) > 1 for part in self.modules[name].modules()) > 1:
                return name
        return None

    def _matched(self, state: Signature, own: HookPoint) -> Layer:
        run = self.run_of(state)
        inside = [event.point for event in run if event.point.module and not event.from_container]
        outputs = [point for point in inside if point.side == "output"]
        point = min(outputs, key=lambda point: point.module.count(".")) if outputs else (*inside, own)[0]
        return Layer(0, point, any(event.from_norm for event in run), own=own)

    def _blocks(self) -> list[Layer]:
        """For a model that reports no hidden states: its children, in the order in which they ran."""
        children = set(_children(self.model))
        ran = [event.point for event in self.events if event.point == HookPoint(event.point.module)]
        names = [point.module for point in ran if point.module in children] or [""]
        return [self._named(number, name) for number, name in enumerate(names)]

    def _named(self, number: int, name: str) -> Layer:
        require_submodule(self.model, name)
        signature = self._signature(HookPoint(name))
        normalized = signature is not None and any(event.from_norm for event in self.run_of(signature))
        return Layer(number, HookPoint(name), normalized)

    def _signature(self, point: HookPoint) -> Signature | None:
        if point.hidden_state is not None:
            return self.last if point.hidden_state == LAST else self.states[point.hidden_state]
        # A submodule with several names is watched under its first.
        module = self.model.get_submodule(point.module)
        name = next(name for name, each in self.modules.items() if each is module)
        moment = self.moment(replace(point, module=name))
        return None if moment is None else self.events[moment].signature

    def _with_axes(self, layer: Layer, given: int | None) -> Layer:
        if (signature := self._signature(layer.point)) is None:
            return layer  # reading it will say what is wrong
        shape, active = (
            signature.shape,
            getattr(getattr(self.model, "config", None), "altup_active_idx", None),
        )
        if active is not None and self.last is not None and shape[1:] == self.last.shape:
            return replace(layer, stream=active)  # Gemma 3n
        if given is None:
            found = feature_axes(self, layer.point, shape, is_state=signature in (*self.states, self.last))
        else:
            found = checked_axis(given, shape, layer.point)
        features = (-1,) if found == (len(shape) - 1,) else found
        return replace(
            layer, axes=min(len(shape) - len(features) + 1, 4), features=features, given_axis=given
        )


def _same_stage(state: Signature, last: Signature) -> bool:
    """Whether only a norm, a reshaping or the padding lies between them, and no layer of another width."""
    if state.shape[1:] == last.shape:  # several streams, which the output joins
        return True
    both_tokens = len(state.shape) == len(last.shape) == 3
    return state.shape[2] == last.shape[2] if both_tokens else math.prod(state.shape) == math.prod(last.shape)


def submodule_names(model: nn.Module) -> list[str]:
    return [name for name, _ in model.named_modules(remove_duplicate=False)]


def require_submodule(model: nn.Module, name: Any) -> None:
    names = submodule_names(model)
    if name not in names:
        near = get_close_matches(str(name), names, n=5, cutoff=_LEAST_NAME_SIMILARITY) or names[1:6] or names
        raise InputError(
            f"The model has no submodule {name!r}; expected a name from its named_modules(), such as "
            f"{', '.join(map(repr, near))}."
        )


def _children(module: nn.Module, prefix: str = "") -> Iterator[str]:
    for name, child in module.named_children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from _children(child, f"{prefix}{name}.")
        else:
            yield prefix + name
