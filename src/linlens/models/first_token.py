"""Whether a layer's first token dwarfs the others.

Position 0 is a decoder's attention sink: its activations there grow to tens of times the usual
norm whatever the token is. A mean over T tokens then mostly measures 1 / T.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from linlens.models.hooks import HookPoint, read_states
from linlens.models.layers import Layer
from linlens.models.readout import Reader, Readout
from linlens.records.finding import Finding, figure

# GPT-2's middle layers have about 40, and encoders about 1.
LARGEST_NORM_RATIO = 5.0
# A row is dominated when that one coordinate alone is this many times a usual token's norm.
DOMINATED_ROW_RATIO = LARGEST_NORM_RATIO / 2


@dataclass(frozen=True)
class FirstToken:
    """Median norms at position 0 and elsewhere, and the coordinate that is largest at position 0."""

    norm: float
    other_norm: float
    feature: int

    def rows_of(self, vectors: np.ndarray) -> np.ndarray:
        """The rows that it dominates."""
        return np.flatnonzero(np.abs(vectors[:, self.feature]) > DOMINATED_ROW_RATIO * self.other_norm)

    def finding(self, layer: Layer) -> Finding:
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
                "ratio": self.norm / self.other_norm,
                "threshold": LARGEST_NORM_RATIO,
            },
            fix="Leave it out with --skip-first (skip_first=True).",
            features=(self.feature,),
        )


def massive_first_tokens(
    reader: Reader, indices: list[int], sites: Sequence[Readout]
) -> dict[Readout, FirstToken]:
    """The sites that pool over a first token which, in these texts, is many times as long as the rest."""
    in_stream = [site for site in sites if (site.layer.root, site.layer.site) == ("encoder", "residual")]
    exposed = {site: site.layer.point for site in in_stream if reader.feed.pools_first_token(site.pool)}
    if not exposed:
        return {}
    batch = reader.feed.batch(indices)
    others = batch.keywords.get("attention_mask", torch.ones_like(batch.keywords["input_ids"])).bool().clone()
    others[:, 0] = False

    def measure(_: HookPoint, states: torch.Tensor) -> FirstToken | None:
        if states.ndim == 3 and states.shape[:2] == others.shape and others.any():
            norms = torch.linalg.vector_norm(states.float(), dim=2).cpu()
            first, other = norms[:, 0].median().item(), norms[others].median().item()
            if first > LARGEST_NORM_RATIO * other > 0:
                return FirstToken(first, other, int(states[:, 0].float().abs().mean(0).argmax()))
        return None

    found = read_states(reader.model, batch, exposed.values(), measure)
    return {site: first for site, point in exposed.items() if (first := found[point])}
