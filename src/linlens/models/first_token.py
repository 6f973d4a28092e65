"""Whether a layer's first token dwarfs the others.

Position 0 is a decoder's attention sink: its activations there grow to tens of times the usual
norm whatever the token is. A mean over T tokens then mostly measures 1 / T.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch

from linlens.geometry.pooling import POOLINGS
from linlens.models.batches import Batch
from linlens.models.forward import ModelError, evaluating, forward, own_states
from linlens.models.hooks import HookPoint, read_states
from linlens.models.inputs.selection import Selection
from linlens.models.layers import Layer
from linlens.models.loaded import LoadedModel
from linlens.models.placement import early_blocks
from linlens.models.positions import first_token_ratio
from linlens.models.readout import POSITIONS, Reader, Readout
from linlens.records.finding import Finding, figure

# GPT-2's middle layers have about 40, and encoders about 1.
LARGEST_NORM_RATIO = 5.0
# A row is dominated when that one coordinate alone is this many times a usual token's norm.
DOMINATED_ROW_RATIO = LARGEST_NORM_RATIO / 2
_SHORT = 64  # tokens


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


def has_massive_first_token(source: LoadedModel) -> bool:
    """Tried once on fixed tokens, so that the answer depends on neither the inputs nor the layers read."""
    source = source.trained or source
    if source.has_massive_first_token is None:
        tokenizer, encoder = source.processor(), source.encoder("input_ids")
        start = tokenizer("")["input_ids"][:1]
        ids = torch.tensor([[*start, *np.linspace(0, min(len(tokenizer), 1000) - 1, 9, dtype=int)[:0:-1]]])
        states: Sequence[torch.Tensor] = ()
        # A model that cannot take these may yet take the inputs, and will say so if it cannot.
        with suppress(ModelError), evaluating(encoder):
            batch = Batch(keywords={"input_ids": ids, "attention_mask": torch.ones_like(ids)})
            states = own_states(forward(encoder, batch, hidden_states=True))[0]
        blocks = getattr(getattr(encoder, "config", None), "num_hidden_layers", len(states) - 1)
        early = [each for each in states[: early_blocks(blocks) + 1] if each.shape[-3:-1] == ids.shape]
        streams = (each.flatten(0, -3) for each in early)
        ratios = (
            first_token_ratio(each, torch.arange(ids.shape[1]).expand(len(each), -1)) for each in streams
        )
        source.has_massive_first_token = max(ratios, default=0) > LARGEST_NORM_RATIO
    return source.has_massive_first_token


def skips_first(source: LoadedModel, selection: Selection, *, by_word: bool) -> bool:
    """By default a massive first token is left out, unless a token was asked for by its place."""
    options, sentence = source.options, source.sentence
    if options.skip_first is not None:
        return bool(options.skip_first)
    # A sentence model was trained with its own pooling.
    if selection.positions is not None or (sentence and (sentence.pool != "last" or sentence.library)):
        return False
    pools = list(POOLINGS) if options.pools is None else np.array(options.pools, object).ravel().tolist()
    if not (by_word or selection.chooses):
        by_place = [each in ("first", POSITIONS) or not isinstance(each, str) for each in pools]
        if all(by_place) or ("first" in pools and getattr(source.processor(), "cls_token", None)):
            return False
    return hasattr(source.processor(), "num_special_tokens_to_add") and has_massive_first_token(source)


def massive_first_tokens(
    reader: Reader, indices: list[int], sites: Sequence[Readout]
) -> dict[Readout, FirstToken]:
    """The sites that pool over a first token which, in these texts, is many times as long as the rest."""
    in_stream = [site for site in sites if (site.layer.root, site.layer.site) == ("encoder", "residual")]
    exposed = {site: site.layer.point for site in in_stream if reader.feed.pools_first_token(site.pool)}
    if not exposed:
        return {}
    # The longest comes first, and long ones show no more than one of them does.
    indices = [each for each in indices if reader.feed.lengths[each] > 1] or indices
    indices = [each for each in indices if reader.feed.lengths[each] <= _SHORT] or indices[-1:]
    *_, shortest = reader.feed.batches(np.array(indices), reader.batch_size)
    batch = reader.feed.batch(shortest)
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
