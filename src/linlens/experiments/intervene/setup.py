"""Set a model up for measuring: where it answers, which measure suits it, and how its inputs are batched."""

from __future__ import annotations

from collections.abc import Sequence
from inspect import signature
from numbers import Integral
from typing import Any

import numpy as np

from linlens.data.target import model_target
from linlens.errors import InputError
from linlens.evaluation import metrics
from linlens.evaluation.intervals import Sampling
from linlens.experiments.intervene import measures
from linlens.experiments.intervene.parts import Part, Parts
from linlens.experiments.intervene.runner import CLEAN_STAGE, Runner
from linlens.experiments.intervene.settings import InterventionSettings
from linlens.experiments.intervene.states import TokenChoice, token_ids
from linlens.models.forward import forward, is_hugging_face
from linlens.models.inputs.tokens import TokenFeed
from linlens.models.loaded import LoadedModel
from linlens.records.text import first_few
from linlens.torch import sites

# A label is taken for the model's own task only on strong evidence. Otherwise changed predictions count.
_TASK_TAIL, _FIRST_TRIED_INPUTS = 0.001, 64
_LIKELIER_SPELLING = 10
# The largest of such outputs is no prediction.
_NO_SINGLE_ANSWER = ("regression", "multi_label_classification")


def class_names(model: Any) -> dict[int, str]:
    return dict(getattr(getattr(model, "config", None), "id2label", None) or {})


