"""`linlens.sweep`: at which layer, and under which pooling, is this label linearly accessible?"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from linlens.errors import InputError
from linlens.extract.run_options import Cache, Options, require_torch_extra
from linlens.probing.learners import CONTROL_TOL
from linlens.probing.settings import checked_settings
from linlens.records.probe import Reproduction
from linlens.records.result import plain
from linlens.records.sweep import SweepResult

# A result records only whether these were given.
_OBJECTS = ("groups", "test", "processor")


def sweep(
    model: Any,
    inputs: Any,
    y: Any,
    *,
    layers: Sequence[int] | Sequence[str] | None = None,
    pools: Sequence[str | int] | None = None,
    groups: Any = None,
    test: Any = None,
    test_size: float | None = None,
    seed: int = 0,
    as_classes: bool = False,
    skip_first: bool = False,
    prefix: str | None = None,
    max_length: int | None = None,
    processor: Any = None,
    batch_size: int | None = None,
    cache: Cache = True,
    revision: str | None = None,
    device: Any = None,
    dtype: str | None = None,
    trust_remote_code: bool = False,
) -> SweepResult:
    """Probe every layer and pooling from one forward pass, and test the one that validation rows choose.

    Parameters
    ----------
    model, inputs
        As for `embed`, which also explains the options from `skip_first` on.
    y
        A class for each text or image. For words, one list or a list for each sentence.
    layers
        Numbers, or names of submodules. The default is all layers.
    pools
        Any of "mean", "max", "first", "last", an index, and "attention", which is learned on the training
        rows and keeps every token on disk. The default is the fixed ones that suit the inputs.
    groups
        Rows that share a value stay on one side of every split. Words are grouped by sentence by default.
    test, test_size
        `(inputs, y)` or `(inputs, y, groups)`. Without one, a share `test_size` (0.2) is held out.
    as_classes
        Take many distinct numbers in `y` for classes.
    """
    arguments = dict(locals())
    require_torch_extra("sweep")
    from linlens.probing.sweep.run import Question, run_sweep

    if test is not None and not (isinstance(test, tuple) and len(test) in (2, 3)):
        raise InputError(f"test is a {type(test).__name__}; expected (inputs, y) or (inputs, y, groups).")
    if test is not None and test_size is not None:
        raise InputError("A test set was given with test_size; expected one way to hold rows out.")
    settings = checked_settings(
        scale="standard", nested=False, test_size=test_size, tol=CONTROL_TOL, seed=seed
    )
    layers = [layers] if isinstance(layers, int | str) else layers
    question = Question(
        (inputs, y, groups), None if test is None else (*test, None)[:3], layers, pools, as_classes
    )
    result = run_sweep(model, question, Options.among(arguments), settings)
    return replace(result, reproduce=_with_call(result.reproduce, arguments))


def _with_call(reproduction: Reproduction, arguments: dict[str, Any]) -> Reproduction:
    defaults = sweep.__kwdefaults__ or {}
    options = {name: plain(arguments[name]) for name in defaults if name not in _OBJECTS}
    model = arguments["model"]
    words = [repr(os.fspath(model)) if isinstance(model, str | os.PathLike) else "model", "inputs", "y"]
    words += [f"{name}={name}" for name in _OBJECTS if arguments[name] is not None]
    words += [f"{name}={value!r}" for name, value in options.items() if value != defaults[name]]
    return replace(reproduction, call=f"linlens.sweep({', '.join(words)})", settings=options)
