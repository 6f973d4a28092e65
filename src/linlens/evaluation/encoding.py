"""`encoder=`: a call on texts, images or sounds, as the same call on their features."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from linlens.data.columns import require_same_index
from linlens.data.many_targets import has_many_targets
from linlens.errors import InputError
from linlens.evaluation.input_sets import InputSet, labelled_rows
from linlens.evaluation.inputs import as_dataset
from linlens.models.run_options import Options, require_torch_extra
from linlens.records.dataset import Dataset

if TYPE_CHECKING:
    from linlens.estimators.encoded import RecordedEncoder
    from linlens.models.job import Job

_TIMED_INPUTS = 128


@dataclass(frozen=True, eq=False)
class Encoded:
    """`arguments` are the call's, with features for inputs. `cut` counts the inputs that were cut short."""

    name: str
    X: np.ndarray
    y: Any
    arguments: dict[str, Any]
    encoder: RecordedEncoder
    cut: int
    inputs_per_second: float | None


def encoded(
    encoder: Any, inputs: Any, y: Any, arguments: Mapping[str, Any], *, timed: bool = False
) -> Encoded:
    """One load of the model serves all the sets. The commands add its flags as `encoder_options`."""
    require_torch_extra("encoder=")
    from linlens.estimators.encoded import RecordedEncoder
    from linlens.models.job import Job
    from linlens.models.loaded import LoadedModel
    from linlens.models.readout import Readout

    get, asked, changed = arguments.get, _parameters(encoder, arguments), dict[str, Any]()
    sets = {"": Dataset(inputs, y, groups=get("groups"), texts=get("texts"))}
    sets |= {} if get("test") is None else {"test": as_dataset(get("test"), "test")}
    sets |= {
        f"transfer[{name!r}]": as_dataset(one, name) for name, one in dict(get("transfer") or {}).items()
    }
    sets |= {} if get("unknown") is None else {"unknown": Dataset(get("unknown"))}
    with LoadedModel(asked["model"], Options.among(asked | {"layers": [asked["layer"]]})) as source:
        pool = source.choose_pooling(asked["pool"])
        raw = {name: _inputs_of(one) for name, one in sets.items()}
        jobs = {name: Job(source, one, role=asked.get("role")) for name, one in raw.items()}
        sets = {name: _labelled(name, sets[name], raw[name], job) for name, job in jobs.items()}
        where = asked["layer"], asked.get("site", "residual"), asked.get("head"), asked.get("feature_axis")
        site, cut = Readout(jobs[""].reader.layer(*where), pool), 0
        for name, job in jobs.items():
            features = job.run([site])
            values, cut = features.matrices[site].values(), cut + features.record.cut
            sets[name] = replace(sets[name], X=values if job.is_kept else np.array(values))
            for note in features.record.notes:
                warnings.warn(note, stacklevel=4)
        given, recipe = sets.pop(""), jobs[""].recipe(site)
        recorded = RecordedEncoder.of(source, recipe, given.X.shape[1])
        speed = _inputs_per_second(jobs[""], site, raw[""]) if timed else None
        changed["contents"] = [job.feed.row_digests() for name, job in jobs.items() if name != "unknown"]
    changed["unknown"] = sets.pop("unknown").X if "unknown" in sets else None
    changed["test"] = sets.pop("test", None)
    changed["transfer"] = dict(zip(get("transfer") or (), sets.values(), strict=True)) or None
    changed |= {"groups": given.groups, "texts": given.texts}
    changed |= dict.fromkeys(("encoder", "layer", "pool", "device"))
    is_named = isinstance(asked["model"], str | os.PathLike)
    name = os.fspath(asked["model"]) if is_named else source.name
    return Encoded(name, given.X, given.y, {**arguments, **changed}, recorded, cut, speed)


def _parameters(encoder: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of an `Encoder`, which writes nothing to disk, or of one made from a name and the call."""
    from linlens.estimators.encoder import Encoder

    layer, pool = arguments.get("layer"), arguments.get("pool")
    if not isinstance(encoder, Encoder):
        own = {"model": encoder, "layer": -1 if layer is None else layer, "pool": pool}
        return {"device": arguments.get("device") or "auto", **arguments.get("encoder_options", {}), **own}
    if layer is not None or pool is not None:
        raise InputError("layer or pool was given with an Encoder, which has its own. Leave it out.")
    return encoder.get_params(deep=False) | {"cache": False}


def _inputs_of(given: Dataset) -> Any:
    inputs: Any = (given.sentences or given.texts) if given.X is None else given.X
    require_same_index(inputs, y=given.y, groups=given.groups)
    if hasattr(inputs, "columns") and len(inputs.columns) == 1:
        inputs = inputs[inputs.columns[0]]
    return list(inputs) if hasattr(inputs, "to_list") or hasattr(inputs, "__next__") else inputs


def _labelled(name: str, given: Dataset, inputs: Any, job: Job) -> Dataset:
    """With a label, a group and a text for each row. A sentence's words are a group."""
    is_plain = given.y is not None and (job.feed.kind == "word" or not has_many_targets(given.y))
    rows = InputSet(name and f"{name}'s ", inputs, given.y if is_plain else np.zeros(job.rows), given.groups)
    y, groups, texts, sources = labelled_rows(rows, job.feed)
    if sources is not None and (groups is None or given.sentences):
        groups = np.char.add(name, sources.astype(str))
    texts = texts if given.texts is None else given.texts
    return replace(given, y=y if is_plain else given.y, groups=groups, texts=texts)


def _inputs_per_second(job: Job, site: Any, inputs: Any) -> float:
    """Of a loaded model on some of the inputs, from tokenising to pooling, whatever the cache holds."""
    from linlens.models.featurizer import Featurizer

    featurizer, some = Featurizer(job.source, job.recipe(site)), inputs[:: -(-len(inputs) // _TIMED_INPUTS)]
    featurizer.vectors(some)  # with the self-test
    began = time.perf_counter()
    featurizer.vectors(some)
    return len(some) / (time.perf_counter() - began)
