import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded_layers():
    """A new layer draws its weights from torch's own generator, which would carry over from other tests."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture(scope="session")
def cases():
    """Small inputs with known right results."""
    return Path(__file__).parent / "cases"


@pytest.fixture(scope="session")
def data():
    """Public data, which is not part of the repository."""
    folder = os.environ.get("LINLENS_DATA")
    if not folder:
        pytest.skip("LINLENS_DATA does not name the folder of public data")
    return Path(folder)
