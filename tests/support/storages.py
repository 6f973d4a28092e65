"""One matrix in every kind of storage, and the local cluster that some of them need."""

from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest

from linlens.rows import as_rows, on_cluster
from linlens.rows.storage.shards import open_shards

# Exactly representable in every stored type, so that all storages hold the same problem.
_GRID = 16


def features(n_rows, n_features, seed=0):
    """Correlated float32 columns with an offset."""
    rng = np.random.default_rng(seed)
    mixing = np.eye(n_features) + 0.3 * rng.standard_normal((n_features, n_features))
    X = rng.standard_normal((n_rows, n_features)) @ mixing + rng.uniform(-2, 2, n_features)
    return (np.round(X.clip(-15, 15) * _GRID) / _GRID).astype(np.float32)


def labels(X, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    scores = (X - X.mean(0)) @ rng.standard_normal((X.shape[1], n_classes))
    return (scores + 2 * rng.standard_normal(scores.shape)).argmax(1)


def uneven_parts(X):
    return np.split(X, [1, len(X) // 3, len(X) // 3, 3 * len(X) // 4])


def shards_in(folder, **options):
    return open_shards(sorted(folder.iterdir()), **options)


def write_npy(X, folder, dtype):
    for number, part in enumerate(uneven_parts(X)):
        np.save(folder / f"part-{number}.npy", part.astype(dtype))
    return shards_in(folder)


def write_safetensors(X, folder, dtype):
    from safetensors.numpy import save_file

    for number, part in enumerate(uneven_parts(X)):
        save_file({"X": part.astype(dtype), "y": np.zeros(len(part))}, folder / f"{number}.safetensors")
    return shards_in(folder)


def write_parquet(X, folder, dtype):
    import pyarrow as pa
    import pyarrow.parquet as pq

    for number, part in enumerate(uneven_parts(X)):
        vectors = pa.FixedSizeListArray.from_arrays(pa.array(part.astype(dtype).ravel()), X.shape[1])
        pq.write_table(pa.table({"embedding": vectors}), folder / f"{number}.parquet", row_group_size=64)
    return shards_in(folder)


def memory_map(X, folder, dtype):
    np.save(folder / "X.npy", X.astype(dtype))
    return np.load(folder / "X.npy", mmap_mode="r")


def torch_on(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return torch


def tensor(X, device, dtype):
    torch = torch_on(device)
    return torch.tensor(X, device=device).to(getattr(torch, dtype))


def streamed(source, device):
    """What `device=` gives for a matrix that does not fit, in several blocks."""
    torch_on(device)
    from linlens.rows.storage.tensors import TensorRows, usable_device

    class SmallBlocks(TensorRows):
        def _block_values(self):
            return len(source) * self.n_features // 2 - 1

    return SmallBlocks(source, usable_device(device))


def client_of(cluster):
    return pytest.importorskip("distributed").Client(cluster)


def dask_array(X):
    array = pytest.importorskip("dask.array")
    third = len(X) // 3
    return array.from_array(X, chunks=((third, 0, len(X) - third), -(-X.shape[1] // 2)))


LOCAL_KINDS = {
    "map float16": lambda X, folder: memory_map(X, folder, np.float16),
    "npy shards float32": lambda X, folder: write_npy(X, folder, np.float32),
    "safetensors bfloat16": lambda X, folder: write_safetensors(X, folder, ml_dtypes.bfloat16),
    "parquet float16": lambda X, folder: write_parquet(X, folder, np.float16),
    "cpu tensor float32": lambda X, folder: tensor(X, "cpu", "float32"),
    "cpu tensor bfloat16": lambda X, folder: tensor(X, "cpu", "bfloat16"),
    "cpu streamed": lambda X, folder: streamed(write_npy(X, folder, ml_dtypes.bfloat16), "cpu"),
    "cuda tensor float32": lambda X, folder: tensor(X, "cuda", "float32"),
    "cuda tensor float16": lambda X, folder: tensor(X, "cuda", "float16"),
    "cuda moved": lambda X, folder: torch_on("cuda") and as_rows(X, device="cuda"),
    "cuda streamed": lambda X, folder: streamed(memory_map(X, folder, np.float16), "cuda"),
    "dask array without a cluster": lambda X, folder: dask_array(X),
}
KINDS = [*LOCAL_KINDS, "cluster array", "cluster shards"]


@contextmanager
def stored(kind, X, folder, request):
    """X as a user of that kind of storage would pass it."""
    if kind in LOCAL_KINDS:
        yield LOCAL_KINDS[kind](X, folder)
        return
    cluster = request.getfixturevalue("cluster")
    if kind == "cluster array":
        with client_of(cluster):
            yield dask_array(X)
        return
    with on_cluster(write_parquet(X, folder, np.float32), cluster.scheduler_address) as rows:
        yield rows
