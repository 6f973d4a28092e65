import pytest


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes on loopback. The scheduler runs in this process, so it ends with the file."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # else its HTTP routes listen on port 8787
    ) as cluster:
        yield cluster
