import multiprocessing
import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace


@contextmanager
def traced():
    """The block's `peak` of bytes, once it has ended. Every thread's allocations count."""
    # Even an idle scheduler takes a few hundred kB now and then, which would fail a test by chance.
    workers = [child for child in multiprocessing.active_children() if "Dask Worker" in child.name]
    assert not workers, "a Dask cluster has outlived the file that started it"
    memory = SimpleNamespace()
    tracemalloc.start()
    try:
        yield memory
        memory.peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
