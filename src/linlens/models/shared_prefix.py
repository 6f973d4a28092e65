"""Run the tokens that all of a batch's inputs begin with once, and go on from their keys and values."""

from __future__ import annotations

from collections.abc import Callable, Collection
from copy import deepcopy
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import nn

from linlens.models.batches import Batch
from linlens.models.forward import explaining, first_weight
from linlens.models.hooks import HookPoint, read_states

LEAST_SHARED = 12  # tokens; fewer save less than copying their keys and values costs


def shared_tokens(batch: Batch) -> int:
    """One token is always left to run."""
    if "attention_mask" not in batch.keywords:
        return 0
    agree = torch.stack([(each == each[0]).all(0) for each in batch.keywords.values()]).all(0)
    return int(agree[:-1].cumprod(0).sum())


class SharedPrefix:
    """It holds the latest prefix, which serves until a batch begins otherwise, or shares much more."""

    def __init__(self, groups: np.ndarray) -> None:
        self.groups = groups  # a code for each input; a batch holds those of one, and 0 share nothing
        self._prefix: dict[str, torch.Tensor] = {"input_ids": torch.empty(1, 0, dtype=torch.long)}
        self._states: dict[HookPoint, torch.Tensor] = {}
        self._cache: Any = None

    def read_states(
        self, model: Any, batch: Batch, points: Collection[HookPoint], use: Callable[[HookPoint, Any], None]
    ) -> None:
        """As `hooks.read_states`: `use` is given the prefix's states too."""
        shared, known = shared_tokens(batch), self._prefix["input_ids"].shape[1]
        start = {name: each[:1, : min(shared, known)] for name, each in batch.keywords.items()}
        is_same = start.keys() == self._prefix.keys() and self._states.keys() == set(points)
        is_same = is_same and all(torch.equal(start[name], self._prefix[name]) for name in start)
        known, count = known * is_same, len(batch.keywords["input_ids"])
        if count > 1 and shared - known >= LEAST_SHARED:
            self._run(model, {name: each[:1, :shared] for name, each in batch.keywords.items()}, points)
            known = shared
        if not known:
            read_states(model, batch, points, use)
            return

        def use_joined(point: HookPoint, states: torch.Tensor) -> None:
            use(point, torch.cat([self._states[point].expand(count, -1, -1), states], 1))

        with explaining(model, "Lower the batch size."):
            cache = deepcopy(self._cache)
            cache.reorder_cache(torch.zeros(count, dtype=torch.long, device=first_weight(model).device))
        rest = {name: each[:, known * (name != "attention_mask") :] for name, each in batch.keywords.items()}
        read_states(model, replace(batch, keywords=rest | _going_on(model, cache)), points, use_joined)

    def _run(self, model: nn.Module, prefix: dict[str, Any], points: Collection[HookPoint]) -> None:
        from transformers import DynamicCache

        cache = DynamicCache(config=model.config)  # type: ignore[arg-type]
        batch = Batch(keywords=prefix | _going_on(model, cache))
        self._states = read_states(model, batch, points, lambda _, states: states.clone())
        self._prefix, self._cache = prefix, cache


def _going_on(model: nn.Module, cache: Any) -> dict[str, Any]:
    name = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"
    return {name: cache, "use_cache": True}
