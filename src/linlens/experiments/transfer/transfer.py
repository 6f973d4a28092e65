"""`linlens.transfer`: train a probe on each set, and test it on each."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from linlens.data.columns import require_same_columns
from linlens.data.concept import concept_of
from linlens.data.target import Target
from linlens.errors import InputError
from linlens.evaluation.examples import Examples, examples_of
from linlens.evaluation.independence import related
from linlens.evaluation.input_sets import labelled_sets, listed_sets
from linlens.evaluation.inputs import as_dataset, matching_target, probe_target
from linlens.evaluation.learners import CONTROL_TOL
from linlens.evaluation.provenance import pinned, reproduction_of
from linlens.evaluation.settings import checked_settings
from linlens.experiments.transfer.run import Features, run_transfer
from linlens.geometry.pooling import checked_pooling
from linlens.models.run_options import Options, require_torch_extra
from linlens.records.probe import Reproduction
from linlens.records.result import plain
from linlens.records.transfer import Layer, TransferResult
from linlens.rows import Rows, as_rows, column_names, require_finite

_DIRECTIONS = ("probe", "mean_difference")


def transfer(
    sets: Mapping[str, Any],
    *,
    encoder: Any = None,
    layers: Sequence[int] | Sequence[str] | None = None,
    direction: str = "probe",
    pool: str | int | None = None,
    loss: str | None = None,
    as_classes: bool | None = None,
    test_size: float = 0.3,
    seed: int = 0,
    role: str | None = None,
    **running: Any,
) -> TransferResult:
    """Train a probe on each set and test it on each, at each layer, and with each set left out in turn.

    Parameters
    ----------
    sets
        Two or more by name, each `(inputs, y)` or `(inputs, y, groups)`, with the same classes. A group's
        name means the same in all of them, so that a statement and its negation can stay on one side.
    encoder
        A model's name or folder, a loaded model, or an `Encoder`. Without one, the inputs are features.
    layers, pool
        By default all layers, under a sentence model's own pooling or else the mean.
        An `Encoder` gives its own layer and pooling.
    direction
        "probe" fits the weights as `probe` does. "mean_difference" takes the difference of the class means.
    loss, as_classes
        As for `probe`. By default the loss is logistic for classes, and squared for numbers.
    test_size
        The share of each set that is held out from its own probe.
    role, running
        The options of `embed`, such as `prefix`, `device` and `cache`.
    """
    arguments = dict(locals())
    if not isinstance(sets, Mapping) or len({*map(str, sets)}) != len(sets) or len(sets) < 2:
        raise InputError("sets must map two or more names to (inputs, y), as in {'a': (X, y), 'b': (X, y)}.")
    direction = str(direction).replace("-", "_")
    if direction not in _DIRECTIONS:
        raise InputError(f"direction is {direction!r}; expected 'probe' or 'mean_difference'.")
    if unknown := running.keys() - vars(Options()).keys():
        raise TypeError(f"transfer() got an unexpected keyword argument {min(unknown)!r}")
    for_encoder = [name for name in ("layers", "pool", "role") if arguments[name] is not None] + [*running]
    if encoder is None and for_encoder:
        raise InputError(
            f"{for_encoder[0]} was given without an encoder; expected features as [rows, features]."
        )
    checked_settings(loss=loss or "logistic", test_size=test_size, seed=seed)

    def target_of(y: Any, count: int) -> Target:
        if loss is not None:
            return probe_target(y, count, checked_settings(loss=loss), as_classes=bool(as_classes))
        target, *others = concept_of(y, count, as_classes)
        if others:
            raise InputError(f"y has {len(others) + 1} columns; expected one label for each row.")
        return target

    sets = {str(name): one for name, one in sets.items()}
    with ExitStack() as cleanup:
        if encoder is None:
            features = _given_features(sets, target_of)
        else:
            features = _encoded_features(sets, target_of, arguments, cleanup)
        loss = loss or ("squared" if features.examples[0].target.classes is None else "logistic")
        settings = checked_settings(loss=loss, test_size=test_size, seed=seed, tol=CONTROL_TOL)
        return run_transfer(features, direction, settings, _call(arguments, features.revision))


def _call(arguments: Mapping[str, Any], revision: str | None) -> Reproduction:
    """With the options of `embed` that were given, as if they were keywords of its own."""
    encoder = arguments["encoder"]
    is_named = isinstance(encoder, str | os.PathLike)
    shown = {**arguments, "encoder": os.fspath(encoder) if is_named else encoder}
    own = reproduction_of(transfer, "sets", shown, () if is_named else ("encoder",))
    running = pinned({"model": encoder, **arguments["running"]}, revision)
    given = {name: plain(value) for name, value in running.items() if name not in ("model", "processor")}
    words = "".join(f", {name}={value!r}" for name, value in given.items())
    return replace(own, call=f"{own.call[:-1]}{words})", settings=own.settings | given)


def _given_features(sets: Mapping[str, Any], target_of: Callable[[Any, int], Target]) -> Features:
    found, matrices, columns = list[Examples](), list[Rows](), None
    for name, one in sets.items():
        data, owner = as_dataset(one, f"sets[{name!r}]"), f"The set {name}'s "
        if data.X is None or (isinstance(data.X, list) and any(isinstance(row, str) for row in data.X[:1])):
            raise InputError(f"{owner}inputs are texts; expected features. Pass encoder= (--encoder NAME).")
        require_same_columns(data.X, columns)
        rows, columns = as_rows(data.X, name=name), columns or column_names(data.X)
        require_finite(rows, name=name)
        if matrices and rows.n_features != matrices[0].n_features:
            raise InputError(
                f"The set {name} has {rows.n_features:,} features; expected {matrices[0].n_features:,}, "
                "as in the first. Check that all come from the same model, layer and pooling."
            )
        if found:
            target = matching_target(data.y, rows.n_rows, found[0].target, f"{owner}y")
        else:
            target = target_of(data.y, rows.n_rows)
        found.append(examples_of(target, data.groups, owner=owner))
        matrices.append(rows)
    return Features(tuple(sets), related(found, matrices), {None: lambda: matrices})


def _encoded_features(
    sets: Mapping[str, Any],
    target_of: Callable[[Any, int], Target],
    arguments: dict[str, Any],
    cleanup: ExitStack,
) -> Features:
    require_torch_extra("transfer with an encoder")
    from linlens.estimators.encoder import Encoder
    from linlens.models.job import Job
    from linlens.models.loaded import LoadedModel
    from linlens.models.readout import Readout

    model, asked = arguments["encoder"], {name: arguments[name] for name in ("layers", "pool", "role")}
    asked = {name: value for name, value in asked.items() if value is not None} | arguments["running"]
    if isinstance(model, Encoder):
        own = model.get_params(deep=False)
        model, asked = own["model"], own | {"layers": [own["layer"]]} | asked
    asked["pools"] = [asked.get("pool", "mean")]
    inputs, source = listed_sets(sets), cleanup.enter_context(LoadedModel(model, Options.among(asked)))
    jobs = inputs.map(
        lambda one: Job(source, one.inputs, spans=one.spans, positions=one.positions, role=asked.get("role"))
    )
    examples = labelled_sets(inputs, jobs.map(lambda job: job.feed), target_of)
    pool = checked_pooling(asked.get("pool", source.sentence.pool if source.sentence else "mean"))
    choices = [asked["layers"]] if isinstance(asked.get("layers"), int | str) else asked.get("layers")
    layers = jobs.given.layers(choices, asked.get("site", "residual"), asked.get("feature_axis"))
    if asked.get("site") == "heads":
        layers = [replace(layer, head=asked["head"]) for layer in layers]
    sites = {
        layer.choice if layer.is_named and choices else layer.number: Readout(layer, pool) for layer in layers
    }
    stored = [job.run(list(sites.values())) for job in jobs]

    def matrices(site: Readout) -> list[Rows]:
        return [as_rows(each.matrices[site].values()) for each in stored]

    by_layer: dict[Layer, Any] = {layer: partial(matrices, site) for layer, site in sites.items()}
    records = [each.record for each in stored]
    notes = dict.fromkeys(
        f"{name}: {note}" for name, one in zip(sets, records, strict=True) for note in one.notes
    )
    encoder, cut = f"{records[0].model}, {pool} pooling", sum(one.cut for one in records)
    return Features(tuple(sets), list(examples), by_layer, encoder, source.revision, tuple(notes), cut)
