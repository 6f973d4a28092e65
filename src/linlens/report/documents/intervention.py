"""An intervention's summary and page: where the label can be read, beside where it is used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from linlens.records.erasure import Guarantee, Leakage
from linlens.records.intervention import EditedInput, InterventionResult, LayerEffect
from linlens.records.text import counted
from linlens.report import screen
from linlens.report.document import Columns, Document, Facts, Plot, Prose, Section, Table, Tile, told
from linlens.report.documents import probe
from linlens.report.formatting import METRICS, estimate, interval, listed, number, percent, score
from linlens.report.plots import marks
from linlens.report.plots.marks import BLUE, MUTED, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LAYERS_ON_SCREEN = 13
_GENERATIONS_ON_SCREEN = 2
_MOST_TICKS = 13


def summary(result: InterventionResult) -> str:
    verdict, layers = result.verdict, result.layers
    step = -(-len(layers) // _LAYERS_ON_SCREEN)
    shown = [each for at, each in enumerate(layers) if at % step == 0 or each is result.best]
    lines = [*screen.wrapped(verdict.headline), *screen.wrapped(verdict.evidence), ""]
    lines += screen.table(_effects(result, shown, brief=True), widest=16)
    lines += [*screen.wrapped(f"* chosen on validation rows. Used {_rows(result)}."), ""]
    notes = [line for note in result.notes for line in screen.wrapped(note, first="note: ", rest="  ")]
    for each in result.generations[:_GENERATIONS_ON_SCREEN]:
        texts = {name: getattr(each, name) for name in ("prompt", "clean", "edited", "control")}
        lines += [*screen.facts([(name, repr(text)) for name, text in texts.items() if text is not None]), ""]
    return "\n".join([*lines, *screen.wrapped(verdict.limits), *notes])


def leakage_summary(result: Leakage) -> str:
    before, after = result.before, result.after
    said = "A refitted probe still reads" if after.accessible else "No probe was found to read"
    pairs = [
        (f"{METRICS[before.metric]} before", estimate(before.score, before.interval)),
        ("after the erasure", estimate(after.score, after.interval)),
        ("constant answer", score(before.constant)),
        ("share of the lead removed", percent(result.removed)),
        ("rows", f"{result.probe_rows:,} for the probe and {result.test_rows:,} for the test"),
    ]
    return "\n".join([f"{said} the label. A non-linear model may read more.", *screen.facts(pairs)])


def guarantee_summary(result: Guarantee) -> str:
    said = "Nothing linear is left" if result.holds else "It is NOT proved that nothing linear is left"
    bound = f"a certified refit saves at most {result.gain:.2g} of a constant's loss"
    return "\n".join(screen.wrapped(f"{said} on these {counted(result.rows, 'row')}: {bound}."))


def document(result: InterventionResult) -> Document:
    verdict, best = result.verdict, result.best
    tiles = [
        Tile("chosen", f"layer {best.layer}", result.how + _strength(best)),
        Tile(result.effect_meaning, _figure(best.effect), f"95% interval {_span(best.interval)}"),
        Tile("controls", _figure(best.null), f"the mean of {best.controls}, each of the same size"),
        Tile("predictions changed", percent(best.changed), f"moved the wrong way: {percent(best.wrong_way)}"),
    ]
    strengths: list[Any] = [_dose(result), _effects(result, result.strengths)] if result.strengths else []
    return Document(
        "Intervention",
        f"{result.model}: {_rows(result)}.",
        **told(verdict, warn=verdict.code == "cannot_tell"),
        tiles=tiles,
        sections=[
            Section("Where it can be read, and where it is used", [_readable(result), _used(result)]),
            Section("What the model writes", [_generations(result)]),
            Section("Notes", [*map(Prose, result.notes)]),
            Section("Each layer", [_effects(result, result.layers)]),
            Section(f"Each strength at layer {best.layer}", strengths),
            Section("Inputs that changed most", [_examples(result)]),
            Section("Reproduce", [*probe.reproduction(result.reproduce), _checks(result)]),
        ],
    )


def _rows(result: InterventionResult) -> str:
    groups = f" in {counted(result.test_groups, 'group')}" if result.test_groups < result.test_rows else ""
    return (
        f"{result.train_rows:,} training inputs ({result.validation_rows:,} of them for validation) and "
        f"{result.test_rows:,} test inputs{groups}, of {result.given_rows:,} given"
    )


def _strength(effect: LayerEffect) -> str:
    return "" if effect.strength is None else f" by {effect.strength:+g}"


def _figure(value: float | None) -> str:
    """A user's measure may be too small for three decimals. Below 1e-15, a mean is the rounding of zero."""
    return number(value) if value and 1e-15 < abs(value) < 0.0005 else score(value)


