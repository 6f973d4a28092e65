"""One batch in, one pooled matrix per site out. Pooling happens inside the hooks, so no layer is kept."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from numbers import Integral

import numpy as np
import torch
from torch import nn

from linlens.errors import InputError
from linlens.geometry.pooling import pool
from linlens.models.batches import Batch, Feed, UnevenBatchError
from linlens.models.forward import ModelError, evaluating, first_weight, is_hugging_face, is_out_of_memory
from linlens.models.hooks import HookPoint, read_states
from linlens.models.layers import Layer, LayerChoice, Root, Trace, submodule_names
from linlens.models.parts import PROJECTION, pads_inside
from linlens.models.sentence_models import SentenceModel
from linlens.models.shared_prefix import SharedPrefix
from linlens.models.tape import Tapes
from linlens.models.weights import Doubt, poisoned
from linlens.records.extraction import Site

Pooling = str | int
# No pooling: every position that the mask keeps, end to end.
POSITIONS = "positions"
_PROJECTION_NAMES = (PROJECTION, "text_projection", "visual_projection", "audio_projection")


@dataclass(frozen=True)
class Readout:
    """One layer under one pooling."""

    layer: Layer
    pool: Pooling


Vectors = dict[Readout, np.ndarray]


@dataclass(frozen=True)
class OwnEmbedding:
    """What turns a sentence model's last layer, under its own pooling, into its embedding of these inputs."""

    sentence: SentenceModel
    prompt_tokens: int  # the leading tokens that its pooling leaves out
    encode: Callable[[Sequence[int]], np.ndarray] | None  # by the library, in place of all the rest


