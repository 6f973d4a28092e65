import pickle
import tempfile

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file
from support.memory import traced
from support.storages import features, shards_in, write_npy, write_parquet, write_safetensors
from threadpoolctl import threadpool_limits

from linlens import InputError
from linlens.rows import as_rows
from linlens.rows.storage.local import widen
from linlens.rows.storage.shards import open_shards
from linlens.rows.views.affine import moments

X = features(200, 5)


@pytest.fixture(scope="module", params=[write_npy, write_safetensors, write_parquet])
def shards(request, tmp_path_factory):
    return request.param(X, tmp_path_factory.mktemp("shards"), np.float32)


@given(rows=st.slices(200) | st.integers(-200, 199) | st.lists(st.integers(-200, 199)))
def test_shards_index_like_an_array(shards, rows):
    assert_array_equal(shards[rows], X[rows], strict=True)
    assert_array_equal(shards[rows, 1:3], X[rows, 1:3], strict=True)


def test_masks_and_rows_out_of_range(shards):
    assert_array_equal(shards[X[:, 0] > 0], X[X[:, 0] > 0])
    with pytest.raises(IndexError, match="below 200"):
        shards[[200]]


def test_shards_pickle_as_paths_and_split_into_runs(shards):
    shards[:]
    frozen = pickle.dumps(shards)
    assert X[100].tobytes() not in frozen
    assert_array_equal(np.asarray(pickle.loads(frozen)), X)
    runs = shards.split(70)
    assert max(map(len, runs)) <= 70
    assert_array_equal(np.concatenate(runs), X)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_precision_value_widens_exactly(dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(dtype).reshape(256, 256)
    for layout in (halves, halves.T, halves[::2]):
        assert_array_equal(widen(layout), layout.astype(np.float32), strict=True)
        assert_array_equal(np.signbit(widen(layout)), layout.view(np.int16) < 0)


def test_a_pass_over_a_large_file_holds_a_few_blocks(tmp_path):
    large = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float16, (100_000, 512))
    large[7] = 100_000 / 1024
    expected = float(large[7, 0]) / 50_000
    rows = as_rows(shards_in(tmp_path)).select(np.arange(1, 100_000, 2))
    widen(large[:1])  # loading Numba is not the pass's memory
    with traced() as memory, threadpool_limits(1):
        found = moments(rows)
    assert found.mean == pytest.approx(expected)
    assert memory.peak < large.nbytes / 4
    assert (rows.dtype, rows.in_memory) == ("float16", False)


def test_mixed_types_layouts_and_formats(tmp_path):
    np.save(tmp_path / "0.npy", np.asfortranarray(X[:50]).astype(">f4"))
    np.save(tmp_path / "1.npy", X[50:90].astype(np.float16))
    save_file({"hidden": X[90:].astype(ml_dtypes.bfloat16)}, tmp_path / "2.safetensors")
    assert_array_equal(shards_in(tmp_path)[:], X, strict=True)


def test_more_shards_than_file_descriptors(tmp_path):
    resource = pytest.importorskip("resource")
    for row in range(600):
        np.save(tmp_path / f"{row:03}.npy", np.full((1, 2), row))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (400, limits[1]))
    try:
        assert_array_equal(shards_in(tmp_path)[:, 0], np.arange(600))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_token_axes_are_kept_for_pooling(tmp_path):
    tokens = write_npy(X.reshape(50, 4, 5), tmp_path, np.float32)
    assert_array_equal(tokens[10:20, -1], X.reshape(50, 4, 5)[10:20, -1])
    with pytest.raises(InputError, match="pool them first"):
        as_rows(tokens)


def test_bfloat16_case(cases):
    assert open_shards([cases / "bf16.safetensors"])[:].tolist() == [[1.5, -2.25], [2.0**100, 0.15625]]


def test_parquet_columns_stand_side_by_side(tmp_path):
    table = pa.table(
        {"a": [1, None], "v": [[2.0, 3.0], [4.0, None]], "flag": [True, False], "text": ["x", "y"]}
    )
    pq.write_table(table, tmp_path / "t.parquet")
    found = shards_in(tmp_path, key=["flag", "v", "a"])[:]
    assert_array_equal(found, [[1, 2, 3, 1], [0, 4, np.nan, np.nan]])
    with pytest.raises(InputError, match=r"'text' .* has type string"):
        shards_in(tmp_path, key="text")
    with pytest.raises(InputError, match="no column 'w'"):
        shards_in(tmp_path, key="w")


@pytest.mark.parametrize(("name", "message"), [("null_row", r"Row 1 .* is null"), ("ragged", "has length")])
def test_parquet_rows_that_are_not_vectors(cases, name, message):
    with pytest.raises(InputError, match=message):
        open_shards([cases / f"{name}.parquet"])[:]


def test_no_room_to_decode(tmp_path, monkeypatch):
    shards = write_parquet(X, tmp_path, np.float32)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(InputError, match="Set TMPDIR"):
        shards[:]


@pytest.mark.parametrize("write", [write_npy, write_safetensors, write_parquet])
@pytest.mark.parametrize("kept_bytes", [0, 20, -30])
def test_a_truncated_shard_is_named(tmp_path, write, kept_bytes):
    path = write(X, tmp_path, np.float32).paths[-1]
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=f"{path.name} cannot be read"):
        shards_in(tmp_path)


def test_folders_that_are_not_one_matrix(tmp_path):
    np.save(tmp_path / "a.npy", X[:0])
    with pytest.raises(InputError, match="holds no rows"):
        shards_in(tmp_path)
    np.save(tmp_path / "a.npy", X)
    np.save(tmp_path / "b.npy", X[:, :3])
    with pytest.raises(
        InputError, match=r"b.npy holds float32 \[200, 3\], but .*a.npy holds float32 \[200, 5\]"
    ):
        shards_in(tmp_path)
    save_file({"first": X, "second": X}, tmp_path / "c.safetensors")
    with pytest.raises(InputError, match="no tensor 'X'"):
        open_shards([tmp_path / "c.safetensors"])
