"""`linlens.torch.monitoring`: a probe's score for each token, as the model reads or writes it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn

from linlens.errors import InputError
from linlens.fitting.head import Head
from linlens.geometry.peaks import PEAK
from linlens.geometry.weights import raw_weights, unwrapped
from linlens.models.hooks import HookPoint, hooked, states_in
from linlens.models.layers import Layer, submodule_names
from linlens.models.positions import Step
from linlens.models.same_weights import require_same_weights
from linlens.records.extraction import Recipe
from linlens.torch import sites

# Finding a layer takes a forward pass, which a service should not pay for with every request.
_layers: WeakKeyDictionary[nn.Module, dict[tuple[Any, ...], Layer]] = WeakKeyDictionary()


@contextmanager
def monitoring(model: nn.Module, probe: Any) -> Iterator[Monitor]:
    """Score every token that `model` reads in the block, those of `generate` included. No output changes.

    `probe` is a sweep's model, or a saved one that names its encoder, and must have been fitted on this
    model. Give the model its inputs as the sweep did: with the same chat template or prefix. Compiled code
    would skip the hook, so it runs uncompiled meanwhile.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"The model is a {type(model).__name__}; expected a torch.nn.Module.")
    encoder = getattr(probe, "encoder_", None)
    if encoder is None or (recipe := encoder._recipe()) is None:
        raise InputError(
            f"The probe is a {type(probe).__name__} that names no encoder; expected a sweep's model, or one "
            "that linlens.load read from a file that does."
        )
    if not sites.reads_tokens(model) or recipe.kind in ("image", "audio") or recipe.sentence_steps:
        raise InputError(
            f"The probe reads {recipe}, which is no token's own state; expected a layer of a Hugging Face "
            "model of text, before any steps of a sentence model."
        )
    require_same_weights(model, sites.body_of(model), recipe, encoder.model)
    monitor = Monitor(model, probe._head(), recipe)
    with monitor.hook:
        yield monitor
    for note in recipe.length_notes([len(scores) for scores in monitor.scores]):
        warnings.warn(note, stacklevel=3)


