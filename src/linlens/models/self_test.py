"""A vector is checked against the model itself, and batching must change nothing.

A few inputs run alone, and give the hidden states that the model reports. They then run as one batch, read
from the submodules as all inputs will be.

    error = ||batched - alone|| / spread,    spread^2 = mean ||alone - mean(alone)||^2

The spread is taken about the mean because activations share a large offset. Beside that offset, a padding
bug that ruins the vectors can leave their raw cosine at 0.99.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from linlens.errors import LinlensError
from linlens.models.forward import first_weight, is_hugging_face
from linlens.models.hooks import HookPoint, read_states
from linlens.models.parts import takes_mask
from linlens.models.readout import Reader, Readout, Vectors

SAMPLE = 4  # inputs
# Rounding in float32 gives about 1e-5 of the spread, and a padding bug gives about 1.
LARGEST_ERROR = 0.01
# In float32, an error above this is no rounding, and is worth the slower batches that remove it.
LARGEST_LEAK = 1e-3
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
    over_rows: Callable[[np.ndarray], Any] = np.max

    def errors(self, batched: Vectors) -> dict[Readout, float]:
        errors = {}
        for site, vectors in batched.items():
            alone = self.alone[site].astype(np.float64)
            if not np.isfinite(alone).all():
                raise SelfTestError(
                    f"The self-test failed: {_where(site)} gives NaN or infinity; expected finite "
                    "activations. If the model runs in float16, use float32 or bfloat16."
                )
            same_shape = vectors.shape == alone.shape
            distance = self.over_rows(np.linalg.norm(vectors - alone, axis=1)) if same_shape else np.inf
            spread = np.sqrt(alone.var(0).sum())
            floor = self.rounding * np.linalg.norm(alone, axis=1).max() / LARGEST_ERROR
            errors[site] = float(
                np.nan_to_num(distance / max(spread, floor, np.finfo(float).tiny), nan=np.inf)
            )
        return errors

    def error(self, batched: Vectors, explanation: str) -> float:
        """The largest error over the sites. One that rounding cannot explain is raised."""
        errors = self.errors(batched)
        for site, error in errors.items():
            if error > LARGEST_ERROR:
                raise SelfTestError(
                    f"The self-test failed: at {_where(site)}, a vector differs from the same input run "
                    f"alone by {error:.3g} of the vectors' spread; expected at most {LARGEST_ERROR}. "
                    f"{explanation}"
                )
        return max(errors.values())


def self_test(reader: Reader, sites: Sequence[Readout]) -> tuple[Unbatched, float]:
    """Run inputs from the longest to the shortest both ways, so that the batch holds the most padding.

    Where the architecture lets padding in, as a convolution over tokens does, the feed pads no more.
    """
    feed = reader.feed
    # The batches keep to the token budget, so an input that fills one by itself shows nothing about padding.
    order = feed.order()
    first = min(int((feed.lengths > feed.batch_length / 2).sum()), max(len(feed) - SAMPLE, 0))
    places = np.unique([0, *np.linspace(first, len(feed) - 1, SAMPLE).round().astype(int)])
    indices = order[places].tolist()
    groups = list(feed.batches(order[places], reader.batch_size))
    singles = [[index] for index in indices]
    # The model reports only at the end of a pass. A pass that stops early was matched with it in the trace.
    runs_to_end = any(site.layer.is_output for site in sites)
    alone = reader.read_batches(singles, sites, as_reported=runs_to_end)
    unbatched = Unbatched(indices, alone, rounding_of(first_weight(reader.model)))

    batched = reader.read_batches(groups, sites)
    leak = LARGEST_LEAK if unbatched.rounding == FLOAT32_ROUNDING else LARGEST_ERROR
    if max(unbatched.errors(batched).values()) > leak and any(
        _leaks_by_design(reader, group) for group in groups
    ):
        feed.unpadded = True
        batched = reader.read_batches(feed.batches(order[places], reader.batch_size), sites)
    if max(unbatched.errors(batched).values()) > LARGEST_ERROR:
        unbatched.error(reader.read_batches(singles, sites), _alone_explanation(reader))
    explanation = (
        "The model lets padding or the rest of the batch into an input's activations. Check that it obeys "
        "its attention mask and takes the batch on axis 0, or set the batch size to 1."
    )
    return unbatched, unbatched.error(batched, explanation)


def _leaks_by_design(reader: Reader, indices: list[int]) -> bool:
    """A model that takes a mask and ignores it is wired wrongly, which its owner should hear."""
    if reader.feed.unpadded or len(set(reader.feed.lengths[indices])) == 1:
        return False
    batch = reader.feed.batch(indices)
    mask = batch.keywords.get("attention_mask")
    if mask is None or (is_hugging_face(reader.model) and not takes_mask(reader.model)):
        return mask is not None
    unmasked = replace(batch, keywords={**batch.keywords, "attention_mask": torch.ones_like(mask)})
    outputs = [
        read_states(reader.model, each, [HookPoint("")], lambda _, found: found) for each in (batch, unmasked)
    ]
    return not torch.equal(outputs[0][HookPoint("")], outputs[1][HookPoint("")])


def _alone_explanation(reader: Reader) -> str:
    config = getattr(reader.model, "config", None)
    settings = vars(config) if hasattr(config, "__dict__") else {}
    suspects = [name for name, value in settings.items() if value and name.endswith(("mask_ratio", "hashes"))]
    hint = f" Look at its {' and '.join(suspects)}." if suspects else ""
    return (
        "It differs even when run alone twice: the model is random in evaluation mode, changes as it runs, "
        f"or takes another path for some inputs.{hint} Make it deterministic, or name a submodule as the "
        "layer."
    )


def _where(site: Readout) -> str:
    return f"layer {site.layer.number} ({site.layer.name}) with {site.pool} pooling"


def rounding_of(weight: torch.Tensor) -> float:
    if weight.dtype in (torch.float16, torch.bfloat16):
        return HALF_ROUNDING_IN_EPS * torch.finfo(weight.dtype).eps
    return TF32_ROUNDING if weight.is_cuda else FLOAT32_ROUNDING
