"""A learned pooling: `AttentionPool` is trained with a linear head, and then treated like any fixed pooling.

Only the training rows teach it, so the validation rows judge its cell as they judge the others.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from linlens.data.feature_map import standard_scaling
from linlens.evaluation.examples import Examples
from linlens.geometry.attention import AttentionPool
from linlens.models.matrices import Matrix
from linlens.rows import as_rows

_BATCH = 32
_EPOCHS = 3
_FEWEST_STEPS, _MOST_STEPS = 200, 1000
_SCALING_INPUTS = 128
# Adam moves every coordinate by about its rate. These are what one step may then do to a logit.
_ATTENTION_STEP, _SCORE_STEP = 0.3, 1.0


def learn_pooling(
    tokens: Matrix, train: Examples, rng: np.random.Generator
) -> Callable[[Matrix], np.ndarray]:
    """The function that pools any inputs' tokens as suited the training rows of `tokens`."""
    sample, real = _padded(tokens, rng.permutation(train.positions)[:_SCALING_INPUTS])
    center, scale = (
        torch.from_numpy(each).float() for each in standard_scaling(as_rows(sample[real].numpy()))
    )
    width, numeric = len(center), train.target.classes is None
    if numeric:
        labels = torch.from_numpy((train.values - train.values.mean()) / (train.values.std() or 1)).float()
        labels, loss = labels[:, None], nn.functional.mse_loss
    else:
        labels, loss = torch.from_numpy(train.values).long(), nn.functional.cross_entropy  # type: ignore[assignment]
    attention = AttentionPool(width)
    head = torch.zeros(width + 1, 1 if numeric else int(labels.max()) + 1, requires_grad=True)

    def pooled(matrix: Matrix, inputs: np.ndarray) -> torch.Tensor:
        states, mask = _padded(matrix, inputs)
        return attention((states - center) / scale, mask)

    rates = {attention.query: _ATTENTION_STEP / width**0.5, head: _SCORE_STEP / width}
    optimizer = torch.optim.Adam([{"params": [weights], "lr": rate} for weights, rate in rates.items()])
    steps = int(np.clip(_EPOCHS * len(train) // _BATCH, _FEWEST_STEPS, _MOST_STEPS))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    with torch.enable_grad():
        for _ in range(steps):
            chosen = rng.integers(len(train), size=_BATCH)
            scores = pooled(tokens, train.positions[chosen]) @ head[:-1] + head[-1]
            optimizer.zero_grad()
            loss(scores, labels[chosen]).backward()
            optimizer.step()
            schedule.step()

    def pool_all(matrix: Matrix) -> np.ndarray:
        count = len(matrix.bounds) - 1
        with tempfile.TemporaryFile() as file, torch.no_grad():
            vectors = np.memmap(file, np.float32, "w+", shape=(count, width))
            for inputs in np.array_split(np.argsort(np.diff(matrix.bounds)), -(-count // _BATCH)):
                vectors[inputs] = pooled(matrix, inputs).numpy()
        return vectors

    return pool_all


def _padded(matrix: Matrix, inputs: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    starts, ends = matrix.bounds[inputs, None], matrix.bounds[inputs + 1, None]
    places = starts + np.arange((ends - starts).max())
    states = np.asarray(matrix.values())[np.minimum(places, ends - 1)]
    return torch.from_numpy(states), torch.from_numpy(places < ends)
