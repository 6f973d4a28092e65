"""Sound files and waveforms as batches: mono, at the model's own sampling rate.

Only clips of one length share a batch, since wav2vec2's first norm would let padding in whatever the mask
says. Whisper takes 30 seconds whatever the clip, so there the frames after its end are not pooled. Other
models of one fixed size have no mask, so a long clip's parts overlap, and none is padded.
"""

from __future__ import annotations

import copy
import os
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from linlens.errors import InputError, MissingExtraError
from linlens.models.batches import Batch, Feed, Frames, short_hash
from linlens.models.forward import explaining
from linlens.models.inputs.images import stacked
from linlens.records.progress import report_progress
from linlens.records.text import first_few

_SECONDS_PER_BATCH = 60
_MOST_CHANNELS = 8
_LONGEST_WINDOW = 120  # seconds
# Full scale is 1. Gain may pass it a little, while 16-bit samples as floats are in the thousands.
_LOUDEST = 16


class AudioFeed(Feed):
    kind = "audio"
    batch_size = 16
    unpadded = True

    def __init__(
        self, clips: Sequence[Any], processor: Any, frames: Frames | None, *, skip_first: int, in_parts: bool
    ) -> None:
        self._clips, self._processor, self._frames, self._skip_first = clips, processor, frames, skip_first
        with explaining(processor, "Pass the model's feature extractor as processor=."):
            self._rate, settings = int(processor.sampling_rate), processor.to_json_string()
        self._window = getattr(processor, "n_samples", None) if frames else None
        is_scale_free = "input_values" in processor.model_input_names and getattr(
            processor, "do_normalize", False
        )
        self.batch_length = _SECONDS_PER_BATCH * self._rate
        self.rows, self._samples = np.ones(len(clips), np.int64), np.empty(len(clips), np.int64)
        self.settings, digests = repr((type(processor).__name__, settings, skip_first)), []
        for row, clip in enumerate(clips):
            waveform = _waveform(clip, self._rate, row)
            if (peak := np.abs(waveform).max()) > _LOUDEST and not is_scale_free:
                raise InputError(
                    f"Clip {row} reaches {peak:,.0f}; expected floats from -1 to 1. Divide by full scale, "
                    "32,768 for 16-bit samples, or pass them as int16."
                )
            self._samples[row] = len(waveform)
            digests.append(short_hash(waveform.tobytes()))
            report_progress("Reading sounds", row + 1, len(clips))
        self._row_digests, self.lengths = digests, self._samples
        if self._window:
            self._fit_window(self._window, in_parts)
        elif frames is not None and "input_values" in processor.model_input_names:
            self._count_frames(frames, self._samples)
        elif self._has_fixed_size():
            self._frames, self._window = (
                None,
                getattr(processor, "nb_max_samples", 0) or self._samples_heard(),
            )
            self._fit_window(self._window, in_parts)
            if self._samples.min() < self._window:
                self.notes = [
                    *self.notes,
                    f"{type(processor).__name__} pads every clip to one length, and this model has no mask "
                    "for that: the vectors of short clips include the padding.",
                ]

    def batch(self, indices: Sequence[int]) -> Batch:
        keywords = stacked([self._processed(row) for row in indices])
        if not self._window or self._frames is None:
            return Batch(keywords=keywords, skip_first=self._skip_first)
        assert self.positions is not None
        places = torch.arange(int(self._frames(torch.tensor(keywords["input_features"].shape[-1]))))
        ends = torch.from_numpy(self.positions[list(indices)] + self._skip_first)
        return Batch(keywords=keywords, mask=(places >= self._skip_first) & (places < ends[:, None]))

    def parts(self, indices: Sequence[int]) -> tuple[AudioFeed, list[int]]:
        assert self._window is not None
        waveforms = (_waveform(self._clips[row], self._rate, row) for row in indices)
        each = [self._split(whole, self._window) for whole in waveforms]
        feed = copy.copy(self)
        feed._clips = [part for parts in each for part in parts]
        feed._samples = np.array([len(part) for part in feed._clips])
        feed._fit_window(self._window, True)
        return feed, list(map(len, each))

    def _split(self, whole: np.ndarray, window: int) -> list[np.ndarray]:
        starts = np.arange(0, len(whole), window)
        if self._frames is None:
            starts = np.linspace(0, max(len(whole) - window, 0), len(starts), dtype=int)
        return [whole[start : start + window] for start in starts]

    def _fit_window(self, window: int, in_parts: bool) -> None:
        self.lengths = np.full(len(self._clips), window)
        cut = np.flatnonzero(self._samples > window).tolist()
        self.applied, self.in_parts = (
            frozenset(["long_texts"] if cut else []),
            frozenset(cut if in_parts else []),
        )
        if self._frames is not None:
            heard = self._samples if in_parts else np.minimum(self._samples, window)
            self._count_frames(self._frames, -(-heard // self._processor.hop_length))
        if self.positions is not None and in_parts:
            self.positions -= self._skip_first * ((self._samples - 1) // window)
        elif cut and not in_parts:
            self.cut = len(cut)
            self.notes = [
                f"{len(cut):,} of {len(self):,} clips were cut to {window / self._rate:g} seconds (rows "
                f"{first_few(cut)})."
            ]

    def _count_frames(self, frames: Frames, lengths: np.ndarray) -> None:
        self.positions = frames(torch.from_numpy(lengths)).numpy() - self._skip_first
        if (short := np.flatnonzero(self.positions < 1)).size:
            raise InputError(
                f"Clip {short[0]} has {self._samples[short[0]]} samples, too few for the model to make a "
                "frame of; expected at least a few hundredths of a second. Drop it."
            )

    def _has_fixed_size(self) -> bool:
        second = np.zeros(self._rate, np.float32)
        one, two = (stacked([self._features(np.tile(second, times))]) for times in (1, 2))
        return all(one[name].shape == two[name].shape for name in one)

    def _samples_heard(self) -> int:
        """The length past which a sound's features stop changing, or one that no clip reaches."""
        length = min(self._samples.max(), _LONGEST_WINDOW * self._rate) + self._rate
        noise = np.random.default_rng(0).uniform(-1, 1, length).astype(np.float32)
        whole = self._features(noise)

        def is_enough(count: int) -> bool:
            return all(torch.equal(part, whole[name]) for name, part in self._features(noise[:count]).items())

        if not is_enough(length - self._rate // 2):
            return int(self._samples.max()) + 1
        return bisect_left(range(length), True, self._rate // 10, key=is_enough)

    def _processed(self, row: int) -> Any:
        return self._features(_waveform(self._clips[row], self._rate, row))

    def _features(self, waveform: np.ndarray) -> Any:
        with explaining(self._processor, "Check that it is this model's feature extractor."):
            return self._processor(waveform, sampling_rate=self._rate, return_tensors="pt")


def _waveform(clip: Any, wanted: int, row: int) -> np.ndarray:
    samples, rate = _samples_and_rate(clip, wanted, row)
    try:
        values = np.asarray(samples.detach().cpu() if isinstance(samples, torch.Tensor) else samples)
    except (TypeError, ValueError):
        values = np.array(None)
    is_sound = values.dtype.kind in "fi" and (
        values.ndim == 1 or (values.ndim == 2 and min(values.shape) <= _MOST_CHANNELS)
    )
    if (
        not is_sound
        or not values.size
        or not np.isfinite(values).all()
        or not (isinstance(rate, Real) and float(rate) >= 1)
    ):
        raise InputError(
            f"Clip {row} is {clip!r:.60}; expected a path, finite samples at {wanted:,} Hz, (samples, "
            "rate), or a dict of 'array' and 'sampling_rate'. A single waveform goes in a list."
        )
    if values.dtype.kind == "i":
        if values.dtype.itemsize > 4:
            raise InputError(
                f"Clip {row} holds {values.dtype}, so its full scale is unknown; expected int16, int32 or "
                "floats from -1 to 1."
            )
        if values.dtype.itemsize == 4 and 0 < np.abs(values).max() <= 2**15:
            raise InputError(
                f"Clip {row} holds int32 within the range of int16, which is silence at that scale; expected "
                "samples that use their type. Pass them as int16, or as floats from -1 to 1."
            )
        values = values / -float(np.iinfo(values.dtype).min)
    if values.ndim == 2:
        values = values.mean(int(np.argmin(values.shape)))
    if rate != wanted:
        from scipy.signal import resample_poly

        values = resample_poly(values.astype(np.float64), wanted, round(float(rate)))
    return values.astype(np.float32)


def _samples_and_rate(clip: Any, wanted: int, row: int) -> tuple[Any, Any]:
    if isinstance(clip, Mapping):
        return clip.get("array"), clip.get("sampling_rate")
    if isinstance(clip, tuple) and len(clip) == 2:
        return clip
    if not isinstance(clip, str | os.PathLike):
        return clip, wanted
    if find_spec("soundfile") is None:
        raise MissingExtraError.naming("audio", "Reading sound files")
    import soundfile

    try:
        with Path(clip).open("rb") as file:
            return soundfile.read(file, dtype="float32")
    except (OSError, soundfile.SoundFileError) as error:
        raise InputError(
            f"Cannot read clip {row}, {clip} ({error}); expected the path of a sound file such as WAV, FLAC "
            "or MP3. Remove or replace it."
        ) from error
