"""Figures on real embeddings. Building those takes minutes, so these run only where the files are at hand."""

import os
from pathlib import Path

import pytest

from linlens import probe, read


@pytest.fixture(scope="module")
def banking77():
    folder = os.environ.get("LINLENS_FEATURES")
    if not folder:
        pytest.skip("LINLENS_FEATURES does not name the folder of feature files")
    train, test = (read(Path(folder) / f"banking77_{part}.npz") for part in ("train", "test"))
    return {"X": train.X, "y": train.y, "test": test}


def test_mtebs_protocol_gives_the_published_score(banking77):
    assert probe(**banking77, preset="mteb", controls=False).test.accuracy == pytest.approx(0.8006, abs=0.001)


def test_the_default_probe_on_banking77(banking77):
    result = probe(**banking77)
    assert result.test.accuracy >= 0.92
    assert result.certificate.status == "certified"
