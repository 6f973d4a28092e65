"""Whether a layer's first token dwarfs the others.

Decoders park unused attention on position 0, and its activations there grow to tens of times the usual
length whatever the token is. A mean over T tokens then mostly measures 1 / T.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from linlens.extract.batches import Batch
from linlens.extract.hooks import Tap
from linlens.extract.layers import Layer
from linlens.extract.readout import Reader
from linlens.records.finding import Finding, figure

# GPT-2's middle layers have about 40, and encoders about 1.
LARGEST_NORM_RATIO = 5.0


@dataclass(frozen=True)
class FirstToken:
    """Median norms at position 0 and elsewhere, and the coordinate that is largest at position 0."""

    norm: float
    other_norm: float
    feature: int

    def rows_of(self, vectors: np.ndarray) -> np.ndarray:
        """The rows that it dominates: in its coordinate alone, they are far longer than a usual token."""
        return np.flatnonzero(np.abs(vectors[:, self.feature]) > LARGEST_NORM_RATIO * self.other_norm / 2)

    def finding(self, layer: Layer) -> Finding:
        ratio = self.norm / self.other_norm
        return Finding(
            code="first_token",
            severity="warning",
            message=(
                f"At layer {layer.number} the first token has norm {figure(self.norm)} against "
                f"{figure(self.other_norm)} for the others, most of all in coordinate {self.feature}, so it "
                "dominates every vector that it is pooled into."
            ),
            evidence={
                "first_norm": self.norm,
                "other_norm": self.other_norm,
                "ratio": ratio,
                "threshold": LARGEST_NORM_RATIO,
            },
            fix="Leave it out with --skip-first (skip_first=True).",
            features=(self.feature,),
        )


def massive_first_tokens(reader: Reader, batch: Batch, layers: Sequence[Layer]) -> dict[Layer, FirstToken]:
    """The layers at which the first token of these texts is many times as long as the rest."""
    others = batch.keywords["attention_mask"].bool().clone()
    others[:, 0] = False
    found: dict[Tap, FirstToken] = {}

    def receive(tap: Tap, states: torch.Tensor) -> None:
        if states.ndim == 3 and states.shape[:2] == others.shape and others.any():
            norms = torch.linalg.vector_norm(states.float(), dim=2).cpu()
            first, other = norms[:, 0].median().item(), norms[others].median().item()
            if first > LARGEST_NORM_RATIO * other > 0:
                found[tap] = FirstToken(first, other, int(states[:, 0].float().abs().mean(0).argmax()))

    reader.tap(batch, [layer.tap for layer in layers], receive)
    return {layer: found[layer.tap] for layer in layers if layer.tap in found}
