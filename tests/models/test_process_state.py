"""Loading and running a model leaves the caller's process as it was."""

import logging
import os
import warnings

import pytest
import torch
import transformers
from huggingface_hub import utils as hub
from support.tiny_models import TEXTS, text_model, tokenizer

import linlens


def process_state():
    return {
        "environment": dict(os.environ),
        "logging level": logging.getLogger("transformers").level,
        "warning filters": list(warnings.filters),
        "transformers' bars": transformers.logging.is_progress_bar_enabled(),
        "the hub's bars": [hub.are_progress_bars_disabled(group) for group in (None, "mine")],
        "random stream": torch.get_rng_state().tolist(),
        "default type": torch.get_default_dtype(),
        "gradients": torch.is_grad_enabled(),
        "threads": torch.get_num_threads(),
        "attention's fast path": torch.backends.mha.get_fastpath_enabled(),
    }


@pytest.fixture
def without_pooler(tmp_path):
    """Like roberta-base's files: loading them initialises a pooler at random."""
    model = text_model("bert")
    model.pooler = None
    model.save_pretrained(tmp_path)
    tokenizer(encoder=True).save_pretrained(tmp_path)
    return tmp_path


@pytest.fixture
def usual_reporting():
    logger = logging.getLogger("transformers")
    level = logger.level
    yield
    logger.setLevel(level)
    transformers.logging.enable_progress_bar()


@pytest.mark.usefixtures("usual_reporting")
@pytest.mark.parametrize(
    "choose",
    [
        lambda: None,
        hub.disable_progress_bars,
        lambda: hub.disable_progress_bars("mine"),
        lambda: (transformers.logging.disable_progress_bar(), hub.enable_progress_bars()),
        lambda: logging.getLogger("transformers").setLevel(logging.NOTSET),
    ],
    ids=["defaults", "no hub bars", "one group of bars off", "hub bars only", "inherited logging level"],
)
def test_embed_changes_no_setting(without_pooler, choose):
    linlens.embed(without_pooler, TEXTS, pool="mean")  # other packages set things up as they are imported
    choose()
    before = process_state()
    linlens.embed(without_pooler, TEXTS, pool="mean")
    assert process_state() == before
    (without_pooler / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(linlens.InputError, match="Cannot load"):
        linlens.embed(without_pooler, TEXTS, pool="mean")
    assert process_state() == before
