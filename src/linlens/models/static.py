"""Static embeddings, as Model2Vec's: a table with a vector for each token, as a model of one layer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import nn
from transformers import PretrainedConfig, PreTrainedTokenizerFast
from transformers.modeling_outputs import BaseModelOutput


class StaticModel(nn.Module):
    main_input_name = "input_ids"

    def __init__(self, weights: Mapping[str, torch.Tensor], tokenizer: Tokenizer) -> None:
        super().__init__()
        table = (weights["embeddings"] if "embeddings" in weights else weights["embedding.weight"]).float()
        # Model2Vec may let tokens share a row, each with a weight of its own.
        table = table[weights["mapping"].long()] if "mapping" in weights else table
        table = table * weights["weights"].float()[:, None] if "weights" in weights else table
        core = Tokenizer.from_str(tokenizer.to_str())
        core.post_processor = None  # it was trained without special tokens
        limit = {"model_max_length": core.truncation["max_length"]} if core.truncation else {}
        # The pad token is new, and has a row of zeros. It also stands in for an empty text.
        self.tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, pad_token="\U000f1e26", **limit)
        self.embeddings = nn.Embedding.from_pretrained(nn.functional.pad(table, (0, 0, 0, 1)))
        self.config = PretrainedConfig(hidden_size=table.shape[1])

    def forward(self, input_ids: torch.Tensor, attention_mask: Any = None) -> BaseModelOutput:
        states = self.embeddings(input_ids)
        return BaseModelOutput(last_hidden_state=states, hidden_states=(states,))
