"""What is read off a model's output: a number for each input, its predictions, and the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import Parameter, signature
from typing import Any, ClassVar

import numpy as np
import torch

from linlens.errors import InputError
from linlens.experiments.intervene.states import PartBatch, token_ids
from linlens.models.batches import Batch
from linlens.models.forward import first_tensor
from linlens.models.positions import positions_of
from linlens.torch import sites

# A masked language model's loss is taken on one token in this many, about as in its training.
_MASKED_EVERY = 7
# A vocabulary's worth of logits for a whole batch does not fit in the processor's cache. This many do.
_VALUES_AT_ONCE = 1 << 18


@dataclass(frozen=True, eq=False)
class Answers:
    """The model's prediction wherever it answers, and the input that each belongs to."""

    predictions: torch.Tensor
    inputs: torch.Tensor

    def mean(self, values: torch.Tensor, count: int) -> np.ndarray:
        """For each input. One with no answer has 0."""
        inputs = self.inputs.cpu().numpy()
        return np.bincount(inputs, values.cpu().numpy(), count) / np.maximum(
            np.bincount(inputs, None, count), 1
        )


@dataclass(frozen=True, eq=False)
class Logits(Answers):
    """With their logits, [n, V]."""

    logits: torch.Tensor

    @classmethod
    def of(cls, logits: torch.Tensor, inputs: torch.Tensor) -> Logits:
        return cls(_largest(logits), inputs, logits)


@dataclass(frozen=True, eq=False)
class Measurement:
    """`value` is the measure. `margin` is a smooth form of it, whose change says which way an input moved.

    `rest` holds the log-probabilities of what the measure does not look at. Where those are many, only the
    clean ones are kept, and an edit has its `divergences` from them.
    """

    value: np.ndarray
    margin: np.ndarray
    answers: Answers | None
    rest: torch.Tensor | None
    divergences: torch.Tensor | None = None

    @cached_property
    def probabilities(self) -> Any:
        return None if self.rest is None else self.rest.exp()

    def divergences_of(self, edited: Any, rows: slice = slice(None)) -> torch.Tensor:
        """KL(these || edited) for each answer."""
        assert self.rest is not None
        return (self.rest[rows] - edited).mul_(self.probabilities[rows]).nansum(1)


@dataclass(frozen=True)
class OutputLayout:
    """Where a model answers. A causal one does after its last token, and a masked one at `mask_id`."""

    causal: bool = False
    mask_id: int | None = None
    has_logits: bool = True
    trims: bool = False  # whether it can be asked for the logits of the last tokens alone

    def asked(self, batch: PartBatch) -> Batch:
        """The output layer is a third of GPT-2's work, and only the last token of each input needs it."""
        if not self.trims:
            return batch.tensors
        attended = batch.attended(token_ids(batch.tensors).shape[1])
        kept = 1 + int(attended.flip(1).int().argmax(1).max())
        return replace(batch.tensors, keywords={**batch.tensors.keywords, "logits_to_keep": kept})

    def answers(self, output: Any, batch: PartBatch) -> Logits | None:
        logits = logits_of(output)
        if not self.has_logits or logits is None or logits.ndim > 3 or logits.shape[:1] != batch.places.shape:
            return None
        if logits.ndim < 3:
            logits = logits.reshape(len(logits), -1).float()
            # A single output is the log-odds of the second of two classes.
            logits = logits if logits.shape[1] > 1 else torch.cat([torch.zeros_like(logits), logits], 1)
            return Logits.of(logits, torch.arange(len(logits)))
        where = batch.attended((token_ids(batch.tensors) if self.trims else logits).shape[1])
        if self.causal:
            where = sites.token_mask((-1,), positions_of(where))[:, -logits.shape[1] :]
        elif self.mask_id is not None:
            masked = token_ids(batch.tensors).cpu() == self.mask_id
            where = torch.where(masked.any(1, keepdim=True), masked, where)
        return Logits.of(logits[where.to(logits.device)].float(), where.nonzero()[:, 0])


def _largest(logits: torch.Tensor) -> torch.Tensor:
    """Over a vocabulary, NumPy finds it in a tenth of torch's time."""
    return torch.from_numpy(logits.numpy().argmax(1)) if logits.is_cpu else logits.argmax(1)


