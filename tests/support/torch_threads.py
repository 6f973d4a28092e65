import pytest


@pytest.fixture
def one_torch_thread():
    """On a busy machine, torch's threads wait for each other far longer than a tiny step takes."""
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
