"""Each state's position in its own input, whatever the padding and the cache. Padding has position -1."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeGuard

import torch

from linlens.errors import InputError

# What models take in place of a cache that knows its length: a recurrent state, or bare keys and values.
_STATES = ("state", "mems", "cache_params", "past_key_values")


def positions_of(attention: torch.Tensor) -> torch.Tensor:
    return torch.where(attention.bool(), attention.long().cumsum(1) - 1, -1)


@dataclass(frozen=True, eq=False)
class Step:
    """One call of a model. `past` counts the columns that it has read before, and is None if none can tell.

    `mask` is the sequence's latest [B, T] attention mask, since a recurrent model is given one only once.
    """

    given: Mapping[str, Any]
    past: int | None
    mask: torch.Tensor | None

    @classmethod
    def after(cls, before: Step | None, given: Mapping[str, Any]) -> Step:
        """Call it before the model runs, which adds to the cache."""
        # The cache's argument goes by several names.
        cache = next((value for value in given.values() if hasattr(value, "get_seq_length")), None)
        past: int | None = 0
        if cache is not None:
            past = int(cache.get_seq_length())
        elif any(given.get(name) is not None for name in _STATES):
            past = None if before is None or before.past is None else before.past + before.length
        mask = given.get("attention_mask")
        if not _is_matrix(mask):
            mask = before.mask if before is not None and past and mask is None else None
        return cls(given, past, mask)

    @property
    def length(self) -> int:
        tokens = (self.given.get(name) for name in ("input_ids", "inputs_embeds"))
        return next((each.shape[1] for each in tokens if each is not None), 0)

    def positions(self, count: int, length: int) -> torch.Tensor | None:
        """[count, length], or None where the arguments do not tell."""
        mask, ids = self.mask, self.given.get("position_ids")
        if self.past is None:
            return None
        if mask is not None and len(mask) == count and mask.shape[1] >= self.past + length:
            return positions_of(mask)[:, self.past : self.past + length]
        if mask is not None and len(mask) == count and self.past:
            return self.past + torch.arange(length, device=mask.device) - (mask == 0).sum(1, keepdim=True)
        if _is_matrix(ids) and ids.shape in ((count, length), (1, length)):
            # `generate` numbers the padding 0 too, and puts it before the first token.
            is_padding = (ids == 0) & (ids.roll(-1, 1) == 0)
            is_padding[:, -1] = False
            return ids.masked_fill(is_padding, -1).expand(count, length)
        if mask is None and self.given.get("attention_mask") is not None:
            return None
        return self.past + torch.arange(length).expand(count, length)


def positions_in(steps: list[Step], states: torch.Tensor) -> torch.Tensor:
    """For [B, T, D] states, from the first of these nested calls whose arguments tell."""
    found = (step.positions(*states.shape[:2]) for step in steps or [Step({}, 0, None)])
    if (positions := next((each for each in found if each is not None), None)) is None:
        raise InputError(
            "The model's arguments do not show where its tokens stand; expected an attention mask of shape "
            "[B, T] or position_ids, and a recurrent state only if it was begun inside this block."
        )
    return positions.to(states.device)


def _is_matrix(value: Any) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and value.ndim == 2
