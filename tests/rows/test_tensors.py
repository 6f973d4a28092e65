import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from support.storages import features

from linlens import InputError
from linlens.errors import MissingExtraError
from linlens.rows import Gather, as_rows
from linlens.rows.views.affine import shifted

torch = pytest.importorskip("torch")
tensors = pytest.importorskip("linlens.rows.storage.tensors")

X = features(100, 6)
CPU = torch.device("cpu")


def blocks_of(rows):
    return rows.scan(lambda block: (Gather(block.matrix()),))[0]


def test_a_tensor_is_neither_copied_nor_differentiated():
    tensor = torch.tensor(X, requires_grad=True)
    (block,) = blocks_of(as_rows(tensor))
    assert block.data_ptr() == tensor.data_ptr()
    assert not block.requires_grad


def test_the_cpu_needs_no_torch():
    rows = as_rows(X, device="cpu")
    assert isinstance(blocks_of(rows)[0], np.ndarray)
    assert as_rows(rows, device=CPU) is rows


def test_autocast_does_not_reach_the_products():
    rows = as_rows(torch.tensor(X))
    with torch.autocast("cpu", torch.bfloat16):
        (gram,) = rows.scan(lambda block, R: (block.transpose_times(R),), rows.attach(X))
    assert gram.dtype == torch.float32


@pytest.mark.parametrize(("free", "resident"), [(10 * X.nbytes, True), (X.nbytes, False)])
def test_what_does_not_fit_is_streamed(monkeypatch, free, resident):
    monkeypatch.setattr(tensors, "free_bytes", lambda device: free)
    rows = tensors.rows_on(CPU, X[::-1])
    assert rows.in_memory == resident
    assert_array_equal(torch.cat(blocks_of(rows)), X[::-1])


def test_the_plan_leaves_room_for_three_copies_of_the_scores(monkeypatch):
    monkeypatch.setattr(tensors, "free_bytes", lambda device: 2 * X.nbytes + 3 * len(X) * 50 * X.itemsize)
    assert tensors.rows_on(CPU, X, outputs=50).in_memory
    assert not tensors.rows_on(CPU, X, outputs=51).in_memory


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint16, np.uint64, np.int32, np.float16, np.float64])
def test_any_real_type_moves(dtype):
    values = np.abs(X).astype(dtype)
    assert_array_equal(torch.cat(blocks_of(tensors.rows_on(CPU, values))), values)


def test_a_view_moves_with_its_transform():
    from linlens.rows.storage.adapters import RowsSource

    view = shifted(as_rows(X), np.ones(6)).select(np.arange(0, 100, 3))
    assert_array_equal(torch.cat(blocks_of(tensors.rows_on(CPU, RowsSource(view)))), X[::3] - 1)


def test_sparse_input_goes_block_by_block_or_stays():
    rows = tensors.rows_on(CPU, sparse.csr_array(X * (X > 1)))
    assert not rows.in_memory
    assert_array_equal(torch.cat(blocks_of(rows)), X * (X > 1))
    with pytest.raises(InputError, match=r"stores 0\.10% of its entries"):
        tensors.rows_on(CPU, sparse.eye_array(1000, format="csr"))
    assert_array_equal(blocks_of(as_rows(torch.tensor(X).to_sparse()))[0].toarray(), X)


@pytest.mark.parametrize(
    ("device", "message"), [("cuda", "needs a GPU"), ("mps", "float64"), ("gpu", "expected 'cpu', 'cuda'")]
)
def test_a_device_that_cannot_be_used(monkeypatch, device, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for matrix in (X, torch.tensor(X), as_rows(X)):
        with pytest.raises(InputError, match=message):
            as_rows(matrix, device=device)


def test_a_device_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "linlens.rows.storage.tensors")
    with pytest.raises(MissingExtraError, match="'torch' extra"):
        as_rows(X, device="cuda")


def test_running_out_of_memory_says_what_to_do():
    def exhaust(block):
        raise torch.cuda.OutOfMemoryError

    with pytest.raises(InputError, match=r"ran out of memory on 100 x 6 float32 rows.*streams them"):
        as_rows(torch.tensor(X)).scan(exhaust)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (torch.zeros(2, 3, 4), "pool them first"),
        (torch.zeros(2, 3, dtype=torch.complex64), "real numbers"),
        (torch.zeros(2, 3, device="meta"), "on meta"),
    ],
)
def test_tensors_that_are_not_matrices(tensor, message):
    with pytest.raises(InputError, match=message):
        as_rows(tensor)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="PyTorch before 2.9 has one switch")
@pytest.mark.parametrize(("own", "after"), [("none", "ieee"), ("tf32", "tf32")])
def test_a_switch_of_precision_still_inherits_after_a_pass_or_keeps_its_own_value(own, after):
    matmul = torch.backends.cuda.matmul
    before = torch.backends.fp32_precision, matmul.fp32_precision
    try:
        torch.backends.fp32_precision, matmul.fp32_precision = "tf32", own
        as_rows(torch.ones(4, 2)).dense("float32")
        assert torch.backends.fp32_precision == "tf32"
        torch.backends.fp32_precision = "ieee"
        assert matmul.fp32_precision == after
    finally:
        torch.backends.fp32_precision, matmul.fp32_precision = before