class ModelSetup:
    def __init__(self, source: LoadedModel, parts: Parts, settings: InterventionSettings) -> None:
        self._source, self._parts, self._settings = source, parts, settings
        self._model: Any = source.model
        self._train, self.notes = parts.train, list[str]()
        self._tokenizer = source.processor() if isinstance(self._train.feed, TokenFeed) else None
        first = self._train.feed.batch([int(parts.train.indices[0])])
        output = forward(self._model, first, hidden_states=False)
        logits, is_own = measures.logits_of(output), not is_hugging_face(self._model)
        self._shape = () if logits is None or not (is_own or "logits" in output) else tuple(logits.shape)
        self._problem = getattr(getattr(self._model, "config", None), "problem_type", None)
        self._layout = self._layout_of(is_own)
        self._next_logits = logits[0, -1] if logits is not None and self._layout.causal else None
        if settings.generate and (is_own or not self._layout.causal or self._tokenizer is None):
            raise InputError(
                f"generate was given for a {type(self._model).__name__}; expected a causal language model "
                "of transformers, and texts or chats for it to continue."
            )

    def _layout_of(self, is_own: bool) -> measures.OutputLayout:
        model, asked = self._model, self._settings.measure
        if is_own:
            causal = asked == "loss" or isinstance(asked, list | tuple)
        else:
            causal = model.can_generate() and not model.config.is_encoder_decoder
        causal = causal and len(self._shape) == 3
        tokenizer = self._tokenizer or self._source.options.processor
        masked = type(model).__name__.endswith("ForMaskedLM")
        return measures.OutputLayout(
            causal,
            getattr(tokenizer, "mask_token_id", None) if masked else None,
            has_logits=bool(self._shape) and self._problem not in _NO_SINGLE_ANSWER,
            trims=causal and not is_own and "logits_to_keep" in signature(model.forward).parameters,
        )

    def make(self, positive: int | None) -> Runner:
        """Steering pushes towards the label `positive`."""
        asked = self._settings.measure
        runner = self._runner(self._measure(asked, positive))
        is_guess = (
            asked is None and isinstance(runner.measure, measures.Accuracy) and self._named_classes() is None
        )
        if is_guess and not self._does_task(runner):
            self.notes = [
                "The model's answers do not follow the label, so it is not taken for the model's own task, "
                "and accuracy is not the measure. If it is the task, pass measure='accuracy'."
            ]
            return self._runner(self._without_task())
        return runner

    def _runner(self, measure: measures.Measure) -> Runner:
        size, config = self._source.options.batch_size, getattr(self._model, "config", None)
        # A user's function may read `logits[:, -1]`, which padding would falsify.
        padded = not (isinstance(measure, measures.OwnFunction) or self._train.feed.unpadded)
        if self._tokenizer is not None and len(self._shape) == 2 and config is not None:
            # A decoder's classifier finds the last token by its own pad id, and without one takes no batch.
            own_pad = getattr(config, "pad_token_id", None)
            padded = padded and own_pad == (self._tokenizer.pad_token_id or 0)
            size = 1 if own_pad is None else size
        runner = Runner(self._model, measure, self._token_choice(), size, padded)
        runner.padded = padded and runner.ignores_padding(self._parts.validation)
        return runner

    def _token_choice(self) -> TokenChoice:
        tokens = self._settings.tokens
        if not (isinstance(tokens, str) and tokens == "mask"):
            choice = TokenChoice(sites.checked_tokens(tokens))
        elif (choice := TokenChoice(sites.ALL_TOKENS, self._layout.mask_id)).mask_id is None:
            raise InputError("tokens is 'mask'; expected a masked language model and its tokenizer.")
        if self._train.by_word and choice != TokenChoice(sites.ALL_TOKENS):
            raise InputError(
                f"tokens is {tokens!r} with a label for each word; expected 'all', the words' pieces."
            )
        return choice

    def _measure(self, asked: Any, positive: int | None) -> measures.Measure:
        layout = self._layout
        if callable(asked):
            return measures.OwnFunction(layout, asked)
        if isinstance(asked, list | tuple) and len(asked) == 2:
            return self._logit_difference(asked)
        if asked is not None and not (isinstance(asked, str) and asked in ("accuracy", "changed", "loss")):
            raise InputError(
                f"measure is {asked!r}; expected 'accuracy', 'changed', 'loss', a pair of tokens, or a "
                "function from the model's output to a number for each input."
            )
        is_language_model = layout.causal or layout.mask_id is not None
        if asked == "loss" or (asked is None and is_language_model and not self._has_masks()):
            if not is_language_model:
                raise InputError("measure is 'loss'; expected a causal or masked language model with that.")
            tokenizer = self._tokenizer or self._source.options.processor
            return measures.TokenLoss(layout, self._shape[-1], getattr(tokenizer, "all_special_ids", ()))
        classes = None if asked == "changed" else self._classes()
        if classes is not None:
            return measures.Accuracy(layout, classes, None if positive is None else int(classes[positive]))
        if asked == "accuracy":
            labels = first_few(self._train.target.names, spell=repr) or "numbers"
            raise InputError(
                f"The labels are {labels}, and the model's logits have shape {list(self._shape)}; expected "
                "for accuracy one of a classifier's classes for each input, by name or by number. Rename the "
                "labels, or choose another measure, such as 'changed' or a pair of tokens."
            )
        return measures.Agreement(layout) if asked else self._without_task()

    def _without_task(self) -> measures.Measure:
        if self._shape in ((1,), (1, 1)):
            return measures.OwnFunction(self._layout, measures.logits_of)
        return measures.Agreement(self._layout)

    def _logit_difference(self, pair: Sequence[Any]) -> measures.Measure:
        if self._train.by_word:
            raise InputError(
                "A pair of tokens was given with a label for each word; expected one for each text."
            )
        if self._layout.mask_id is not None and not self._has_masks():
            raise InputError("A pair of tokens is compared at the mask token; expected one in every text.")
        first, second = map(self._column, pair)
        if first == second:
            raise InputError(f"measure names one token twice, {pair[0]!r} and {pair[1]!r}; expected two.")
        self._require_likely_spelling(pair, [first, second])
        return measures.LogitDifference(self._layout, (first, second))

    def _require_likely_spelling(self, pair: Sequence[Any], columns: list[int]) -> None:
        """After a word a model says " good", and at the start of its turn "good", which is another token."""
        are_words = all(isinstance(each, str) for each in pair)
        if self._next_logits is None or self._tokenizer is None or not are_words:
            return
        others = [each[1:] if each.startswith(" ") else f" {each}" for each in pair]
        ids = self._tokenizer(others, add_special_tokens=False)["input_ids"]
        if all(len(each) == 1 for each in ids):
            own, other = (
                self._next_logits[each].float().logsumexp(0) for each in (columns, [each[0] for each in ids])
            )
            if (ratio := float((other - own).exp())) > _LIKELIER_SPELLING:
                raise InputError(
                    f"measure names {tuple(pair)!r}, and after these inputs the model is {ratio:,.0f} times "
                    f"as likely to say {tuple(others)!r}. Name those, or else pass the ids {tuple(columns)}."
                )

    def _column(self, token: Any) -> int:
        width = max((*self._shape[-1:], 2))
        names = {name: at for at, name in class_names(self._model).items()}
        if isinstance(token, Integral) and 0 <= int(token) < width:
            return int(token)
        if len(self._shape) == 2 and token in names:
            return int(names[token])
        if len(self._shape) != 3 or self._tokenizer is None or not isinstance(token, str):
            raise InputError(
                f"measure names {token!r}; expected a language model's token, a class's name, or a number "
                f"below {width:,}."
            )
        ids = self._tokenizer(token, add_special_tokens=False)["input_ids"]
        if len(ids) != 1 or (ids[0] == self._tokenizer.unk_token_id and token != self._tokenizer.unk_token):
            raise InputError(
                f"measure names {token!r}, which the tokenizer reads as "
                f"{self._tokenizer.convert_ids_to_tokens(ids)}; expected one known token. Many begin with a "
                "space."
            )
        return int(ids[0])

    def _has_masks(self) -> bool:
        if self._layout.mask_id is None:
            return False
        parts = (self._parts.train, self._parts.validation, self._parts.test)
        batches = (batch for part in parts for _, batch in part.batches(None))
        return all((token_ids(batch) == self._layout.mask_id).any(1).all() for batch in batches)

    def _named_classes(self) -> np.ndarray | None:
        known = {str(name).casefold(): at for at, name in class_names(self._model).items()}
        names = [str(name).casefold() for name in self._parts.test.target.names]
        return np.array([known[name] for name in names]) if set(names) <= set(known) else None

    def _classes(self) -> np.ndarray | None:
        """The model's class for each label: by name, by number, or else in sorted order."""
        names = self._parts.test.target.names
        if not names or self._train.by_word or len(self._shape) not in (1, 2) or not self._layout.has_logits:
            return None
        if (named := self._named_classes()) is not None:
            return named
        labels = (
            [int(name) for name in names] if all(str(name).isdecimal() for name in names) else list(names)
        )
        try:
            classes = model_target(labels, len(labels), None, self._shape[-1]).values
        except InputError:
            return None
        if (known := class_names(self._model)) or labels != classes.tolist():
            pairs = [f"{name!r} for {known.get(at, at)}" for name, at in zip(names, classes, strict=True)]
            self.notes.append(f"The labels stand for the model's classes: {first_few(pairs)}.")
        return classes

    def _does_task(self, runner: Runner) -> bool:
        """A good classifier shows it on a few inputs, and is spared the others."""
        part = self._parts.validation
        few = part.take(part.sample(_FIRST_TRIED_INPUTS, self._settings.generator("task")))
        return (len(few) < len(part) and self._follows_label(runner, few)) or self._follows_label(
            runner, part
        )

    def _follows_label(self, runner: Runner, part: Part) -> bool:
        measure = runner.measure
        assert isinstance(measure, measures.Accuracy)
        (clean,) = runner.run(part, [], CLEAN_STAGE)
        agreement = metrics.agreement(measure.classes[part.values], clean.answer.astype(np.intp))
        beats_constant = clean.value.mean() > np.bincount(part.values).max() / len(part)
        return beats_constant and Sampling(part.groups).interval(agreement, _TASK_TAIL)[0] > 0