def _span(bounds: tuple[float, float] | None) -> str:
    return interval(None) if bounds is None else " to ".join(map(_figure, bounds))


def _effects(result: InterventionResult, effects: Sequence[LayerEffect], *, brief: bool = False) -> Table:
    columns: dict[str, Callable[[LayerEffect], str]] = {
        "layer": lambda each: f"{each.layer}{'*' * (brief and each is result.best)}",
        "probe": lambda each: score(each.readable.score if each.readable else None),
    }
    if result.how == "erase" and not result.given_direction:
        columns["removed"] = lambda each: percent(each.leakage.removed if each.leakage else None)
    elif result.how == "steer":
        columns["strength"] = lambda each: f"{each.strength:+g}"
    elif result.how == "swap":
        columns["whole"] = lambda each: _figure(each.whole.effect if each.whole else None)
    columns |= {
        "effect": lambda each: _figure(each.effect),
        "95% interval": lambda each: _span(each.interval),
        "controls": lambda each: _figure(each.null),
        "changed": lambda each: percent(each.changed),
        "wrong way": lambda each: percent(each.wrong_way),
    }
    if not brief:
        columns |= {
            result.measure: lambda each: _figure(each.edited),
            "damage": lambda each: number(each.damage),
            "controls' damage": lambda each: number(each.null_damage),
        }
    third = {
        "erase": "The probe reads along the given direction."
        if result.given_direction
        else "Removed is the share of a probe's lead that goes, on fresh inputs.",
        "steer": f"A strength of 1 adds {_unit(result)}.",
        "swap": "Whole swaps every direction. One direction that does more may have woken an idle pathway.",
    }[result.how]
    caption = (
        f"The effect is the {result.effect_meaning}; the clean {result.measure} is {_figure(result.clean)}. "
        f"{third} Damage is the KL divergence, in nats, of the rest of the output: the other tokens or "
        "classes, or all of it where there are none. Only the row in bold was chosen before the test."
    )
    marked = next((at for at, each in enumerate(effects) if each is result.best), None)
    return Table.of(effects, columns, "l" + "r" * (len(columns) - 1), caption, wide=True, marked=marked)


def _examples(result: InterventionResult) -> Table:
    columns: Columns[EditedInput] = {
        "row": lambda each: each.row,
        "label": lambda each: "" if each.label is None else each.label,
        "clean": lambda each: each.before,
        "edited": lambda each: each.after,
        "input": lambda each: each.text or "",
    }
    return Table.of(result.examples, columns, "rlllp", wide=True)


def _generations(result: InterventionResult) -> Table:
    rows = [
        [str(one.row), one.prompt, one.clean, one.edited, one.control or ""] for one in result.generations
    ]
    caption = "Greedy continuations of test inputs that were drawn at random. The control moves them as far."
    return Table("", ["row", "prompt", "clean", "edited", "control"], "rpppp", rows, caption, wide=True)


def _unit(result: InterventionResult) -> str:
    return "the given direction" if result.given_direction else "the difference of the class means"


