"""Whatever numbers come, there is a report: no exception, no warning from NumPy, and strict JSON."""

import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse
from support.inspecting import assert_same, faults, gaussian

from linlens import inspect

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

AWKWARD = {
    "one row": (gaussian(1, 5), []),
    "one column": (gaussian(50, 1), []),
    "one value": (np.ones((1, 1)), []),
    "constant": (np.full((20, 5), 0.1), ["direction_collapse"]),
    "zeros": (np.zeros((20, 5)), ["zero_rows"]),
    "empty sparse": (sparse.csr_array((20, 5000)), ["zero_rows"]),
    "all NaN": (np.full((20, 5), np.nan), ["non_finite"]),
    "offset": (gaussian(50, 5) + 1e12, ["direction_collapse"]),
    "huge": (gaussian(50, 40) * 1e100, []),
    "too huge": (gaussian(50, 5) * 1e200, ["non_finite"]),
    "tiny": (gaussian(50, 40) * 1e-200, ["norm_collapse"]),
    "bfloat16": (gaussian(50, 40).astype(ml_dtypes.bfloat16), []),
    "int8": ((40 * gaussian(50, 40)).clip(-128, 127).astype(np.int8), []),
    "bits": (gaussian(50, 40) > 0, []),
    "one-hot": (np.eye(30), []),
    "lists": (gaussian(3, 4, 5).tolist(), []),
}


def reported(*arguments, **options):
    inspection = inspect(*arguments, **options)
    json.dumps(inspection.to_dict(), allow_nan=False)
    assert inspection.description.split()[0] in str(inspection)
    return inspection


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_gets_the_right_report(name):
    X, expected = AWKWARD[name]
    assert faults(reported(X)) == expected
    shape = np.shape(X)
    reported(X, np.arange(shape[0]) % 2, against=X, model=(np.ones(shape[-1]), 0.0))


VALUES = st.sampled_from([0.0, -0.0, 1.0, -2.5, 1e-170, 5e-324, 1e-9, 1e9, 1e139, 1e300, np.nan, np.inf])
SHAPES = st.tuples(
    st.sampled_from([1, 2, 6, 30]), st.sampled_from([(), (1,), (9,)]), st.sampled_from([1, 2, 5, 33])
)


@settings(max_examples=80)
@given(st.data(), SHAPES, st.booleans())
def test_any_mix_of_extreme_values(data, parts, thin):
    shape = (parts[0], *parts[1], parts[2])
    X, other = (data.draw(arrays.arrays(float, shape, elements=VALUES)) for _ in range(2))
    with np.errstate(all="ignore"):
        X = X * gaussian(*shape) if data.draw(st.booleans()) else X
    given = sparse.csr_array(X) if thin and X.ndim == 2 else X
    inspection = reported(given, np.arange(len(X)) % 3, against=other)
    assert inspection.statistics.nan_values == np.isnan(X).sum()
    assert inspection.statistics.zero_rows == np.all(X == 0, axis=-1).sum()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_give_what_arrays_do(dtype):
    torch = pytest.importorskip("torch")
    X = torch.tensor(gaussian(12, 30, 40)).to(getattr(torch, dtype))
    X[3, 4, 5], X[5, 5], X[6, 6], X[:, 0, 2] = torch.nan, 0, X[7, 7], 500
    y, mask = torch.arange(12) % 2, torch.arange(30) < torch.arange(18, 30)[:, None]
    plain = X.float().numpy().astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    expected = inspect(plain, y.numpy(), mask=mask.numpy(), against=plain[:2] * 1)
    assert_same(inspect(X.requires_grad_(), y, mask=mask, against=X[:2]).to_dict(), expected.to_dict())


def test_a_dask_array_gives_what_an_array_does():
    dask_array = pytest.importorskip("dask.array")
    X, y = gaussian(40, 10, 40), np.arange(40) % 2
    X[::2, 7:] = 0
    assert_same(inspect(dask_array.from_array(X, chunks=(9, 10, 40)), y).to_dict(), inspect(X, y).to_dict())