def logits_of(output: Any) -> torch.Tensor | None:
    return output["logits"] if isinstance(output, Mapping) and "logits" in output else first_tensor(output)


@dataclass(frozen=True, eq=False)
class Measure(ABC):
    layout: OutputLayout

    name: ClassVar[str]
    effect_meaning: ClassVar[str]
    is_share: ClassVar[bool] = False
    by_token: ClassVar[bool] = False  # its mean is over the answers, and not over the inputs

    def prepared(self, batch: PartBatch) -> Batch:
        return self.layout.asked(batch)

    @abstractmethod
    def read(self, output: Any, batch: PartBatch, clean: Measurement | None) -> Measurement: ...

    def _answers(self, output: Any, batch: PartBatch) -> Logits:
        if (answers := self.layout.answers(output, batch)) is None:
            raise InputError(
                "The model gives no single answer to measure; expected logits of shape [inputs, classes] or "
                "[inputs, tokens, classes], of which the largest is the answer. Load it with its task head, "
                "or give measure= a function from its output to a number for each input."
            )
        return answers


@dataclass(frozen=True, eq=False)
class Accuracy(Measure):
    """`classes` has the model's class for each label. Steering pushes towards the class `watched`."""

    classes: np.ndarray
    watched: int | None = None

    name, effect_meaning, is_share = "accuracy", "accuracy lost", True

    def read(self, output: Any, batch: PartBatch, clean: Measurement | None) -> Measurement:
        answers = self._answers(output, batch)
        truth = torch.as_tensor(self.classes[batch.part.values[batch.places]], device=answers.logits.device)
        watched = truth if self.watched is None else torch.full_like(truth, self.watched)
        return _class_measurement(answers, truth, watched, len(batch.places))


@dataclass(frozen=True, eq=False)
class Agreement(Measure):
    """The share of predictions that are still the clean model's."""

    name, effect_meaning, is_share, by_token = "agreement", "share of predictions changed", True, True

    def read(self, output: Any, batch: PartBatch, clean: Measurement | None) -> Measurement:
        answers = self._answers(output, batch)
        truth = (clean.answers if clean and clean.answers else answers).predictions
        return _class_measurement(answers, truth, truth, len(batch.places))


def _class_measurement(
    answers: Logits, truth: torch.Tensor, watched: torch.Tensor, count: int
) -> Measurement:
    logits = answers.logits
    odds = logits.gather(1, watched[:, None])[:, 0] - _without(logits, watched[:, None]).logsumexp(1)
    rest = _without(logits, truth[:, None]) if logits.shape[1] > 2 else logits
    right = answers.predictions == truth
    return Measurement(answers.mean(right, count), answers.mean(odds, count), answers, rest.log_softmax(1))


