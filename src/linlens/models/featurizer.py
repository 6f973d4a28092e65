"""A model that stays loaded and turns inputs into vectors in memory, for pipelines and services."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from linlens.errors import InputError
from linlens.geometry.pooling import checked_pooling, pool
from linlens.models.forward import evaluating
from linlens.models.hooks import HookPoint, read_states
from linlens.models.inputs.kinds import reader_for
from linlens.models.inputs.selection import Selection
from linlens.models.inputs.texts import TextFeed
from linlens.models.job import caveats, recipe_of, require_finite
from linlens.models.layers import LayerChoice
from linlens.models.loaded import RANDOM_WEIGHTS, LoadedModel
from linlens.models.readout import Pooling, PoolingSite, Reader
from linlens.models.run_options import Options
from linlens.models.self_test import self_test
from linlens.records.extraction import Kind, Recipe, Site, TokenChoice

# Enough tokens to tell the layers apart, and of unlike lengths, so that the self-test meets padding.
_TRIAL_TEXTS = [
    "a short one",
    "the film was a very good one",
    "this is the one that was quite long, and it is",
]


@dataclass(frozen=True, eq=False)
class TokenStates:
    """One text before pooling. `offsets` are [start, end) in its characters, and (0, 0) for added tokens."""

    states: np.ndarray
    offsets: np.ndarray
    pooled: np.ndarray  # true for the tokens that the text's own vector is pooled over
    notes: tuple[str, ...]


@dataclass(eq=False)
class _Checked:
    """What is known of one encoder, of which a two-tower model has two."""

    site: PoolingSite
    notes: tuple[str, ...]
    longest: int = 0  # of the inputs in any batch that passed the self-test
    unpadded: bool = False


class Featurizer:
    """It writes nothing to disk, and calls from several threads take turns.

    The layer is found on first use. The self-test runs then, and again for a batch with a longer input than
    any before, since some models treat long inputs differently. Given a `kind`, it refuses other raw inputs.
    """

    def __init__(
        self,
        model: Any,
        layer: LayerChoice,
        pool: Pooling,
        options: Options,
        *,
        role: str | None = None,
        site: Site = "residual",
        head: int | None = None,
        feature_axis: int | None = None,
        kind: Kind | None = None,
        tokens: TokenChoice | None = None,
    ) -> None:
        self._where, self._pool = (layer, site, head, feature_axis), checked_pooling(pool)
        self._role, self._kind, self._tokens = role, kind, tokens
        self.source = model if isinstance(model, LoadedModel) else LoadedModel(model, options)
        self._modules = list(self.source.model.modules())
        self._checked: dict[nn.Module, _Checked] = {}
        self._first: tuple[PoolingSite, Kind, TokenChoice] | None = None

    @classmethod
    def of(cls, source: LoadedModel, recipe: Recipe) -> Featurizer:
        chosen = {
            name: getattr(recipe, name) for name in ("role", "site", "head", "feature_axis", "kind", "tokens")
        }
        return cls(source, recipe.layer, recipe.pool, source.options, **chosen)

    @classmethod
    def from_recipe(cls, recipe: Recipe, *, model: Any = None, **running: Any) -> Featurizer:
        """`running` are the options that leave the vectors as they are, such as the device."""
        if RANDOM_WEIGHTS in recipe.model:
            raise InputError(
                f"The features came from {recipe.model}, and those weights were not kept. Embed the inputs "
                "with the same seed first, and predict from their features."
            )
        if model is None and recipe.revision is None:
            raise InputError(
                f"The features came from a {recipe.model} that was in memory, and its name may now mean "
                "other weights. Pass that model itself, or embed the inputs with it first."
            )
        model = recipe.model if model is None else model
        options = replace(Options.among(recipe.to_dict()), revision=None, cache=False, **running)
        if not isinstance(model, str | os.PathLike):
            return cls.of(LoadedModel(model, replace(options, dtype=None)), recipe)
        folder = Path(model).expanduser()
        if folder.is_absolute() and not folder.is_dir():
            raise InputError(
                f"The encoder's folder {model} is not there. If it has moved, pass its new place: --encoder "
                "FOLDER, or load(path, encoder=folder)."
            )
        source = LoadedModel(model, replace(options, revision=None if folder.is_dir() else recipe.revision))
        if recipe.revision not in (None, source.revision):
            raise InputError(
                f"encoder_mismatch: the files of {model} are not those that made the features. Their digest "
                f"is {source.revision}, and it was {recipe.revision}. Restore them, or embed and train again."
            )
        return cls.of(source, recipe)

    @property
    def recipe(self) -> Recipe:
        """For any inputs but texts, it is known only once there have been some."""
        with self.source.lock:
            if self._first is None:
                site = self._check(reader_for(self.source, _TRIAL_TEXTS)).site
                return recipe_of(self.source, site, self._kind, self._role, self._tokens or "all")
            site, kind, tokens = self._first
        return recipe_of(self.source, site, self._kind or kind, self._role, self._tokens or tokens)

    def vectors(
        self, inputs: Any, *, spans: Any = None, positions: Any = None
    ) -> tuple[np.ndarray, tuple[str, ...]]:
        """A float32 row for each input or word, and what had to be done to the inputs."""
        selection = Selection.of(spans, positions, self._role)
        with self.source.lock, evaluating(self.source.model, self._modules):
            reader = reader_for(self.source, inputs, selection, self._kind)
            feed, order = reader.feed, reader.feed.order()
            if self._kind not in (None, feed.kind, "input") and feed.kind != "input":
                raise InputError(
                    f"Each input is a {feed.kind}; expected a {self._kind}, as when the features were made."
                )
            checked = self._check(reader)
            self._first = self._first or (checked.site, feed.kind, selection.tokens)
            found = reader.read_batches(feed.batches(order, reader.batch_size), [checked.site])[checked.site]
        require_finite(found, checked.site, order.tolist())
        notes = (*checked.notes, *feed.notes)
        if self._tokens not in (None, "all") and selection.tokens == "all":
            notes += (f"The features were made from {self._tokens}, and these vectors are of whole texts.",)
        rows = np.argsort(np.repeat(order, feed.rows[order]), kind="stable")
        return found[rows].astype(np.float32, copy=False), notes

    def tokens(self, text: str) -> TokenStates:
        if not isinstance(text, str):
            raise InputError(f"The text is a {type(text).__name__}; expected one string.")
        with self.source.lock, evaluating(self.source.model, self._modules):
            reader = reader_for(self.source, [text])
            feed, checked = reader.feed, self._check(reader)
            site, batch = checked.site, feed.batch([0])
            # A model that was made from chosen tokens never saw a sentence model's last steps.
            is_whole = self._tokens in (None, "all") and self._role is None and self._kind != "word"
            own = reader.own if is_whole and reader.is_own_embedding(site) else None
            if not isinstance(feed, TextFeed) or site.layer.axes != 3 or (own and own.sentence.unsupported):
                raise InputError(
                    f"Layer {site.layer.name!r} makes its vector from the whole input, so single tokens "
                    "have none. Choose an earlier layer."
                )

            def arranged(_: HookPoint, activations: torch.Tensor) -> torch.Tensor:
                states, _mask = reader.positions(activations, site.layer, batch, 1)
                return states[..., site.layer.columns(states.shape[-1])].float().clone()

            (states,) = read_states(
                reader.root(site.layer.root), batch, [site.layer.point], arranged
            ).values()
            mask = reader.pooled_mask(batch.mask, site) if own else batch.mask
            assert mask is not None
            if own is not None:
                states = own.sentence.tokens_through_head(states, pool(states, site.pool, mask=mask))
            offsets = feed.offsets(0)
        count, notes = len(offsets), (*checked.notes, *feed.notes)
        return TokenStates(states[0, :count].cpu().numpy(), offsets, mask[0, :count].numpy(), notes)

    def _check(self, reader: Reader) -> _Checked:
        checked = self._checked.get(reader.model)
        if checked is None:
            trial = reader_for(self.source, _TRIAL_TEXTS) if reader.feed.kind == "text" else reader
            site = PoolingSite(trial.layer(*self._where), self._pool)
            checked = _Checked(site, tuple(caveats(self.source, reader, [site])))
            # An index may lie beyond the trial texts' ends.
            self._test(trial if isinstance(self._pool, str) else reader, checked)
            self._checked[reader.model] = checked
        if len(reader.feed) > 1 and reader.feed.lengths.max() > checked.longest:
            self._test(reader, checked)
        reader.feed.unpadded |= checked.unpadded
        return checked

    def _test(self, reader: Reader, checked: _Checked) -> None:
        with evaluating(self.source.model, self._modules):
            self_test(reader, [checked.site])
        checked.unpadded |= reader.feed.unpadded
        # Inputs of one length show nothing about padding, and hide nothing where all have that length.
        lengths = reader.feed.lengths
        if len(lengths) > 1 and (lengths.min() < lengths.max() or reader.feed.unpadded or lengths.max() == 1):
            checked.longest = max(checked.longest, int(lengths.max()))
