"""What editing a model's states did to its output, on test rows. Every interval is a paired 95% one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from linlens.records.erasure import Leakage, Readability
from linlens.records.probe import Reproduction, Verdict
from linlens.records.result import NOT_IN_JSON, Result
from linlens.records.scores import Estimate, Interval


@dataclass(frozen=True)
class UseVerdict(Verdict):
    """`no_evidence` does not say that the model ignores the label. `cannot_tell` is a test that failed."""

    code: Literal["used", "no_evidence", "cannot_tell"]  # type: ignore[assignment]


@dataclass(frozen=True)
class WholeSwap:
    """What swapping every direction of the edited tokens' mean does. See `LayerEffect`."""

    effect: float
    edited: float


@dataclass(frozen=True, eq=False)
class LayerEffect(Result):
    """One edit at one layer. `effect` is positive where the output moves as use of the label would have it.

    `edited` is the measure's mean under the edit, and `changed` the share of predictions that changed. `null`
    is the mean effect of the `controls`, which have the edit's rank and size, and `null_range` their least
    and greatest; `excess` is the effect less that of the greatest. `wrong_way` is the share of inputs that
    moved against the effect. `damage` is the KL divergence of the rest of the output, in nats.

    `readable` is a probe of the clean states. An erasure has `leakage`; a swap has `whole`; steering has
    `strength`, in differences of the class means. With a given direction, the probe reads along it alone, and
    the strength is a multiple of it.
    """

    layer: int | str
    module: str
    effect: float
    interval: Interval
    changed: float | None
    null: float | None
    null_range: Interval | None
    controls: int
    excess: Estimate | None
    edited: float
    wrong_way: float | None
    damage: float | None
    null_damage: float | None
    rank: int
    readable: Readability | None
    leakage: Leakage | None = None
    whole: WholeSwap | None = None
    strength: float | None = None


@dataclass(frozen=True)
class EditedInput:
    """A test input that the chosen edit moved most. `row` counts within the inputs that it came with."""

    row: int
    text: str | None
    label: Any
    before: str
    after: str


class ChosenEdit(dict[int | str, Any]):
    """Each layer's eraser or vector, as `editing` takes them. It edits the `tokens` unless told others."""

    tokens: Any = None


@dataclass(frozen=True)
class Continuations:
    """What the model writes after a test input. `control` is None where the edit has none."""

    row: int
    prompt: str
    clean: str
    edited: str
    control: str | None = None


@dataclass(frozen=True)
class SelfCheck:
    """`error` is the largest change that an edit of strength 0 made, as a share of the largest output.

    `whole_passes` lists the layers where cached states gave another output, and so were not used.
    """

    error: float
    whole_passes: tuple[int | str, ...]


@dataclass(frozen=True, eq=False)
class InterventionResult(Result):
    """`clean` is the `measure` without an edit. `best` is the entry of `layers` that validation rows chose.

    The verdict rests on `best` alone: the greatest of the other effects would flatter. `strengths` is its
    layer at every strength of steering. With `in_turn`, an entry erases at its layer and all those before it.
    The counts are of inputs: `train_rows` gave the directions, and include the `validation_rows`.
    `edit` is `best` for `linlens.torch.editing`. A swap has none, since it needs each input's partner.
    """

    verdict: UseVerdict
    model: str
    revision: str | None
    how: str
    given_direction: bool
    in_turn: bool
    measure: str
    effect_meaning: str
    clean: float
    best: LayerEffect
    layers: tuple[LayerEffect, ...]
    strengths: tuple[LayerEffect, ...]
    examples: tuple[EditedInput, ...]
    generations: tuple[Continuations, ...]
    given_rows: int
    train_rows: int
    validation_rows: int
    test_rows: int
    test_groups: int
    skip_first: bool
    self_check: SelfCheck
    notes: tuple[str, ...]
    reproduce: Reproduction
    edit: ChosenEdit | None = field(default=None, metadata=NOT_IN_JSON)

    top_level = True
    main_table = "layers"
