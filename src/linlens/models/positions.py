"""Each state's position in its own input, whatever the padding and the cache. Padding has position -1."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import torch

from linlens.errors import InputError

# What models take in place of a cache that knows its length: a recurrent state, or bare keys and values.
_STATES = ("state", "mems", "cache_params", "past_key_values")


def positions_of(attention: torch.Tensor) -> torch.Tensor:
    return torch.where(attention.bool(), attention.long().cumsum(1) - 1, -1)


def first_token_ratio(states: torch.Tensor, positions: torch.Tensor) -> float:
    """The median norm of [B, T, D] states at position 0, over that of the others. 0 if either is missing."""
    norms = torch.linalg.vector_norm(
        states.detach(), dim=2, dtype=torch.promote_types(states.dtype, torch.float32)
    )
    positions = positions.to(norms.device)
    return float((norms[positions == 0].median() / norms[positions > 0].median()).nan_to_num(posinf=0))


@dataclass(frozen=True, eq=False)
class Generation:
    """One call of a model's `generate`."""

    model: Any
    given: Mapping[str, Any]

    def option(self, name: str) -> Any:
        configs = (self.given.get("generation_config"), self.model.generation_config)
        found = (self.given.get(name), *(getattr(config, name, None) for config in configs))
        return next((value for value in found if value is not None), None)

    @property
    def columns(self) -> int | None:
        """The prompt's. A first pass may hold only a chunk of it, or an assistant's guesses too."""
        found = (self.given.get(name) for name in ("attention_mask", "input_ids", "inputs"))
        widths = (each.shape[1] for each in found if _is_matrix(each))
        return None if self.model.config.is_encoder_decoder else next(widths, None)


@dataclass(frozen=True, eq=False)
class Step:
    """One call of a model. `past` counts the columns that it has read before, and is None if none can tell.

    `mask` is the sequence's latest [B, T] attention mask, since a recurrent model is given one only once. The
    first `prompt` columns were given, and the others generated.
    """

    given: Mapping[str, Any]
    past: int | None = 0
    mask: torch.Tensor | None = None
    generation: Generation | None = None
    prompt: int = 0

    @classmethod
    def after(cls, before: Step | None, given: Mapping[str, Any], generation: Generation | None) -> Step:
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
        step = cls(given, past, mask, generation)
        if before is not None and step._continues(before):
            return replace(step, prompt=before.prompt)
        columns = generation is not None and step.ids is not None and generation.columns
        return replace(step, prompt=columns or (past or 0) + step.length)

    def _continues(self, before: Step) -> bool:
        """In a loop of the user's own, a step adds one token to what was read before."""
        if self.generation or before.generation:
            return self.generation is before.generation
        if self.past:
            return self.length == 1
        return self.ids is not None and before.ids is not None and torch.equal(self.ids[:, :-1], before.ids)

    @property
    def ids(self) -> torch.Tensor | None:
        return self.given.get("input_ids")

    @property
    def length(self) -> int:
        tensors = (self.ids, self.given.get("inputs_embeds"), *self.given.values())
        return next((each.shape[1] for each in tensors if torch.is_tensor(each) and each.ndim > 1), 0)

    def is_generated(self, positions: torch.Tensor) -> torch.Tensor:
        """[T]: the columns that follow the prompt."""
        return (self.past or 0) + torch.arange(positions.shape[1], device=positions.device) >= self.prompt

    def generating(self, positions: torch.Tensor) -> torch.Tensor:
        """[B, T]: the states that give a generated token. The first is that of the prompt's last token."""
        generated = self.is_generated(positions)
        is_last = positions == positions.masked_fill(generated, -1).amax(1, keepdim=True)
        ends_prompt = (self.past or 0) + positions.shape[1] >= self.prompt
        return (generated | (is_last & ends_prompt)) & (positions >= 0)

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
    found = (step.positions(*states.shape[:2]) for step in steps or [Step({})])
    if (positions := next((each for each in found if each is not None), None)) is None:
        raise InputError(
            "The model's arguments do not show where its tokens stand; expected an attention mask of shape "
            "[B, T] or position_ids, and a recurrent state only if it was begun inside this block."
        )
    return positions.to(states.device)


def _is_matrix(value: Any) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and value.ndim == 2
