"""Batching must change nothing: a few inputs run alone, and their vectors are compared with batched ones.

    error = ||batched - alone|| / spread,    spread^2 = mean ||alone - mean(alone)||^2

The spread is taken about the mean because activations share a large offset. Beside that offset, a padding
bug that ruins the vectors can leave their raw cosine at 0.99.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from linlens.errors import LinlensError
from linlens.extract.hooks import first_weight
from linlens.extract.readout import PoolingSite, Reader, Vectors

SAMPLE = 4  # inputs
# Rounding in float32 gives about 1e-5 of the spread, and a padding bug gives about 1.
LARGEST_ERROR = 0.01
# Rounding error relative to a vector's norm. It sets a floor under the spread, where that is tiny.
FLOAT32_ROUNDING = 1e-5
TF32_ROUNDING = 4e-3  # CUDA runs float32 convolutions with 10 bits of mantissa
HALF_ROUNDING_IN_EPS = 8


class SelfTestError(LinlensError):
    """An input's vector depends on its batch, so the features cannot be trusted."""


@dataclass(frozen=True)
class Unbatched:
    """The vectors that the inputs at `indices` give alone, end to end."""

    indices: list[int]
    alone: Vectors
    rounding: float  # the relative error that the model's precision explains

    def error(self, batched: Vectors, explanation: str) -> float:
        """The largest error over the sites. One that rounding cannot explain is raised."""
        worst = 0.0
        for site, vectors in batched.items():
            alone = self.alone[site].astype(np.float64)
            where = f"layer {site.layer.number} ({site.layer.tap.name}) with {site.pool} pooling"
            if not np.isfinite(alone).all():
                raise SelfTestError(
                    f"The self-test failed: {where} gives NaN or infinity; expected finite activations. If "
                    "the model runs in float16, use float32 or bfloat16."
                )
            distance = (
                np.linalg.norm(vectors - alone, axis=1).max() if vectors.shape == alone.shape else np.inf
            )
            spread = np.sqrt(alone.var(0).sum())
            floor = self.rounding * np.linalg.norm(alone, axis=1).max() / LARGEST_ERROR
            error = float(distance / max(spread, floor, np.finfo(float).tiny))
            if not error <= LARGEST_ERROR:
                raise SelfTestError(
                    f"The self-test failed: at {where}, a vector differs from the same input run alone by "
                    f"{error:.3g} of the vectors' spread; expected at most {LARGEST_ERROR}. {explanation}"
                )
            worst = max(worst, error)
        return worst


def self_test(reader: Reader, sites: Sequence[PoolingSite]) -> tuple[Unbatched, float]:
    """Run inputs from the longest to the shortest both ways, so that the batch holds the most padding."""
    places = np.unique(np.linspace(0, len(reader.feed) - 1, SAMPLE).round().astype(int))
    sample = reader.feed.order()[places].tolist()
    count = -(-len(sample) // (reader.batch_size or SAMPLE))
    groups = [sample[start::count] for start in range(count)]
    indices = [index for group in groups for index in group]
    alone = reader.read_batches([[index] for index in indices], sites)
    unbatched = Unbatched(indices, alone, _rounding(first_weight(reader.model)))
    explanation = (
        "The model lets padding or the rest of the batch into an input's activations, or is random even in "
        "evaluation mode. Check that it obeys its attention mask and takes the batch on axis 0, or set the "
        "batch size to 1."
    )
    return unbatched, unbatched.error(reader.read_batches(groups, sites), explanation)


def _rounding(weight: torch.Tensor) -> float:
    if weight.dtype in (torch.float16, torch.bfloat16):
        return HALF_ROUNDING_IN_EPS * torch.finfo(weight.dtype).eps
    return TF32_ROUNDING if weight.is_cuda else FLOAT32_ROUNDING
