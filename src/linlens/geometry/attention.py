"""Pooling as torch modules. This module imports torch, so it is loaded on demand."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from linlens.errors import InputError
from linlens.geometry.pooling import checked_pooling, pool, token_array, token_mask


class Pool(nn.Module):
    """`linlens.pool` as a layer: `[batch, token, feature] -> [batch, feature]`."""

    def __init__(self, how: str | int) -> None:
        super().__init__()
        self.how = checked_pooling(how)

    def forward(self, x: Tensor, mask: Any = None) -> Tensor:
        return pool(x, self.how, mask=mask)

    def extra_repr(self) -> str:
        return repr(self.how)


class AttentionPool(nn.Module):
    """A learned weighted mean of the tokens: `sum_t softmax_t(query . x_t / sqrt(d)) x_t`.

    The query starts at zero, where this is mean pooling. The mask is that of `linlens.pool`.
    """

    def __init__(self, features: int, *, device: Any = None, dtype: Any = None) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(features, device=device, dtype=dtype))

    def forward(self, x: Tensor, mask: Any = None) -> Tensor:
        tokens, weights = self._attend(x, mask)
        pooled = (weights[:, None] @ tokens)[:, 0]
        return pooled.to(x.dtype) if x.is_floating_point() else pooled

    def weights(self, x: Tensor, mask: Any = None) -> Tensor:
        """Each token's share, `[batch, token]`. Rows sum to 1, and padding gets 0."""
        return self._attend(x, mask)[1]

    def extra_repr(self) -> str:
        return f"features={len(self.query)}"

    def _attend(self, x: Tensor, mask: Any) -> tuple[Tensor, Tensor]:
        kept = token_mask(token_array(x), mask)
        if x.shape[-1] != len(self.query):
            raise InputError(f"x has shape {tuple(x.shape)}; expected [batch, token, {len(self.query)}].")
        tokens = x.to(torch.promote_types(torch.promote_types(x.dtype, self.query.dtype), torch.float32))
        if kept is not None:
            tokens = tokens.masked_fill(~kept[..., None], 0)
        logits = tokens @ (self.query.to(tokens.dtype) * len(self.query) ** -0.5)
        return tokens, (logits if kept is None else logits.masked_fill(~kept, -torch.inf)).softmax(1)
