"""One recipe on a model that stays loaded: inputs to vectors in memory, for pipelines and services."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from linlens.errors import InputError
from linlens.geometry.peaks import peak_vectors
from linlens.geometry.pooling import checked_pooling, pool
from linlens.models.forward import evaluating, first_weight
from linlens.models.inputs.kinds import reader_for
from linlens.models.inputs.selection import WHOLE, Selection
from linlens.models.inputs.texts import TextFeed
from linlens.models.inputs.words import joined
from linlens.models.job import caveats, require_finite
from linlens.models.loaded import LoadedModel
from linlens.models.prefix_groups import with_shared_prefix
from linlens.models.readout import POSITIONS, Reader, Readout
from linlens.models.recipe import long_input, recipe_of
from linlens.models.self_test import self_test
from linlens.models.tape import LONGEST_TAPED, Tapes
from linlens.records.extraction import Recipe

# Enough tokens to tell the layers apart, and of unlike lengths, so that the self-test meets padding.
_TRIAL_TEXTS = [
    "a short one",
    "the film was a very good one",
    "this is the one that was quite long, and it is",
]


@dataclass(frozen=True, eq=False)
class TokenStates:
    """The tokens that are pooled. `offsets` are [start, end) in `text`, and (0, 0) for added tokens."""

    text: str
    states: np.ndarray
    offsets: np.ndarray
    notes: tuple[str, ...]


@dataclass(eq=False)
class _Checked:
    """What is known of one encoder, of which a two-tower model has two."""

    site: Readout
    notes: tuple[str, ...]
    longest: int = 0  # of the inputs in any batch that passed the self-test
    unpadded: bool = False
    tapes: Tapes = field(default_factory=Tapes)


class Featurizer:
    """It keeps no features, and calls from several threads take turns.

    `asked` says where to read and what to pool; the other steps are those that `source` was loaded with. Once
    it has a `kind`, other raw inputs are refused. The layer is found on first use. The self-test runs then,
    and again for a batch with a longer input than any before: some models treat long inputs differently.
    """

    cut = 0  # how many of all the inputs so far lost their end

    def __init__(self, source: LoadedModel, asked: Recipe) -> None:
        self._direction = None if asked.direction is None else np.array(asked.direction)
        pooling = checked_pooling(asked.pool) if asked.direction is None else POSITIONS
        self.source, self._asked = source, replace(asked, pool=pooling)
        self._modules = list(source.model.modules())
        is_own = source.revision is not None and not source.options.trust_remote_code
        self._may_tape = is_own and all(each.is_cpu for each in source.model.parameters())
        self._checked: dict[nn.Module, _Checked] = {}
        self._recipe = asked if asked.kind else None

    @property
    def recipe(self) -> Recipe:
        """For any inputs but texts, it is known only once there have been some."""
        if self._recipe is not None:
            return self._recipe
        with self.source.lock:
            reader = reader_for(self.source, _TRIAL_TEXTS)
            selection = Selection(role=self._asked.role)
            return recipe_of(self.source, reader, self._check(reader).site, selection, None)

    def vectors(
        self, inputs: Any, *, spans: Any = None, positions: Any = None
    ) -> tuple[np.ndarray, tuple[str, ...]]:
        """A float32 row for each input or word, and what had to be done to the inputs."""
        selection, fitted_on = Selection.of(spans, positions, self._asked.role), self._asked.tokens
        if fitted_on != "all" and selection.tokens == "all":
            raise InputError(
                f"The model was fitted on {fitted_on} within texts, and whole texts were given. "
                f"Pass model.encode(texts, {fitted_on}=...) in their place."
            )
        with self.source.lock, evaluating(self.source.model, self._modules):
            reader = self._reader(inputs, selection)
            feed, checked = reader.feed, self._check(reader)
            self.cut += feed.cut
            self._recipe = self._recipe or recipe_of(self.source, reader, checked.site, selection, feed.kind)
            if self._asked.kind is None:  # no probe stands behind it yet, so these may be training inputs
                longest = max(self._recipe.long_input or 0, long_input(feed) or 0)
                self._recipe = replace(self._recipe, long_input=longest or None)
            site, direction = checked.site, self._direction
            is_short = len(feed) == 1 and feed.kind == "text" and feed.lengths[0] <= LONGEST_TAPED
            reader = replace(reader, tapes=checked.tapes) if is_short and self._may_tape else reader
            reader = with_shared_prefix(reader, [site])
            found = (
                reader.read_all([site])[site] if direction is None else self._peaks(reader, site, direction)
            )
        require_finite(found, site, list(range(len(feed))))
        notes = (*checked.notes, *feed.notes, *self._asked.length_notes(feed.lengths.tolist()))
        return found.astype(np.float32, copy=False), notes

    def tokens(self, given: Any) -> TokenStates:
        """Each token of one input in the state in which training would have pooled it."""
        asked = self._asked
        with self.source.lock, evaluating(self.source.model, self._modules):
            if asked.kind == "word":
                text = given if isinstance(given, str) else joined(given, asked.spacing)[0]
                return self._states(reader_for(self.source, [text], Selection.of([(0, len(text))]), "text"))
            reader = self._reader([given], Selection(role=asked.role))
            if asked.tokens == "all" or asked.role is not None:
                return self._states(reader)
            # Chosen tokens skip a sentence model's last steps. The first is read behind a start token.
            rest = self._states(replace(reader, own=None))
            first = (
                self._states(self._reader([given], Selection.of(positions=[0])))
                if reader.feed.skips_first
                else rest
            )
        if not first.offsets.any() or np.array_equal(first.offsets[0], rest.offsets[0]):
            return rest
        states, offsets = np.r_[first.states, rest.states], np.r_[first.offsets, rest.offsets]
        return replace(rest, states=states, offsets=offsets)

    def reader(self, inputs: Any) -> tuple[Reader, Readout]:
        """What would run these inputs, and where it reads, for an export to trace."""
        reader = self._reader(inputs)
        return reader, self._check(reader).site

    def _peaks(self, reader: Reader, site: Readout, direction: np.ndarray) -> np.ndarray:
        """Batch by batch, so that the tokens' states never pile up."""
        feed, found = reader.feed, np.empty((len(reader.feed), len(direction)), np.float32)
        for indices in reader.batches(feed.order()):
            states = reader.read(indices, [site])[site]
            require_finite(states, site, indices)
            alike = np.full(len(indices), len(states) // len(indices))
            bounds = np.append(0, np.cumsum(alike if feed.positions is None else feed.positions[indices]))
            found[indices] = peak_vectors(states, bounds, direction, self._asked.window)
        return found

    def _reader(self, inputs: Any, selection: Selection = WHOLE) -> Reader:
        kind = self._asked.kind
        reader = reader_for(self.source, inputs, selection, kind)
        if kind not in (None, reader.feed.kind, "input") and reader.feed.kind != "input":
            raise InputError(
                f"Each input is a {reader.feed.kind}; expected a {kind}, as when the features were made."
            )
        return reader

    def _states(self, reader: Reader) -> TokenStates:
        feed, checked = reader.feed, self._check(reader)
        site = checked.site
        own = reader.own if reader.is_own_embedding(site) else None
        if not isinstance(feed, TextFeed) or site.layer.axes != 3 or (own and own.sentence.unsupported):
            raise InputError(
                f"Layer {site.layer.point.name!r} makes its vector from the whole input, so single tokens "
                "have none. Choose an earlier layer, and give one text, pair or chat."
            )
        (states,) = reader.read([0], [replace(site, pool=POSITIONS)]).values()
        text, offsets, positions = feed.pooled_tokens(0)
        if own is not None:
            if (after := positions >= own.prompt_tokens).any():
                states, offsets = states[after], offsets[after]
            tokens = torch.from_numpy(states)[None].to(first_weight(reader.model).device)
            states = own.sentence.tokens_through_head(tokens, pool(tokens, site.pool))[0].cpu().numpy()
        return TokenStates(text, states, offsets, (*checked.notes, *feed.notes))

    def _check(self, reader: Reader) -> _Checked:
        checked, asked = self._checked.get(reader.model), self._asked
        if checked is None:
            trial = reader_for(self.source, _TRIAL_TEXTS) if reader.feed.kind == "text" else reader
            site = Readout(trial.layer(asked.layer, asked.site, asked.head, asked.feature_axis), asked.pool)
            checked = _Checked(site, tuple(caveats([site])))
            # An index may lie beyond the trial texts' ends.
            self._test(trial if isinstance(asked.pool, str) else reader, checked)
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
