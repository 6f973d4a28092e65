"""`linlens.intervene`: does the model use this label?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from linlens.evaluation.input_sets import InputSet, checked_sets
from linlens.evaluation.provenance import model_and_inputs, pinned, reproduction_of
from linlens.experiments.intervene.settings import CONTROLS, intervention_settings
from linlens.models.run_options import Options, require_torch_extra
from linlens.records.intervention import InterventionResult

# A result records only whether these were given.
_OBJECTS = ("test", "groups", "spans", "positions", "processor", "row_numbers", "direction")


def intervene(
    model: Any,
    inputs: Any,
    y: Any,
    *,
    test: Any = None,
    groups: Any = None,
    row_numbers: Any = None,
    how: str = "erase",
    layers: Sequence[int] | Sequence[str] | None = None,
    tokens: Any = "all",
    measure: Any = None,
    direction: Any = None,
    generate: int = 0,
    seed: int = 0,
    method: str = "leace",
    shrinkage: bool | float = True,
    strengths: Sequence[float] | None = None,
    positive: Any = None,
    in_turn: bool = False,
    controls: int = CONTROLS,
    max_rows: int | None = 2000,
    max_test_rows: int | None = 300,
    test_size: float | None = None,
    as_classes: bool | None = None,
    skip_first: bool | None = None,
    spans: Any = None,
    positions: Any = None,
    role: str | None = None,
    prefix: str | None = None,
    generation_prompt: bool = True,
    max_length: int | None = None,
    processor: Any = None,
    batch_size: int | None = None,
    revision: str | None = None,
    device: Any = None,
    dtype: str | None = None,
    trust_remote_code: bool = False,
) -> InterventionResult:
    """Edit a running model at each layer along the label's direction, and measure its own output.

    Directions are fitted on training rows, validation rows choose the layer and the strength, and the verdict
    comes from test rows. Each edit has controls: the same edit for shuffled labels, scaled so that it moves
    every input just as far. The model runs in evaluation mode, and is left as it was whatever happens.

    Parameters
    ----------
    model, inputs
        As for `embed`, which also explains the options from `spans` on. A name is loaded with its task head.
    y
        A class or a number for each input; for sentences of words, for each word.
    test, test_size, groups, row_numbers
        As for `sweep`. Without a test set, a share `test_size` (0.2) is held out. Inputs that share a group,
        and copies of an input, stay on one side and count as one. The test leaves out those that trained.
    how
        "erase" the label; "steer" by adding multiples of the difference of the class means; or "swap" its
        component with that of an input of another label, from the same group if there is one.
    layers
        Numbers as in `embed`, or names of submodules, with ":input" for what enters one. The default is all.
    tokens
        "all", "first", "rest", "last", "mask", positions or a slice. Directions are fitted on their mean.
        `spans`, `positions` and `role` choose other tokens in each input.
    measure
        "accuracy"; "changed" predictions; a language model's "loss"; a pair of tokens, for the first one's
        logit less the second's at the last token or the mask; or `function(output)`, which gives a number for
        each input of a batch. It may take the batch's labels and inputs as second and third arguments, and
        its batches have no padding. The default is accuracy where the label is the classifier's own task,
        the loss for a language model, and otherwise changed predictions.
    direction
        Your own vector in place of the fitted one, or a dict of them by layer. It is projected out about the
        states' mean, added `strengths` times as it is, or swapped. The label must be readable along it.
    generate
        Continue 8 test inputs by this many tokens: clean, edited, and under a control. Where `tokens` runs to
        the prompt's end, the new tokens are edited too.
    method, shrinkage, as_classes
        As for `Eraser`. A swap moves the component that the eraser would take out.
    strengths, positive
        For steering: the multiples (0.5, 1 and 2, of both signs), and the class to steer towards (the last).
    in_turn
        Erase at each layer together with all those before it, each eraser fitted on the edited states.
    controls
        How many the chosen edit meets. "used" needs 19. The other layers meet up to 3.
    max_rows, max_test_rows
        The most inputs to train and choose on, and to test on. Beyond that a sample is drawn. None takes all.
    skip_first
        Leave the first token alone. By default that is done where it dwarfs the others, as in GPT-2.
    """
    arguments = dict(locals())
    require_torch_extra("intervene")
    from linlens.experiments.intervene.run import run_intervention
    from linlens.models.loaded import LoadedModel

    settings = intervention_settings(arguments)
    sets = checked_sets(InputSet("", inputs, y, groups, spans, positions, row_numbers), test, None)
    options = Options.among(arguments | {"skip_first": bool(skip_first), "cache": False})
    with LoadedModel(model, options, with_head=True) as source:
        objects = [*_OBJECTS, *(["measure"] if callable(measure) else [])]
        given, packages = pinned(arguments, source.revision), ("numpy", "torch", "transformers")
        call = reproduction_of(intervene, model_and_inputs(model), given, objects, packages)
        return run_intervention(source, sets, settings, call)
