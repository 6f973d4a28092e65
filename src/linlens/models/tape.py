"""One short text at a time, as a service gets them: the model's Python then takes longer than its arithmetic.

A pass is taped as the torch calls that depend on the token ids. All else, such as the positions' embeddings,
is the same for every text of that length, so later ones run the tape alone. A model that calls anything but
the plain operations below, or looks at a value to choose what to do, is run as usual.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from operator import getitem
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from linlens.models.batches import Batch
from linlens.models.hooks import HookPoint, read_states

LONGEST_TAPED = 64  # tokens
# Their results' shapes follow from their operands' shapes. The first may return their operand as it is.
_IDLE = "dropout|contiguous|to|type_as|float|int|long"
_PLAIN = re.compile(
    f"{_IDLE}|_linear_pointwise.default|linear|addmm|matmul|bmm|embedding|gather|(layer|rms)_norm|softmax|"
    "scaled_dot_product_attention|gelu|relu|silu|sigmoid|tanh|(add|sub|mul|div)_?|neg|pow|rsqrt|mean|cumsum|"
    "ne|view|reshape|transpose|permute|expand|unsqueeze|cat|split|chunk|__getitem__"
)
_OF_SHAPES = ("__get__", "size", "dim", "numel", "__len__", "is_floating_point")


class _Tape(TorchFunctionMode):
    """Each step is a function, its arguments, and which of them are replaced by which earlier values."""

    def __init__(self, ids: Tensor) -> None:
        super().__init__()
        self.steps: list[tuple[Callable[..., Any], tuple, dict, list[tuple[int, int]]]] = []
        self.is_whole, self.values, self.places = True, [ids], {id(ids): 0}

    def __torch_function__(self, func: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        found, name = func(*args, **kwargs or {}), getattr(func, "__name__", "")
        is_constant = not any(id(each) in self.places for each in tensors)
        if is_constant or (name in _OF_SHAPES and not isinstance(found, Tensor)):
            return found
        if found is tensors[0] and re.fullmatch(_IDLE, name):
            return found
        is_masked = name == "__getitem__" and len(tensors) > 1
        self.is_whole &= bool(_PLAIN.fullmatch(name)) and not is_masked
        if any(id(each) in self.places for each in tree_leaves(kwargs)):
            count, names = len(args), list(kwargs)

            def by_place(*given: Any) -> Any:
                return func(*given[:count], **dict(zip(names, given[count:], strict=True)))

            self._add(by_place, (*args, *kwargs.values()), {}, found)
        else:
            self._add(func, args, kwargs or {}, found)
        for place, part in enumerate(found if isinstance(found, tuple) else ()):
            self._add(getitem, (found, place), {}, part)
        return found

    def _add(self, func: Callable[..., Any], args: tuple, kwargs: dict, found: Any) -> None:
        for each in args:
            is_list = isinstance(each, list) or (isinstance(each, tuple) and id(each) not in self.places)
            if is_list and any(id(part) in self.places for part in each):
                self._add(lambda *parts: parts, tuple(each), {}, each)
        varying = [(at, self.places[id(each)]) for at, each in enumerate(args) if id(each) in self.places]
        constants = tuple(None if id(each) in self.places else each for each in args)
        self.steps.append((func, constants, kwargs, varying))
        self.places[id(found)] = len(self.values)
        self.values.append(found)

    def ended(self, states: Tensor) -> bool:
        """Whether the tape holds all that gave these states."""
        is_whole = self.is_whole and id(states) in self.places
        del self.steps[self.places.get(id(states), 0) :], self.values, self.places
        return is_whole

    @torch.inference_mode()
    def __call__(self, ids: Tensor) -> Tensor:
        values = [ids]
        for func, args, kwargs, varying in self.steps:
            given = list(args)
            for at, place in varying:
                given[at] = values[place]
            values.append(func(*given, **kwargs))
        return values[-1]


class Tapes:
    """Those of one layer, of a model that nobody else holds, and so nobody changes."""

    def __init__(self) -> None:
        self._tapes: dict[str, _Tape] = {}
        self._is_usable, self._proven = True, set[tuple[str, ...]]()

    def read_states(
        self,
        model: nn.Module,
        batch: Batch,
        points: Collection[HookPoint],
        use: Callable[[HookPoint, Any], None],
    ) -> None:
        """As `hooks.read_states`, for one input at one point."""
        (point,), ids = points, batch.keywords["input_ids"]
        key = repr([ids.shape, *(each.tolist() for each in batch.keywords.values() if each is not ids)])
        if key in self._tapes:
            return use(point, self._tapes[key](ids))

        def run(ids: Tensor) -> Tensor:
            given = replace(batch, keywords={**batch.keywords, "input_ids": ids})
            return read_states(model, given, points, lambda _, states: states)[point]

        if not self._is_usable:
            return use(point, run(ids))
        with _Tape(ids) as tape:
            states = run(ids)
        self._is_usable = tape.ended(states)
        # What compiled code returns, or a later step overwrites, passes for a constant. Other tokens show it.
        if self._is_usable and (names := tuple(step[0].__name__ for step in tape.steps)) not in self._proven:
            others = (ids - 1).abs()
            self._is_usable = torch.equal(tape(others), run(others))
            self._proven.add(names)
        if self._is_usable:
            self._tapes[key] = tape
        return use(point, states)