class Monitor:
    """The scores of the latest batch. They can be read inside the block and after it."""

    def __init__(self, model: nn.Module, head: Head, recipe: Recipe) -> None:
        self._head, self._recipe, self._layer = head, recipe, _layer_of(model, recipe)
        self._scores = np.empty((0, 0, len(head.coef)))  # by sequence and position
        self._lengths = np.zeros(0, np.intp)
        self._raw_weights = None
        with suppress(InputError):  # a head that is linear in the states needs one product a step
            self._raw_weights = raw_weights(head.coef, head.intercept, unwrapped(head)[1], "")
        self.hook = hooked(model, {self._layer.point: self._read}, follow=True)

    @property
    def scores(self) -> list[np.ndarray]:
        """For each sequence, the probe's score at each token that the model has read, without the padding.

        With a window, that is the mean over the window that ends at the token. A first token that the probe
        leaves out has NaN. The last token of a generation is written and never read.
        """
        rows = (self._windowed(row) for row in range(len(self._lengths)))
        return [scores[:, 0] if scores.shape[1] == 1 else scores for scores in rows]

    @property
    def alarms(self) -> list[int | None]:
        """For each sequence, the first position at which a window is past the threshold, or None.

        Only whole windows count, but a sequence that is shorter than the window is one, as in `predict`.
        """
        self._check_alarms()
        return [self._alarm(scores, is_finished=True) for scores in self.scores]

    @cached_property
    def stop(self) -> Any:
        """For `generate(stopping_criteria=...)`: end each sequence with the token after its alarm."""
        from transformers import StoppingCriteriaList

        self._check_alarms()

        def has_alarm(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            if not (self._head.lead(self._scores) > 0).any():  # no window is past it unless a token is
                return torch.zeros(len(ids), dtype=torch.bool, device=ids.device)
            alarms = (self._alarm(scores, is_finished=False) for scores in self.scores)
            return torch.tensor([alarm is not None for alarm in alarms], device=ids.device)

        return StoppingCriteriaList([has_alarm])

    def _alarm(self, scores: np.ndarray, *, is_finished: bool) -> int | None:
        first = self._recipe.skip_first + self._recipe.window - 1
        if is_finished:
            first = min(first, len(scores) - 1)
        places = np.flatnonzero(self._head.lead(scores[first:]) > 0)
        return first + int(places[0]) if len(places) else None

    def _check_alarms(self) -> None:
        if self._head.classes is None or len(self._head.coef) > 1:
            raise InputError("The probe has no threshold to raise an alarm at; expected one of two classes.")
        if (pool := self._recipe.pool) == PEAK:
            return
        why = f"whole inputs under {pool} pooling, and a single token of most ordinary inputs may pass it"
        advice = "Sweep with pools=['peak'] and a background (--pools peak --background DATA)"
        if (rate := self._head.false_positive_rate) is not None or self._head.scope is not None:
            limit = "limit for abstaining" if rate is None else f"threshold for a rate of {rate:g}"
            raise InputError(
                f"The probe's {limit} was set on {why}; expected one that was set on peaks, for alarms. "
                f"{advice}, or read monitor.scores."
            )
        warnings.warn(f"The probe's boundary was fitted on {why}. {advice}.", stacklevel=3)

    def _read(self, point: HookPoint, value: Any) -> None:
        states, step = states_in(value, point), self.hook.step(point)
        if states.ndim != 3:
            raise InputError(f"Layer {point.name!r} has shape {list(states.shape)}; expected [B, T, D].")
        if step.generation is not None and (step.generation.option("num_beams") or 1) > 1:
            raise InputError("Beam search reorders its sequences; expected num_beams=1 under a monitor.")
        if not step.past or len(states) != len(self._lengths):
            self._scores = np.empty((len(states), 0, len(self._head.coef)))
            self._lengths = np.zeros(len(states), np.intp)
        positions = self.hook.positions(point, states).cpu().numpy()
        if (lacking := positions.max() + 2 - self._scores.shape[1]) > 0:
            more = (0, max(lacking, self._scores.shape[1]))
            self._scores = np.pad(self._scores, ((0, 0), more, (0, 0)), constant_values=np.nan)
        features = states.detach().float().cpu().numpy()[..., self._layer.columns(states.shape[2])]
        # The padding's scores go to a spare last place, which is never read.
        self._scores[np.arange(len(states))[:, None], positions] = self._scores_of(features)
        self._scores[:, -1] = self._scores[:, : int(self._recipe.skip_first)] = np.nan
        # Not the greatest so far: guessed tokens that were wrong are taken back from the cache.
        ends = ((positions + 1) * ~_follows_the_end(step)).max(1)
        self._lengths = np.where(ends, ends, self._lengths)

    def _scores_of(self, features: np.ndarray) -> np.ndarray:
        if self._raw_weights is None:
            return self._head.scores(features.reshape(-1, features.shape[2])).reshape(*features.shape[:2], -1)
        # Not `@`, whose BLAS threads would spin against torch's.
        return np.einsum("btd,kd->btk", features, self._raw_weights[0]) + self._raw_weights[1]

    def _windowed(self, row: int) -> np.ndarray:
        scores, window = self._scores[row, : self._lengths[row]].copy(), self._recipe.window
        if window > 1:
            known = np.flatnonzero(~np.isnan(scores[:, 0]))
            sums = scores[known].cumsum(0)
            sums[window:] -= sums[:-window].copy()
            scores[known] = sums / np.minimum(np.arange(len(known)) + 1, window)[:, None]
        return scores


def _follows_the_end(step: Step) -> Any:
    """`generate` feeds a finished sequence its pad token, or else its end token, and masks neither."""
    generation, ids = step.generation, step.ids
    if (
        generation is None
        or ids is None
        or len(ids) == 1
        or (end := generation.option("eos_token_id")) is None
    ):
        return np.False_
    pad = generation.option("pad_token_id")
    pad = torch.as_tensor(end).flatten()[0] if pad is None else pad
    return (step.is_generated(ids) & (ids == int(pad))).cpu().numpy()


def _layer_of(model: nn.Module, recipe: Recipe) -> Layer:
    if isinstance(recipe.layer, str):  # named from the part of the model that the sweep ran
        names = [name for name in submodule_names(model) if f".{name}".endswith(f".{recipe.layer}")]
        return Layer(0, sites.named_point(model, min(names, key=len, default=recipe.layer)))
    found, key = _layers.setdefault(model, {}), (recipe.layer, recipe.site)
    if key not in found:
        found[key] = sites.numbered_layers(model, sites.SAMPLE, [recipe.layer], recipe.site)[0]
    return replace(found[key], head=recipe.head)