@dataclass(frozen=True)
class Reader:
    """A model and its inputs. `model` is the encoder, which may be only a part of `whole`."""

    model: nn.Module
    feed: Feed
    batch_size: int | None = None  # None lets the feed choose
    whole: nn.Module | None = None
    projection: nn.Module | None = None
    own: OwnEmbedding | None = None
    doubts: Sequence[Doubt] = ()
    reduced: frozenset[torch.Tensor] = frozenset()
    prefix: SharedPrefix | None = None
    tapes: Tapes | None = None
    _traces: dict[Root, Trace] = field(default_factory=dict, compare=False, repr=False)

    def root(self, root: Root) -> nn.Module:
        other = {"whole": self.whole, "projection": self.projection}.get(root)
        return self.model if other is None else other

    def layers(
        self, choices: Sequence[LayerChoice] | None, site: Site = "residual", feature_axis: int | None = None
    ) -> list[Layer]:
        """One that depends on a weight which is not the trained model's is refused."""
        layers = self._layers(choices, site, feature_axis)

        def spoilt(doubts: Sequence[Doubt], layers: Sequence[Layer]) -> list[Layer]:
            with poisoned(doubts), evaluating(self.root("whole")):
                found = self._read(
                    self.feed.order()[-1:].tolist(), [Readout(each, "mean") for each in layers], False
                )
            return [each for each in layers if np.isnan(found[Readout(each, "mean")]).any()]

        if self.doubts and (first := spoilt(self.doubts, layers)[:1]):
            culprit = bisect_left(
                range(len(self.doubts)), True, key=lambda k: bool(spoilt(self.doubts[: k + 1], first))
            )
            raise self.doubts[culprit].error(f"Layer {first[0].choice!r}")
        return layers

    def _layers(
        self, choices: Sequence[LayerChoice] | None, site: Site, feature_axis: int | None
    ) -> list[Layer]:
        """A name is looked up in the encoder, and then in the whole model."""
        if choices is None or not any(isinstance(choice, str) for choice in choices):
            return self._chosen("encoder", choices, site, feature_axis)
        inside = submodule_names(self.model)
        choices = [self._within_encoder(choice, inside) for choice in choices]
        outside = [choice for choice in choices if isinstance(choice, str) and choice not in inside]
        if self.projection is not None and site == "residual" and set(outside) & set(_PROJECTION_NAMES):
            rest = [choice for choice in choices if choice in inside or choice not in _PROJECTION_NAMES]
            layers = self._layers(rest, site, feature_axis) if rest else []
            number = layers[-1].number + 1 if layers else 0
            return [*layers, Layer(number, HookPoint(PROJECTION), axes=2, is_named=True, root="projection")]
        if outside and self.whole is not None and set(outside) <= set(submodule_names(self.whole)):
            path = self._encoder_path()
            choices = [f"{path}.{choice}".strip(".") if choice in inside else choice for choice in choices]
            return self._chosen("whole", choices, site, feature_axis)
        return self._chosen("encoder", choices, site, feature_axis)

    def layer(self, choice: LayerChoice, site: Site, head: int | None, feature_axis: int | None) -> Layer:
        found = self.layers([choice], site, feature_axis)
        if head is None:
            return replace(found[0], head=None)
        if site != "heads":
            raise InputError(f"A head was given with the site {site!r}; expected it only with 'heads'.")
        if not isinstance(head, Integral) or not 0 <= head < len(found):
            raise InputError(
                f"There is no head {head!r}: layer {found[0].number} has heads 0 to {len(found) - 1}."
            )
        return found[head]

    def is_own_embedding(self, site: Readout) -> bool:
        return self.own is not None and site.layer.is_output and site.pool == self.own.sentence.pool

    def read(self, indices: list[int], sites: Sequence[Readout], *, as_reported: bool = False) -> Vectors:
        """The [rows, D] vectors of these inputs, run as one batch, in at least float32.

        With `as_reported`, hidden states are taken from the model's own output, and not from the submodules.
        """
        if not self.feed.in_parts.isdisjoint(indices):
            return self._read_in_parts(indices, sites, as_reported)
        try:
            return self._read(indices, sites, as_reported)
        except ModelError as error:
            if len(indices) == 1 or not is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback holds the failed pass's tensors.
        half = len(indices) // 2
        self.feed.room = half * self.feed.lengths[indices].max()
        return self.read_batches([indices[:half], indices[half:]], sites, as_reported=as_reported)

    def _read_in_parts(self, indices: list[int], sites: Sequence[Readout], as_reported: bool) -> Vectors:
        feed, counts = self.feed.parts(indices)
        feed.unpadded |= len(indices) == 1  # as the self-test expects of an input alone
        size = self.batch_size or int(np.clip(feed.batch_length // feed.lengths.max(), 1, feed.batch_size))
        is_fixed = feed.positions is None  # each part has the same positions
        if is_fixed and any(site.pool == POSITIONS for site in sites):
            raise InputError(
                f"Input {min(self.feed.in_parts)} is too long for one pass, and its parts overlap, so their "
                "states make no one sequence. Cut it, or pool them."
            )
        # Otherwise an index counts through all parts.
        asked = {
            site: site if is_fixed or isinstance(site.pool, str) else replace(site, pool=POSITIONS)
            for site in sites
        }
        batches, wanted = feed.batches(np.arange(len(feed)), size), list(dict.fromkeys(asked.values()))
        found = replace(self, feed=feed).read_batches(batches, wanted, as_reported=as_reported)
        self.feed.room = feed.room
        if is_fixed:
            return {site: _averaged(found[site], counts, site) for site in sites}
        positions = np.split(np.asarray(feed.positions), np.cumsum(counts)[:-1])
        return {site: _joined(found[asked[site]], positions, site, feed.pools_chosen) for site in sites}

    def _read(self, indices: list[int], sites: Sequence[Readout], as_reported: bool) -> Vectors:
        try:
            batch = replace(self.feed.batch(indices), reduced=self.reduced)
        except UnevenBatchError:
            return self.read_batches([[index] for index in indices], sites)
        found: Vectors = {}
        wanted: dict[Root, dict[HookPoint, list[Readout]]] = {}
        for site in sites:
            if self.own is not None and self.own.encode is not None and self.is_own_embedding(site):
                found[site] = self.own.encode(indices)
            elif self.own is not None and self.own.sentence.unsupported and self.is_own_embedding(site):
                raise InputError(
                    f"This model's embedding uses {' and '.join(self.own.sentence.unsupported)}, which only "
                    "its library can apply. Install sentence-transformers 6 or later, pass the model's name "
                    "or folder, and keep the first token; or choose another layer or pooling."
                )
            else:
                point = (as_reported and site.layer.own) or site.layer.point
                wanted.setdefault(site.layer.root, {}).setdefault(point, []).append(site)
        for root, by_point in wanted.items():

            def pool_sites(
                point: HookPoint,
                activations: torch.Tensor,
                by_point: dict[HookPoint, list[Readout]] = by_point,
            ) -> None:
                states, mask = self.positions(activations, by_point[point][0].layer, batch, len(indices))
                found.update({site: self._pooled(states, mask, site) for site in by_point[point]})

            shortcut = self.prefix or self.tapes
            (shortcut.read_states if shortcut else read_states)(self.root(root), batch, by_point, pool_sites)
        return found

    def batches(self, indices: Sequence[int] | np.ndarray) -> Iterator[list[int]]:
        """Of a run of the feed's `order()`."""
        # Once glibc has freed a block of up to 32 MB it keeps smaller ones, which spares their page faults.
        torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
        indices, threads = np.asarray(indices, int), torch.get_num_threads() * first_weight(self.model).is_cpu
        if self.prefix is None:
            self.feed.coming = indices
            return self.feed.batches(indices, self.batch_size, threads)
        indices = indices[np.argsort(self.prefix.groups[indices], kind="stable")]
        groups = np.split(indices, np.flatnonzero(np.diff(self.prefix.groups[indices])) + 1)
        # Behind a prefix, an input is far shorter than its length.
        sizes = (threads * (not self.prefix.groups[group].any()) for group in groups)
        return chain(*map(self.feed.batches, groups, repeat(self.batch_size), sizes))

    def read_batches(
        self, batches: Iterable[list[int]], sites: Sequence[Readout], *, as_reported: bool = False
    ) -> Vectors:
        parts = [self.read(indices, sites, as_reported=as_reported) for indices in batches]
        return {site: np.concatenate([part[site] for part in parts]) for site in sites}

    def read_all(self, sites: Sequence[Readout]) -> Vectors:
        """Every input's vectors, in memory and in the order given. Equal inputs are run once."""
        if len(feed := self.feed) == 1:
            return self.read([0], sites)
        firsts, copy_of = np.unique(self.keys(b""), return_index=True, return_inverse=True)[1:]
        order, ends = feed.order(), np.zeros_like(feed.rows)
        order = np.concatenate(batches := list(self.batches(order[np.isin(order, firsts)])))
        found, ends[order] = self.read_batches(batches, sites), feed.rows[order].cumsum()
        rows = np.repeat(ends[firsts[copy_of]] - feed.rows.cumsum(), feed.rows) + np.arange(feed.rows.sum())
        return {site: vectors[rows] for site, vectors in found.items()}

    def keys(self, recipe: bytes) -> np.ndarray:
        """Equal inputs share one. Another module's tensors may take longer to hash than to run."""
        is_hashed = self.feed.settings is not None or is_hugging_face(self.model)
        return self.feed.keys(recipe) if is_hashed else np.arange(len(self.feed))

    def positions(
        self, activations: torch.Tensor, layer: Layer, batch: Batch, count: int
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Activations as [rows, positions, D] with their mask, or as [rows, D] if they have no positions."""
        if layer.site != "residual" and activations.ndim == 2:
            activations = activations.unflatten(0, (count, -1))  # some MLPs take all tokens as one list
        activations = activations if layer.stream is None else activations[layer.stream]
        shape = list(activations.shape)
        if len(shape) < 2 or shape[0] != count or (batch.pieces is not None and layer.axes != 3):
            raise InputError(
                f"Layer {layer.name!r} gives shape {shape} for {count} inputs; expected the batch first, "
                "as in [B, D], [B, T, D] or [B, C, H, W] (and tokens, for a vector per word). Choose another "
                "layer."
            )
        states = activations.to(torch.promote_types(activations.dtype, torch.float32))
        if layer.features != (-1,):
            ends = tuple(range(-len(layer.features), 0))
            states = states.movedim(layer.features, ends).flatten(ends[0])
        if states.ndim == 2:
            return states, None
        is_sequence, states = states.ndim == 3, states.flatten(1, -2)
        if batch.mask is None:
            return (states[:, batch.skip_first :] if is_sequence else states), None
        mask = batch.mask.to(states.device)
        tokens = mask.shape[1] if batch.pieces is None else batch.keywords["input_ids"].shape[1]
        if states.shape[1] > tokens and pads_inside(self.model):
            states = states[:, :tokens]
        if states.shape[1] != tokens:
            raise InputError(
                f"Layer {layer.name!r} gives shape {shape} for inputs of {tokens} tokens; expected "
                f"[B, {tokens}, D], so that the padding can be masked. Choose another layer."
            )
        return (
            states if batch.pieces is None else states.flatten(0, 1)[batch.pieces.to(states.device)]
        ), mask

    def pooled_mask(self, mask: torch.Tensor | None, site: Readout) -> torch.Tensor | None:
        if mask is None or self.own is None or not self.own.prompt_tokens or not self.is_own_embedding(site):
            return mask
        after = mask & (torch.arange(mask.shape[1], device=mask.device) >= self.own.prompt_tokens)
        return torch.where(after.any(1, keepdim=True), after, mask)  # an empty text has only its prompt

    def _pooled(self, states: torch.Tensor, mask: torch.Tensor | None, site: Readout) -> np.ndarray:
        states, mask = states[..., site.layer.columns(states.shape[-1])], self.pooled_mask(mask, site)
        if mask is not None and mask.all():
            mask = None
        if states.ndim == 3 and site.pool == POSITIONS:
            states = states.flatten(0, 1) if mask is None else states[mask]
        elif states.ndim == 3:
            states = pool(states, site.pool, mask=mask)
        if self.own is not None and self.is_own_embedding(site):
            states = self.own.sentence.head(states.float())
        return states.to("cpu", copy=True).numpy()

    def _chosen(
        self, root: Root, choices: Sequence[LayerChoice] | None, site: Site, feature_axis: int | None
    ) -> list[Layer]:
        with evaluating(self.root(root)):
            if root not in self._traces:
                # Not the shortest input: with one token, two different layers could hold the same values.
                typical = int(self.feed.order()[(len(self.feed) - 1) // 2])
                self._traces[root] = Trace(self.root(root), self.feed.batch([typical]))
            return [
                replace(layer, root=root) for layer in self._traces[root].choose(choices, site, feature_axis)
            ]

    def _encoder_path(self) -> str:
        return next((name for name, part in self.root("whole").named_modules() if part is self.model), "")

    def _within_encoder(self, choice: LayerChoice, inside: list[str]) -> LayerChoice:
        if not isinstance(choice, str) or choice in inside:
            return choice
        shorter = f"{choice}.".removeprefix(f"{self._encoder_path()}.").removesuffix(".")
        return shorter if shorter in inside else choice


def _averaged(vectors: np.ndarray, counts: list[int], site: Readout) -> np.ndarray:
    each = np.split(vectors, np.cumsum(counts)[:-1])
    return np.array([own.max(0) if site.pool == "max" else own.mean(0) for own in each])


def _joined(vectors: np.ndarray, positions: list[np.ndarray], site: Readout, is_chosen: bool) -> np.ndarray:
    """A vector for each input from those of its parts, which pooled these numbers of `positions`."""
    if site.pool == POSITIONS:
        return vectors
    has_positions = site.layer.axes > 2
    rows = [
        each.sum() if has_positions and not isinstance(site.pool, str) else len(each) for each in positions
    ]
    joined = []
    for own, weights in zip(np.split(vectors, np.cumsum(rows)[:-1]), positions, strict=True):
        if not has_positions or (site.pool in ("first", "last") and not is_chosen):
            joined.append(own.mean(0))  # one part's first or last token has seen none of the others
        elif site.pool == "mean":
            joined.append(np.average(own, 0, weights))
        else:
            joined.append(pool(own[None], site.pool)[0])
    return np.array(joined, vectors.dtype)
