"""Where features came from, and what had to be done to the inputs on the way."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from linlens.errors import InputError

Kind = Literal["text", "word", "pair", "chat", "image", "audio", "input"]
Site = Literal["residual", "heads", "mlp"]
TokenChoice = Literal["all", "spans", "positions"]
AUDIO_SUFFIXES = (".aif", ".aiff", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".wav")

# Steps that change only some inputs, and the kinds of input that they can change.
CONDITIONAL_STEPS = {
    "generation_prompt": ("chat",),
    "date": ("chat",),
    "spacing": ("word",),
    "long_texts": ("text", "pair", "chat", "audio"),
}
# Fields that name the encoder, or that follow from its files or from the inputs.
_NO_SETTINGS = {
    *("model", "revision", "digest"),
    *("own_prefix", "own_length", "lower_case", "sentence_steps", "applied", "long_input"),
}
# Scores drift with an input's length, and past this multiple of a long training input they drift far.
_FAR_LONGER = 3


@dataclass(frozen=True)
class Recipe:
    """Every step from a raw input to its vector. It never says to run a repository's code.

    It is the cache's key, the check that two sets of features mean the same, and what a model file stores.
    Files and pickles of earlier releases lack the later fields, so a default is always what those releases
    did. Today's defaults are in `Options`.

    `model` is a name on the hub or an absolute path, and `revision` its commit or a digest of its folder.
    Without a revision the name does not bring the model back: it, or its processor, came loaded.
    """

    model: str
    revision: str | None
    layer: int | str
    pool: str | int
    skip_first: bool = False
    prefix: str | None = None  # None takes `own_prefix`
    max_length: int | None = None  # None takes `own_length`
    dtype: str = "float32"
    kind: Kind | None = None  # older feature files do not say
    role: str | None = None
    site: Site = "residual"
    head: int | None = None
    tokens: TokenChoice = "all"
    feature_axis: int | None = None
    digest: str | None = None  # of the files that loading reads, the same by name and in a folder
    generation_prompt: bool = False  # open the assistant's turn after a chat that ends with the user's
    date: str | None = None  # what a chat template takes for today; None is the clock's
    spacing: bool = False  # join words as their sentence says, and not always by a space
    long_texts: Literal["cut", "parts"] = "cut"  # for a text or a sound over the limit
    own_prefix: str = ""
    own_length: int | None = None
    lower_case: bool = False
    sentence_steps: tuple[str, ...] | None = None  # what a sentence model adds to the pooling, in words
    applied: tuple[str, ...] = field(default=(), compare=False)  # the conditional steps that changed an input
    # Peak pooling keeps the mean of the `window` tokens that lie furthest along `direction`.
    window: int = 1
    direction: tuple[float, ...] | None = field(default=None, repr=False)
    # In tokens, the 99th percentile of the inputs that a probe was fitted on, or its threshold set on.
    long_input: int | None = field(default=None, compare=False)

    def __str__(self) -> str:
        head = "attention heads" if self.head is None else f"head {self.head}"
        within = {"residual": "", "heads": f", {head}", "mlp": ", MLP neurons"}[self.site]
        return f"{self.model} layer {self.layer}{within}, {self.pool} pooling"

    def steps(self) -> list[str]:
        """All of them in words and in order, for someone who must make the features without linlens."""
        prefix = self.own_prefix if self.prefix is None else self.prefix
        is_chat, limit = self.kind == "chat", self.max_length or self.own_length
        in_parts = self.long_texts == "parts"
        is_text = self.kind not in ("image", "audio", "input")
        place, _, pooling = str(self).rpartition(", ")
        chosen = {"spans": " of the given span", "positions": " at the given position"}.get(self.tokens, "")
        windows = f"the mean state of every {self.window} tokens in a row (of all, if there are fewer)"
        windows = windows if self.window > 1 else "each token's state"
        steps = {
            "apply the tokenizer's chat template": is_chat,
            f"give the template {self.date} as today's date": is_chat and self.date,
            "add the generation prompt after a last turn of the user's": is_chat and self.generation_prompt,
            f"join the words {'as they were written' if self.spacing else 'by spaces'}": self.kind == "word",
            f"put {prefix!r} in front": prefix,
            "make it lower case": self.lower_case,
            f"tokenise{'' if is_chat else ' with the special tokens'}": is_text,
            f"cut it to {limit} tokens": limit and self.kind != "word" and not in_parts,
            f"read a longer one in parts of {limit} tokens, each with the special tokens and the prefix": (
                in_parts and limit
            ),
            "read a sound that is too long for the model in parts": in_parts and self.kind == "audio",
            "apply the model's own processor": self.kind in ("image", "audio"),
            f"run {place} in {self.dtype}" + (f" (revision {self.revision})" if self.revision else ""): True,
            f"take the features from axis {self.feature_axis}": self.feature_axis is not None,
            f"keep the tokens of what the {self.role} says": self.role,
            f"keep the tokens{chosen}": chosen,
            "leave out the first token, or a start token put before it where it is needed": self.skip_first,
            "average the parts' vectors": in_parts and self.pool in ("first", "last"),
            f"apply {pooling}" + " to each word's tokens" * (self.kind == "word"): self.direction is None,
            f"score {windows}, and keep the one that is furthest towards the positive class": self.direction
            is not None,
            "apply the steps after pooling, if it is a sentence model": self.sentence_steps is None
            and is_text,
        }
        return [*(step for step, is_taken in steps.items() if is_taken), *(self.sentence_steps or ())]

    @property
    def far_longer(self) -> int | None:
        return self.long_input and _FAR_LONGER * self.long_input

    @property
    def has_cut(self) -> bool:
        """Whether some of the inputs that it made features of lost their end."""
        return self.long_texts == "cut" and "long_texts" in self.applied

    def length_notes(self, lengths: Sequence[int]) -> tuple[str, ...]:
        """What to tell of inputs of so many tokens, if some are far longer than those it was set on."""
        far = [length for length in lengths if length > (self.far_longer or math.inf)]
        effect = "raise more false alarms" if self.direction else "can hide what a short one would show"
        note = (
            f"{len(far):,} of {len(lengths):,} inputs are far longer than those that the model was set on: "
            f"up to {max(far, default=0):,} tokens, against about {self.long_input}. Longer inputs {effect}. "
            "Sweep with pools=['peak'] and a background of this length (--pools peak --background DATA)."
        )
        return (note,) if far else ()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: Any) -> Recipe:
        """From JSON that may come from anyone. Keys that are no part of a recipe are left out."""
        if not isinstance(stored, Mapping) or not {"model", "layer", "pool"} <= stored.keys():
            raise InputError(
                f"The record of the encoder is {stored!r:.80}; expected its model, layer and pooling. "
                "Write the file again."
            )
        known: dict[str, Any] = {"revision": None}
        for name, hint in get_type_hints(cls).items():
            if name in stored:
                known[name] = tuple(stored[name]) if isinstance(stored[name], list) else stored[name]
                if not _is_of(known[name], hint):
                    raise InputError(
                        f"The record of the encoder has {stored[name]!r:.40} for {name}, which this version "
                        "of linlens never writes. Write the file again, or upgrade."
                    )
        return cls(**known)

    def settings(self, like: Recipe | None = None) -> dict[str, Any]:
        """What was chosen, with the encoder's own prefix and limit filled in, or else those of `like`."""
        own = self if like is None or self.sentence_steps is not None else like
        chosen = {
            each.name: getattr(self, each.name) for each in fields(self) if each.name not in _NO_SETTINGS
        }
        prefix = own.own_prefix if self.prefix is None else self.prefix
        return chosen | {"prefix": prefix, "max_length": self.max_length or own.own_length}

    def differences(self, other: Recipe) -> dict[str, tuple[Any, Any]]:
        """What gives other vectors, with this one's value first. What either omits is no difference."""
        mine, theirs = self.settings(other), other.settings(self)
        ignored = CONDITIONAL_STEPS.keys() - {*self.applied, *other.applied}
        ignored |= {"kind"} if None in (self.kind, other.kind) else set()
        found = {name: (mine[name], theirs[name]) for name in mine if name not in ignored}
        if not self._is_same_encoder(other):
            files = "digest" if self.digest and other.digest else "revision"
            name = files if self.model == other.model else "model"
            found = {name: (getattr(self, name), getattr(other, name)), **found}
        return {name: pair for name, pair in found.items() if pair[0] != pair[1]}

    def mismatch(self, other: Recipe, mine: str, theirs: str) -> str | None:
        """The differences as a sentence. `mine` and `theirs` say whose the two recipes are."""
        listed = "; ".join(
            f"{name} {its!r:.100}, not {own!r:.100}" for name, (own, its) in self.differences(other).items()
        )
        said = f"The features of {theirs} come from {other}, and those of {mine} from {self} ({listed})."
        return said if listed else None

    def _is_same_encoder(self, other: Recipe) -> bool:
        if None in (self.revision, other.revision):
            return self.model == other.model
        if self.digest is None or other.digest is None:
            return self.revision == other.revision
        # A commit settles all files, and a folder's revision only some.
        return self.digest == other.digest or (
            self.revision == other.revision and not Path(self.model).is_absolute()
        )


def _is_of(value: Any, hint: Any) -> bool:
    if get_origin(hint) is Literal:
        return value in get_args(hint)
    if get_origin(hint) is tuple:
        return isinstance(value, tuple) and all(type(each) is get_args(hint)[0] for each in value)
    return type(value) is hint or any(_is_of(value, each) for each in get_args(hint))


@dataclass(frozen=True)
class Extraction:
    """`rows` vectors, one per `kind`, from `model` at `revision` (a commit, or a digest of its folder).

    `cut` texts lost their end. `self_test` is the largest distance between a batched vector and the same
    input run alone, as a share of the vectors' spread. `from_cache` rows were not computed again.
    `precision` is that of the products with the weights. Where that is below the checkpoint's, it moved a
    layer's vectors by at most `precision_error` of their spread, as a root mean square over a sample.
    """

    model: str
    revision: str | None
    kind: Kind
    rows: int
    cut: int
    skip_first: bool
    self_test: float
    from_cache: int
    disk_bytes: int
    seconds: float
    notes: tuple[str, ...]
    precision: str = "float32"
    precision_error: float | None = None
