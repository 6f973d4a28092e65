"""`linlens.sweep`: at which layer, and under which pooling, is this label linearly accessible?"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, get_args

from linlens.errors import InputError
from linlens.evaluation.input_sets import InputSet, checked_sets
from linlens.evaluation.learners import CONTROL_TOL
from linlens.evaluation.provenance import model_and_inputs, pinned, reproduction_of
from linlens.evaluation.settings import checked_settings, checked_test_size
from linlens.evaluation.sparse_probes import checked_counts
from linlens.models.run_options import Cache, Options, require_torch_extra
from linlens.records.extraction import Site
from linlens.records.sweep import SweepResult

# A result records only whether these were given.
_OBJECTS = ("groups", "test", "transfer", "spans", "positions", "processor", "row_numbers", "background")
_FITTING = ("loss", "scoring", "class_weight", "positive", "false_positive_rate", "test_size", "seed")
_PACKAGES = ("numpy", "scipy", "torch", "transformers")


def sweep(
    model: Any,
    inputs: Any,
    y: Any,
    *,
    layers: Sequence[int] | Sequence[str] | None = None,
    pools: Sequence[str | int] | None = None,
    sites: Sequence[str] | str | None = None,
    groups: Any = None,
    test: Any = None,
    test_size: float | None = None,
    transfer: Mapping[str, Any] | None = None,
    random_weights: bool = False,
    k: int | Sequence[int] | None = None,
    loss: str = "logistic",
    scoring: str | None = None,
    class_weight: str | Mapping[Any, float] | None = None,
    positive: Any = None,
    false_positive_rate: float | None = None,
    background: Any = None,
    folds: int | None = None,
    seed: int = 0,
    as_classes: bool = False,
    row_numbers: Any = None,
    spans: Any = None,
    positions: Any = None,
    role: str | None = None,
    skip_first: bool | None = None,
    prefix: str | None = None,
    generation_prompt: bool = True,
    max_length: int | None = None,
    processor: Any = None,
    batch_size: int | None = None,
    cache: Cache = True,
    revision: str | None = None,
    device: Any = "auto",
    dtype: Any = "auto",
    trust_remote_code: bool = False,
) -> SweepResult:
    """Probe every layer and pooling from one forward pass, and test the one that validation rows choose.

    Parameters
    ----------
    model, inputs
        As for `embed`, which also explains the options from `spans` on.
    y
        A class or a number for each input. For words, one list or a list for each sentence.
    layers
        Numbers, or names of submodules. The default is all layers.
    pools
        Any of "mean", "max", "first", "last", an index, and two that are learned and keep every token on
        disk: "attention", and for two classes "peak", which scores an input as its highest window of tokens.
        The default is the fixed ones that suit the inputs, or "peak" if the background is far longer.
    sites
        Any of "residual" (the default), "heads" (each attention head, before the projection that mixes
        them) and "mlp" (each block's neurons, after the activation).
    groups
        Rows that share a value stay on one side of every split. By default those from one text do: a
        sentence's words, a text's spans, and repeats.
    test, test_size
        `(inputs, y)`, `(inputs, y, groups)`, or a dict of those and `spans` or `positions`. Without one, a
        share `test_size` (0.2) is held out.
    transfer
        Further sets by name, each given like `test`. Every cell's probe is scored on them, by AUROC or R^2.
        They have no say in the choice.
    random_weights
        Also sweep the same architecture untrained, as a control. It takes a second forward pass.
    k
        Also probe so many coordinates of each layer's best cell, as `probe` does: with sites="mlp", neurons.
        Only the chosen cell's are scored on the test rows.
    loss, scoring, class_weight, positive
        As for `probe`: "squared" is for a numeric target, and cells are chosen by `scoring`.
    false_positive_rate, background
        Set a threshold for that rate on the background: ordinary inputs as they come in service, with no
        labels. Without one, some negative training rows are set aside for it.
    folds
        Cross-validate the cells. The default is 5 under 2,000 rows, and else 1: one validation fifth.
    as_classes
        Take many distinct numbers in `y` for classes.
    dtype
        By default a CPU multiplies in bfloat16 where a trial finds that within 1% of every layer's spread.
        "float32" forbids it.
    row_numbers
        What the result calls the rows, if some were dropped before the call.
    """
    arguments = dict(locals())
    require_torch_extra("sweep")
    from linlens.experiments.sweep.features import ATTENTION, checked_pools
    from linlens.experiments.sweep.run import Request, run_sweep
    from linlens.models.loaded import LoadedModel

    sets = checked_sets(InputSet("", inputs, y, groups, spans, positions, row_numbers), test, transfer)
    checked_test_size(test_size, test)
    if ATTENTION in ((listed := checked_pools(pools)) or ()):
        if folds not in (None, 1):
            raise InputError("Attention pooling is trained once, so it needs folds=1. Leave out one of them.")
        folds = 1
    fitting = {name: arguments[name] for name in _FITTING}
    settings = checked_settings(**fitting, folds=folds, scale="standard", nested=False, tol=CONTROL_TOL)
    checked_counts(k, sys.maxsize, settings)  # the widths are not known yet
    layers = [layers] if isinstance(layers, int | str) else layers
    if background is not None:
        background = list(background) if isinstance(background, Iterator) else background
        if false_positive_rate is None:
            raise InputError(
                "A background was given, but no rate to set the threshold for; expected the share of it that "
                "may raise an alarm. Pass false_positive_rate (--false-positive-rate), such as 0.05."
            )
        if spans is not None or positions is not None:
            raise InputError("A background was given with spans or positions; expected whole inputs in both.")
    request = Request(
        sets, layers, listed, _checked_sites(sites), role, bool(random_weights), as_classes, k, background
    )
    load = partial(LoadedModel, model, Options.among(arguments))
    with load() as source:
        recorded = pinned(arguments, source.revision)
        call = reproduction_of(sweep, model_and_inputs(model), recorded, _OBJECTS, _PACKAGES)
        return run_sweep(source, request, settings, call, load)


def _checked_sites(sites: Any) -> list[Site]:
    asked = ["residual"] if sites is None else [sites] if isinstance(sites, str) else list(sites)
    if not asked or any(site not in get_args(Site) for site in asked):
        raise InputError(f"sites is {sites!r}; expected some of {', '.join(get_args(Site))}.")
    return [site for site in get_args(Site) if site in asked]
