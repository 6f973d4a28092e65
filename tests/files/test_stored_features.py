"""Feature files of every released format open whole. The files in stored/ are never written again."""

from pathlib import Path

import numpy as np
import pytest

import linlens

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_format_1_opens_forever(suffix):
    data = linlens.read(STORED / f"features-1.{suffix}")
    assert data.X.dtype == np.float32
    assert data.X.tolist() == [[0, 0.25], [0.5, 0.75], [1, 1.25]]
    assert data.y.tolist() == ["no", "yes", "né"]
    assert data.groups.tolist() == [7, 7, 9]
    assert data.texts == ["a dull film", "a fine film", "ça va"]
