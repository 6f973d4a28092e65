"""`probe`: is this label linearly accessible in these features, and how sure may we be?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from linlens.data.many_targets import has_many_targets, target_columns
from linlens.errors import InputError
from linlens.evaluation.encoding import Encoded, encoded
from linlens.evaluation.full_probe import for_python
from linlens.evaluation.inputs import Inputs, checked_inputs
from linlens.evaluation.provenance import fingerprint_of, reproduction_of, versions_of
from linlens.evaluation.settings import Settings, checked_count, checked_settings
from linlens.evaluation.verdict import of_cut_inputs
from linlens.experiments.probe.encoders import compared
from linlens.experiments.probe.labels import require_one_model
from linlens.experiments.probe.many import ManyLabels, run_many
from linlens.experiments.probe.procedure import run_probe
from linlens.records.concepts import ManyProbes
from linlens.records.probe import ProbeResult, Reproduction

if TYPE_CHECKING:
    from linlens.estimators.encoded import RecordedEncoder

# The arguments that hold data. A result records only whether they were given.
_ARRAYS = (
    *("test", "groups", "mask", "types", "test_types"),
    *("transfer", "versus", "versus_test", "feature_names", "texts", "unknown"),
)


def probe(
    X: Any,
    y: Any,
    *,
    encoder: Any = None,
    layer: int | str | None = None,
    test: Any = None,
    groups: Any = None,
    independent_rows: bool = False,
    loss: str = "logistic",
    seed: int = 0,
    scoring: str | None = None,
    class_weight: str | Mapping[Any, float] | None = None,
    positive: Any = None,
    false_positive_rate: float | None = None,
    abstain: float | None = None,
    unknown: Any = None,
    l1_ratio: float = 0.0,
    k: int | Sequence[int] | None = None,
    C: float | Sequence[float] | None = None,
    scale: str = "auto",
    degree: int | Sequence[int] = 1,
    pool: str | int | None = None,
    mask: Any = None,
    folds: int | None = None,
    nested: bool | None = None,
    test_size: float | None = None,
    preset: str | None = None,
    samples_per_label: int | None = None,
    as_classes: bool = False,
    inspect: bool = True,
    controls: bool = True,
    permutations: int = 0,
    types: Any = None,
    test_types: Any = None,
    code_length: bool = False,
    learning_curve: bool = False,
    transfer: Mapping[str, Any] | None = None,
    versus: Any = None,
    versus_test: Any = None,
    feature_names: Sequence[str] | None = None,
    texts: Sequence[str] | None = None,
    tol: float = 1e-6,
    device: Any = None,
) -> ProbeResult | Any:
    """Fit a certified linear probe, and score it on rows that had no say in it, beside its controls.

    Parameters
    ----------
    X, y
        Features `[rows, features]`, or `[rows, tokens, features]` with `pool` and perhaps `mask`, and labels.
        Several columns of labels give the result of `probe_many`.
    encoder, layer
        A model's name or folder, or an `Encoder`. X and the other sets are then raw inputs as for `embed`,
        and the result's model takes those too. `layer` (-1) is pooled by `pool`, or as the model declares. Of
        a list, the one that training rows find best is probed, on one held-out share.
    test
        `(X, y)`, `(X, y, groups)` or a `Dataset`. Without one, a stratified share `test_size` (0.2) is held
        out. Under 1,000 rows or 50 groups every row is held out in turn instead; `nested` decides that
        outright.
    groups
        Rows that share a value stay on one side of every split, and count as dependent in the intervals.
    independent_rows
        Equal rows are taken for copies, and grouped, unless the features are coarse enough to be equal by
        chance. True says that they are separate observations.
    loss
        "logistic", "hinge", "squared_hinge", or "squared" for a numeric target. Many distinct numbers are
        taken for classes only with `as_classes`, or with a warning if they are whole and repeat.
    scoring
        The validation figure that choices are made by: "accuracy", "balanced_accuracy", "macro_f1", "auroc",
        "average_precision" or "log_loss". The verdict compares the probe with a constant answer by it too.
    class_weight
        "balanced", or a weight for each label, on the rows' losses.
    positive
        The class to detect. By default it is 1 or True where the other label is 0, -1 or False; else the
        rarest where classes are unbalanced; else the second of two.
    false_positive_rate
        For two classes: set a threshold that passes about this share of negative rows, or fewer.
    abstain, unknown
        The share of in-scope inputs that the model may refuse, so as to refuse those that are out of scope.
        `unknown` holds some of the latter, which are only measured on.
    l1_ratio
        The L1 share of the penalty, from 0 to 1.
    k
        Also probe this many coordinates, or each of several numbers, chosen on the training rows and
        standardised. `sparse` holds them beside as many random ones.
    C, scale, degree, folds
        What is chosen on the training rows, in `folds` folds (5, or 1 split beyond 20,000 rows). `C` and
        `degree` are a value or several; by default C follows the data. `scale` is "none", "standard", "unit",
        or "auto", which also tries standardising where the coordinates' scales differ.
    preset, samples_per_label
        "mteb" or "dinov2": that benchmark's protocol. MTEB trains on 8 rows a class unless its task says
        otherwise.
    inspect, controls
        Whether to run the inspector first; and the shuffled labels, the mean difference and the stability.
    permutations, code_length, learning_curve
        Further controls: a p-value from this many permutations, the online code length, a learning curve.
    types, test_types
        Each row's word type, for a control task and its selectivity.
    transfer
        Further test sets by name, each given like `test`.
    versus, versus_test
        Another representation of the same rows (and of the test rows), for a paired comparison.
    feature_names, texts
        What the report calls the columns and the rows.
    """
    return for_python(*any_probe(**locals()))


def probe_many(X: Any, targets: Any, *, interference: bool | None = None, **options: Any) -> ManyProbes:
    """Probe several labels on the same splits, with verdicts corrected for their number, and relate them.

    Parameters
    ----------
    targets
        A mapping of names to labels, a data frame, or a matrix. None or NaN leaves a row out for that label
        alone. A column that is plainly a quantity gets the squared loss.
    interference
        Whether to erase each label, and measure what that costs each probe. By default it is done for up to 8
        labels and 4,096 features.
    options
        Those of `probe`, for every label. Test sets hold their labels as `targets` does. `positive` applies
        to the labels that have that class.
    """
    if unknown := options.keys() - (probe.__kwdefaults__ or {}).keys():
        raise TypeError(f"probe_many() got an unexpected keyword argument {min(unknown)!r}")
    return for_python(*any_probe(X, targets, many=True, interference=interference, **options))


def any_probe(X: Any, y: Any, many: bool = False, **given: Any) -> tuple[Any, RecordedEncoder | None]:
    """The record of one label's probe or of several, and the encoder that belongs before its models."""
    if (encoder := given.get("encoder")) is None:
        if given.get("layer") is not None:
            raise InputError("layer was given without encoder; expected the model whose layer it is.")
        return (many_as_record if many or has_many_targets(y) else probe_as_record)(X, y, **given), None
    chosen, encoders = _chosen_encoder(X, y, encoder, given)
    result, recipe = any_probe(chosen.X, chosen.y, many, **chosen.arguments)[0], chosen.encoder.recipe
    if isinstance(result, ProbeResult):
        result = replace(result, encoders=encoders)
    result = of_cut_inputs(result, chosen.cut)
    asked = reproduction_of(probe, "inputs, y", given, _ARRAYS)
    versions = versions_of(("numpy", "scipy", "torch", "transformers")) | {chosen.name: str(recipe.revision)}
    call = replace(asked, versions=versions, fingerprint=result.reproduce.fingerprint)
    return replace(result, reproduce=call), chosen.encoder