def _checks(result: InterventionResult) -> Facts:
    check = result.self_check
    pairs = [
        *([("model revision", result.revision)] if result.revision else []),
        ("strength 0", f"changed the output by {number(check.error)} of its size"),
        ("edits", "each was made in every pass, and the clean output was the same afterwards"),
    ]
    if check.whole_passes:
        pairs.append(("run without cached states", f"layer {listed(check.whole_passes)}"))
    return Facts("Self-check", pairs)


def _readable(result: InterventionResult) -> Plot | None:
    probed = {at: each.readable for at, each in enumerate(result.layers) if each.readable}
    left = {at: each.leakage.after.score for at, each in enumerate(result.layers) if each.leakage}
    if not probed:
        return None
    first = next(iter(probed.values()))

    def draw(axes: Axes) -> None:
        scores, bounds = ([getattr(each, name) for each in probed.values()] for name in ("score", "interval"))
        entries = [(_curve(axes, list(probed), scores, bounds), "probe")]
        if left:
            entries.append(
                (axes.plot(list(left), list(left.values()), "s:", color=ORANGE)[0], "after erasure")
            )
        marks.legend(axes, [*entries, marks.level(axes, first.constant, "constant")])
        _layer_axis(axes, result)
        axes.set(ylabel=METRICS[first.metric])

    caption = "A linear probe of the edited tokens' clean states, on the test rows, with 95% intervals."
    return Plot("readable", "Where it can be read", caption, draw, 3.0)


def _used(result: InterventionResult) -> Plot:
    def draw(axes: Axes) -> None:
        _effect_curve(axes, result, list(range(len(result.layers))), result.layers)
        _layer_axis(axes, result)

    caption = (
        "The edit's effect on the test rows, with paired 95% intervals. The grey band spans the controls."
    )
    return Plot("used", "Where it is used", caption, draw, 3.0)


def _dose(result: InterventionResult) -> Plot:
    def draw(axes: Axes) -> None:
        # No edit has no effect, and the line must not pass over that.
        none = replace(result.best, strength=0.0, effect=0.0, interval=(0, 0), null_range=(0, 0))
        effects = sorted([*result.strengths, none], key=lambda each: each.strength or 0)
        _effect_curve(axes, result, [each.strength for each in effects], effects)
        axes.set(xlabel=f"strength, times {_unit(result)}")

    return Plot("strengths", "Effect by strength", "The grey band spans the controls.", draw, 3.0)


def _effect_curve(
    axes: Axes, result: InterventionResult, places: list[Any], effects: Sequence[LayerEffect]
) -> None:
    nulls = np.array([each.null_range or (np.nan, np.nan) for each in effects]).T
    band = axes.fill_between(places, *nulls, color=MUTED, alpha=0.25, linewidth=0)
    axes.vlines(places, *nulls, color=MUTED, linewidth=4, alpha=0.4)
    curve = _curve(axes, places, [each.effect for each in effects], [each.interval for each in effects])
    chosen = marks.chosen(axes, places[effects.index(result.best)], result.best.effect)
    entries = [(curve, result.how), (band, "controls"), chosen]
    if result.how == "swap":
        wholes = [each.whole.effect if each.whole else np.nan for each in effects]
        entries.append((axes.plot(places, wholes, ":", color=BLUE)[0], "whole swap"))
    axes.axhline(0, color=MUTED, linewidth=0.6)
    marks.legend(axes, entries)
    axes.set(ylabel=result.effect_meaning)


def _curve(axes: Axes, places: list[Any], values: list[float], bounds: list[Any]) -> Any:
    axes.vlines(places, *np.transpose(bounds), color=BLUE, linewidth=0.9, alpha=0.7)
    return axes.plot(places, values, "o-", color=BLUE)[0]


def _layer_axis(axes: Axes, result: InterventionResult) -> None:
    step = -(-len(result.layers) // _MOST_TICKS)
    names = [str(each.layer)[-14:] for each in result.layers[::step]]
    marks.name_ticks(axes.xaxis, names, range(0, len(result.layers), step))
    axes.set(xlabel="last layer erased" if result.in_turn else "layer", xlim=(-0.5, len(result.layers) - 0.5))
