import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linlens import InputError, pool

torch = pytest.importorskip("torch")


@pytest.fixture(params=[np.asarray, torch.as_tensor], ids=["numpy", "torch"])
def kind(request):
    return request.param


def test_half_precision_sum_does_not_overflow(cases, kind):
    case = np.load(cases / "pool_f16.npz")
    x = kind(case["hidden"])
    pooled = pool(x, "mean", mask=kind(case["mask"]))
    assert (type(pooled), pooled.dtype, pooled.tolist()) == (type(x), x.dtype, [[200, 200]])


def test_padding_on_either_side_and_nan_under_it(cases, kind):
    case = np.load(cases / "pool_masks.npz")
    with pytest.raises(InputError, match="row 2 empty"):
        pool(kind(case["hidden"]), "mean", mask=case["mask"])
    x, mask = kind(case["hidden"][[0, 1, 3]]), case["mask"][[0, 1, 3]]
    assert pool(x, "mean", mask=mask).tolist() == [[2, 3], [6, 7], [2, 3]]
    assert pool(x, "first", mask=mask).tolist() == [[1, 2], [5, 6], [1, 2]]
    for how in ("last", "max", 1, "-1"):
        assert pool(x, how, mask=mask).tolist() == [[3, 4], [7, 8], [3, 4]]


@given(st.integers(0, 10**6), st.sampled_from(["mean", "max", "first", "last", 1, -2]))
def test_pooling_equals_that_of_the_real_tokens_alone(seed, how):
    rng = np.random.default_rng(seed)
    mask = rng.permuted(np.arange(6) < rng.integers(2, 7, (4, 1)), axis=1)
    x = np.where(mask[..., None], rng.normal(size=(4, 6, 3)) - 5, np.nan)
    alone = [row[kept] for row, kept in zip(x, mask, strict=True)]
    index = {"first": 0, "last": -1}.get(how, how)
    right = [getattr(tokens, how)(0) if how in ("mean", "max") else tokens[index] for tokens in alone]
    np.testing.assert_allclose(pool(x, how, mask=mask), right)
    np.testing.assert_allclose(pool(torch.tensor(x), how, mask=mask), right)


def test_small_integers(kind):
    x = kind(np.array([[[127], [126], [-128]]], np.int8))
    assert pool(x, "mean", mask=[[1, 1, 0]]).tolist() == [[126.5]]
    assert pool(x, "max", mask=[[0, 0, 1]]).tolist() == [[-128]]


def test_large_offsets_and_values(kind):
    x = (30_000 + np.random.default_rng(0).random((2, 20_000, 3))).astype(np.float32)
    np.testing.assert_allclose(pool(kind(x), "mean"), x.mean(1, dtype=float), rtol=2e-7)
    assert pool(kind(np.full((1, 4, 1), 2.0**127, np.float32)), "mean").tolist() == [[2.0**127]]


@pytest.mark.parametrize("how", ["mean", "max", "last"])
def test_bfloat16(how):
    x, mask = np.full((1, 1000, 2), 3.0), np.ones((1, 1000))
    for narrow in (x.astype(ml_dtypes.bfloat16), torch.tensor(x).bfloat16()):
        pooled = pool(narrow, how, mask=mask)
        assert (pooled.dtype, pooled.tolist()) == (narrow.dtype, [[3, 3]])


@pytest.mark.parametrize("how", ["mean", "max", "first", "last"])
def test_gradient_reaches_real_tokens_only(how):
    x = torch.tensor([[[np.nan], [1.0], [2.0]]], requires_grad=True)
    pool(x, how, mask=[[0, 1, 1]]).sum().backward()
    assert (x.grad[0, 0].item(), x.grad.sum().item()) == (0, 1)


def test_there_is_no_default():
    with pytest.raises(TypeError):
        pool(np.ones((1, 2, 3)))


@pytest.mark.parametrize(
    ("shape", "how", "mask", "message"),
    [
        ((2, 3), "mean", None, r"expected \[batch, token, feature\]"),
        ((2, 0, 4), "mean", None, "at least one token"),
        ((2, 3, 4), "cls", None, "expected 'mean'"),
        ((2, 3, 4), True, None, "expected 'mean'"),
        ((2, 3, 4), 3, None, "no token 3 among 3"),
        ((2, 3, 4), 1, [[1, 1, 0], [0, 1, 0]], "no token 1 in row 1"),
        ((2, 3, 4), "mean", np.ones((3, 2)), r"expected \(2, 3\)"),
        ((1, 2, 4), "mean", [[0, -np.inf]], "additive"),
    ],
)
def test_refusals(kind, shape, how, mask, message):
    with pytest.raises(InputError, match=message):
        pool(kind(np.ones(shape)), how, mask=mask)