def _without(logits: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    return logits.scatter(1, columns, -torch.inf)


@dataclass(frozen=True, eq=False)
class TokenLoss(Measure):
    """Nats for each next token; or, in a masked model, for each of some tokens that are masked for it."""

    vocabulary: int
    special_ids: Sequence[int]

    name, effect_meaning, by_token = "loss", "nats added", True

    def prepared(self, batch: PartBatch) -> Batch:
        if self.layout.causal:
            return batch.tensors
        assert self.layout.mask_id is not None
        ids = token_ids(batch.tensors).masked_fill(self._hidden(batch), self.layout.mask_id)
        return replace(batch.tensors, arguments=(), keywords={**batch.tensors.keywords, "input_ids": ids})

    def read(self, output: Any, batch: PartBatch, clean: Measurement | None) -> Measurement:
        logits: Any = logits_of(output)
        ids = token_ids(batch.tensors).to(logits.device)
        if self.layout.causal:
            attended = batch.attended(ids.shape[1])
            # What follows a start token is predicted from nothing of the input.
            starts = (attended.cumsum(1) == 1) & torch.isin(ids, ids.new_tensor(self.special_ids)).cpu()
            where, ids = (attended & ~starts)[:, :-1] & attended[:, 1:], ids[:, 1:]
        else:
            where = self._hidden(batch).cpu()
        inputs, columns = where.nonzero().to(ids.device).T
        step, found = max(_VALUES_AT_ONCE // logits.shape[2], 1) if logits.is_cpu else len(inputs) + 1, []
        for start in range(0, len(inputs) or 1, step):
            rows = slice(start, start + step)
            at = inputs[rows], columns[rows]
            part = logits[at].float().log_softmax(1)
            kept = part if clean is None else clean.divergences_of(part, rows)
            found.append((-part.gather(1, ids[at][:, None])[:, 0], _largest(part), kept))
        losses, predictions, kept = map(torch.cat, zip(*found, strict=True))
        answers = Answers(predictions, inputs.cpu())
        value = answers.mean(losses, len(ids))
        return Measurement(value, value, answers, *((kept, 0 * losses) if clean is None else (None, kept)))

    def _hidden(self, batch: PartBatch) -> torch.Tensor:
        ids = token_ids(batch.tensors)
        plain = batch.attended(ids.shape[1]).to(ids.device) & ~torch.isin(
            ids, ids.new_tensor(self.special_ids)
        )
        offsets = ids.new_tensor(batch.indices) % plain.sum(1).clamp(1, _MASKED_EVERY)
        return plain & ((plain.cumsum(1) - 1) % _MASKED_EVERY == offsets[:, None])


@dataclass(frozen=True, eq=False)
class LogitDifference(Measure):
    """The first token's logit less the second's, where the model answers. Or two classes' logits."""

    pair: tuple[int, int]

    name, effect_meaning = "logit difference", "shift in the expected direction"

    def read(self, output: Any, batch: PartBatch, clean: Measurement | None) -> Measurement:
        answers = self._answers(output, batch)
        logits, (first, second) = answers.logits, self.pair
        value = answers.mean(logits[:, first] - logits[:, second], len(batch.places))
        columns = torch.tensor(self.pair, device=logits.device).expand(len(logits), 2)
        rest = _without(logits, columns) if logits.shape[1] > 3 else logits
        return Measurement(value, value, answers, rest.log_softmax(1))


@dataclass(frozen=True, eq=False)
class OwnFunction(Measure):
    """`function(output)`, and with a second and a third argument the batch's labels and inputs."""

    function: Callable[..., Any]

    name, effect_meaning = "measure", "mean absolute change"

    def prepared(self, batch: PartBatch) -> Batch:
        return batch.tensors

    def read(self, output: Any, batch: PartBatch, clean: Measurement | None) -> Measurement:
        answers, count = self.layout.answers(output, batch), len(batch.places)
        rest = None if answers is None else answers.logits.log_softmax(1)
        given = self.function(output, *(find(batch, output) for find in (_labels, _inputs)[: self.extras]))
        try:
            value = torch.as_tensor(given).detach().cpu().double().numpy()
        except (TypeError, ValueError, RuntimeError):
            value = np.empty(0)
        if value.shape not in ((count,), (count, 1)):
            raise InputError(
                f"measure returned a {type(given).__name__} of shape {list(value.shape)} for {count} inputs; "
                "expected one number for each input, and not their mean."
            )
        return Measurement(value.ravel(), value.ravel(), answers, rest)

    @cached_property
    def extras(self) -> int:
        """How many arguments it needs after the output."""
        function = self.function.forward if isinstance(self.function, torch.nn.Module) else self.function
        try:
            parameters = signature(function).parameters.values()
        except ValueError:  # torch's own functions have no signature
            return 0
        needed = [
            each.kind <= Parameter.POSITIONAL_OR_KEYWORD and each.default is each.empty for each in parameters
        ]
        return max(sum(needed) - 1, 0)


def _labels(batch: PartBatch, output: Any) -> Any:
    """A tensor beside the output where they are numbers. Sentences of words have an array each."""
    part = batch.part
    if part.by_word:
        return [part.target.decode(part.target.values[part.rows_of(index)]) for index in batch.indices]
    values, beside = part.target.decode(part.values[batch.places]), first_tensor(output)
    if values.dtype.kind not in "biuf" or beside is None:
        return values
    return torch.as_tensor(values).to(beside.device, beside.dtype if values.dtype.kind == "f" else torch.long)


def _inputs(batch: PartBatch, _output: Any) -> Any:
    part, tensors = batch.part, batch.tensors
    if part.feed.kind == "input":
        return tensors.arguments[0] if tensors.arguments else tensors.keywords
    return [part.text(index) if part.by_word else part.inputs[index] for index in batch.indices]