def _chosen_encoder(X: Any, y: Any, encoder: Any, given: Mapping[str, Any]) -> tuple[Encoded, Any]:
    settings = _checked_options(given)[1]  # before the slow part
    if not isinstance(encoder, list | tuple):
        return encoded(encoder, X, y, given), ()
    if not encoder or settings.nested:
        raise InputError(
            "encoder is a list; expected at least one in it, and no nested=True: the rows that choose among "
            "them are never held out."
        )
    X, encodings = list(X) if hasattr(X, "__next__") else X, list[Encoded]()
    for one in encoder:
        found = encoded(one, X, y, given, timed=True)
        if has_many_targets(found.y):
            raise InputError(
                "Several encoders were given with several labels; expected one label to choose by."
            )
        # The first one's copies make the split for all.
        shared = {"nested": False, "contents": (encodings or [found])[0].arguments["contents"]}
        encodings.append(replace(found, arguments=found.arguments | shared))
    figures = compared(encodings, _checked_options(encodings[0].arguments)[1])
    return next(one for one, figure in zip(encodings, figures, strict=True) if figure.chosen), figures


def probe_as_record(X: Any, y: Any, **given: Any) -> ProbeResult:
    """`probe` without scikit-learn: the result's `model` is a `FittedModel`."""
    options, settings = _checked_options(given)
    inputs = checked_inputs(X, y, vars(options), settings)
    return run_probe(inputs, settings, options, _reproduction(given, inputs))


def many_as_record(
    X: Any,
    y: Any,
    target_names: Sequence[str] | None = None,
    interference: bool | None = None,
    to_save: bool = False,
    **given: Any,
) -> ManyProbes:
    """`probe_many` without scikit-learn. `target_names` are those of a matrix's columns."""
    options, settings = _checked_options(given)
    labelled = ManyLabels(X, target_columns(y, target_names), options, settings)
    if to_save:
        require_one_model(labelled.labels)
    record = _reproduction(given, labelled.inputs)
    asked = "" if interference is None else f", interference={interference!r}"
    call = f"linlens.probe_many{record.call.removeprefix('linlens.probe')[:-1]}{asked})"
    return run_many(labelled, settings, options, replace(record, call=call), interference)


def _checked_options(given: Mapping[str, Any]) -> tuple[SimpleNamespace, Settings]:
    arguments = {**(probe.__kwdefaults__ or {}), **given}
    options, settings = SimpleNamespace(**arguments), checked_settings(**arguments)
    if options.code_length and not settings.probabilistic:
        raise InputError(
            f"A code length needs probabilities; expected loss='logistic', got {options.loss!r}."
        )
    if options.test is not None and (options.nested or options.test_size is not None):
        raise InputError("A test set was given with nested or test_size; expected one way to hold rows out.")
    if options.unknown is not None and settings.abstain is None:
        raise InputError("unknown was given without abstain; expected a share with it, as in abstain=0.05.")
    options.permutations = checked_count(options.permutations, "permutations", 0)
    return options, settings


def _reproduction(given: Mapping[str, Any], inputs: Inputs) -> Reproduction:
    return replace(reproduction_of(probe, "X, y", given, _ARRAYS), fingerprint=fingerprint_of(inputs))
