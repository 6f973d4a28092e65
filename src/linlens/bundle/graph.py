"""One ONNX graph from token ids to answers: the encoder up to its layer, the pooling, and the head.

`positions` says which tokens are pooled. A long text runs in parts, so the graph gives out those tokens'
`states`, and takes those of the parts before as `earlier_states`. Nothing is padded, so there is no mask.
"""

from __future__ import annotations

import logging
import warnings
from contextlib import ExitStack

import onnx
import torch
from onnx import compose, version_converter
from torch import Tensor, nn

from linlens.errors import InputError
from linlens.files.model_description import StoredModel
from linlens.files.onnx_graph import INPUT, onnx_model
from linlens.models.batches import Batch
from linlens.models.forward import evaluating, reason_of
from linlens.models.hooks import read_states
from linlens.models.readout import Reader, Readout
from linlens.records.extraction import Recipe

_OPSET = 21  # the first that quantises with a scale for each token


class _Features(nn.Module):
    def __init__(self, reader: Reader, site: Readout, recipe: Recipe) -> None:
        super().__init__()
        self.reader, self.layer, self.recipe = reader, site.layer, recipe
        self.encoder = reader.root(site.layer.root)
        own = reader.own if reader.is_own_embedding(site) else None
        self.sentence_steps = own.sentence.head if own else nn.Identity()

    def states(self, input_ids: Tensor) -> Tensor:
        batch, layer = Batch(keywords={"input_ids": input_ids}), self.layer
        found = read_states(self.encoder, batch, [layer.point], lambda _, held: held.clone())[layer.point]
        states, _ = self.reader.positions(found, layer, batch, input_ids.shape[0])
        return (states if states.ndim == 3 else states[:, None])[..., layer.columns(states.shape[-1])]

    def forward(self, input_ids: Tensor, positions: Tensor, earlier_states: Tensor) -> tuple[Tensor, Tensor]:
        own = self.states(input_ids).index_select(1, positions)
        states = torch.cat([earlier_states, own], 1)
        if self.recipe.direction is not None:
            return own, _peak(states, torch.tensor(self.recipe.direction), self.recipe.window)
        is_max = self.recipe.pool == "max" and self.layer.axes > 2
        return own, self.sentence_steps(states.amax(1) if is_max else states.mean(1))


def _peak(states: Tensor, direction: Tensor, window: int) -> Tensor:
    """`geometry.peaks` for inputs of one length, in operations that can be traced."""
    starts = torch.arange(states.shape[1])
    ends = torch.minimum(starts + window, starts[-1:] + 1)
    width, scores = ends[:1], (states @ direction).double()
    totals = nn.functional.pad(scores, (1, 0)).cumsum(1)
    sums = (totals.index_select(1, ends) - totals[:, :-1]).masked_fill(ends - starts < width, -torch.inf)
    first = sums.argmax(1, keepdim=True)
    return (states * ((starts >= first) & (starts < first + width))[..., None]).sum(1) / width


def traced(stored: StoredModel, reader: Reader, site: Readout) -> onnx.ModelProto:
    assert stored.encoder is not None
    encoder = _exported(_Features(reader, site, stored.encoder), reader.feed.batch([0]).keywords["input_ids"])
    head = version_converter.convert_version(onnx_model(stored, "float32"), _OPSET)
    head.ir_version = encoder.ir_version
    head = compose.add_prefix(head, "head_", rename_inputs=False, rename_outputs=False)
    model = compose.merge_models(encoder, head, [("pooled", INPUT)], producer_name="linlens")
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the machine that exported it
    for part in (model.graph, *model.graph.value_info, *model.graph.initializer, *model.graph.input):
        del part.metadata_props[:]
    return model


def _exported(module: _Features, ids: Tensor) -> onnx.ModelProto:
    # A size of 0 or 1 would be taken for a constant.
    ids, free = ids.repeat(2, 1), torch.export.Dim.AUTO
    logger = logging.getLogger("torch.onnx")
    with ExitStack() as undo, evaluating(module), warnings.catch_warnings(action="ignore"):
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        earlier = module.states(ids)[:, :1].repeat(1, 3, 1)
        try:
            program = torch.onnx.export(
                module,
                (ids, torch.zeros(4, dtype=torch.int64), earlier),
                dynamic_shapes=({0: free, 1: free}, {0: free}, {0: free, 1: free}),
                output_names=["states", "pooled"],
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise InputError(
                f"torch cannot write {type(module.encoder).__name__} as ONNX "
                f"({reason_of(error.__cause__ or error):.300}). Serve this model with linlens.load."
            ) from error
    assert program is not None
    return program.model_proto
