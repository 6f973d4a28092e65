import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from linlens import InputError, compare, normalize
from linlens.geometry.vectors import lengths

torch = pytest.importorskip("torch")


@pytest.fixture(params=[np.asarray, torch.as_tensor], ids=["numpy", "torch"])
def kind(request):
    return request.param


def test_distances_survive_an_offset(cases, kind):
    X = kind(np.load(cases / "offset_line_f32.npy"))
    found = compare(X, X[0])
    assert found.distance.tolist() == list(range(30))
    assert (type(found.distance), found.distance.dtype) == (type(X), X.dtype)
    right = 45 - np.degrees(np.arctan2(30_000, 30_000 + np.arange(30)))
    np.testing.assert_allclose(found.angle_degrees, right, rtol=1e-6, atol=1e-12)


def test_half_precision_does_not_overflow(cases, kind):
    X = kind(np.load(cases / "norms_f16.npy"))
    assert lengths(X).tolist() == [500, 0, 80_000]
    with pytest.raises(InputError, match="zero vector at row 1"):
        normalize(X)
    unit = normalize(X[[0, 2]])
    assert unit.dtype == X.dtype
    np.testing.assert_array_equal(unit, np.float16([[0.6, 0.8]] * 2))
    with pytest.warns(RuntimeWarning, match="row 1"):
        found = compare(X, X[2])
    assert found.undefined == (1,)
    np.testing.assert_array_equal(found.cosine, [1, np.nan, 1])
    assert found.distance.tolist() == [79_500, 80_000, 0]
    assert found.dot.tolist() == [4e7, 0, 6.4e9]


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e-10), ("f4", 1e-40), ("f8", 1e-300), ("f8", 1e150)])
def test_no_epsilon_spoils_the_cosine(kind, dtype, scale):
    x = kind((np.array([3, 4]) * scale).astype(dtype))
    assert (float(compare(x, x).cosine), float(compare(x, x).angle_degrees)) == (1, 0)
    assert (float(compare(x, -x).cosine), float(compare(x, -x).angle_degrees)) == (-1, 180)
    np.testing.assert_allclose(normalize(x), [0.6, 0.8], rtol=1e-5)


def test_the_cosine_of_zero_is_undefined():
    with pytest.warns(RuntimeWarning, match="zero vector"):
        found = compare((0, 0), (0, 0))
    assert np.isnan(found.cosine)
    assert found.to_dict()["angle_degrees"] is None


def test_small_integers(kind):
    found = compare(kind(np.int8([-128, 127])), kind(np.int8([127, -128])))
    assert float(found.dot) == -2 * 128 * 127
    assert float(found.distance) == pytest.approx(255 * 2**0.5)
    np.testing.assert_allclose(normalize(kind(np.uint8([150, 200]))), [0.6, 0.8])


def test_bfloat16():
    for x in (np.array([3, 4], ml_dtypes.bfloat16), torch.tensor([3, 4]).bfloat16()):
        assert normalize(x).dtype == x.dtype
        assert float(compare(x, [1, 0]).cosine) == pytest.approx(0.6)


@given(st.integers(0, 10**6))
def test_every_pair_agrees_with_the_textbook(seed):
    rng = np.random.default_rng(seed)
    A, B = rng.normal(size=(4, 5)), rng.normal(size=(3, 5))
    found = compare(A[:, None], B)
    cosine = A @ B.T / np.outer(np.linalg.norm(A, axis=1), np.linalg.norm(B, axis=1))
    np.testing.assert_allclose(found.dot, A @ B.T, atol=1e-14)
    np.testing.assert_allclose(found.cosine, cosine, atol=1e-14)
    np.testing.assert_allclose(found.angle_degrees, np.degrees(np.arccos(cosine)))
    assert (compare(A, A * rng.random()).cosine <= 1).all()


def test_gradients():
    a, b = torch.randn(2, 3, 4, generator=torch.manual_seed(0), dtype=torch.float64)
    measures = lambda a, b: tuple(vars(compare(a, b)).values())[:4]  # noqa: E731
    assert torch.autograd.gradcheck(measures, (a.requires_grad_(), b.requires_grad_()))
    assert torch.autograd.gradcheck(lambda x: normalize(x, axis=0), (a,))
    sum(measures(a, a.detach())).sum().backward()
    assert a.grad.isfinite().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: compare([1, 2], [1]), "same number of coordinates"),
        (lambda: compare(np.ones((2, 3)), np.ones((4, 3))), "every pair"),
        (lambda: compare(1, 2), "expected vectors"),
        (lambda: normalize([1j]), "real numbers"),
        (lambda: normalize(["a"]), "real numbers"),
        (lambda: normalize([[1], [1, 2]]), "not an array"),
        (lambda: normalize([1], axis=1), "axis 1"),
        (lambda: normalize(sparse.eye_array(2)), "sparse"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()
