"""What an eraser leaves on rows that it never saw."""

import numpy as np
import pytest

from linlens import Eraser, InputError, leakage

RNG = np.random.default_rng(0)
Y = RNG.permutation(1200) % 2
X = RNG.standard_normal((1200, 40)) + 0.4 * Y[:, None]


def test_an_eraser_from_few_rows_leaks_and_one_from_many_does_not():
    few = leakage(Eraser("mean_projection").fit(X[:10], Y[:10]), X[200:], Y[200:])
    assert few.after.accessible
    assert few.removed < 0.5
    assert (few.probe_rows, few.test_rows) == (700, 300)
    assert "still reads the label" in str(few)
    unfitted = Eraser()
    many = leakage(unfitted, X, Y)
    assert many.before.score > 0.85
    assert many.removed > 0.7
    assert (many.probe_rows + many.test_rows, hasattr(unfitted, "mean_")) == (600, False)


def test_a_number_is_scored_by_r_squared_and_noise_has_nothing_to_remove():
    found = leakage(Eraser(), X, X[:, :5].sum(1) + 3 * RNG.standard_normal(1200))
    assert (found.before.metric, found.before.accessible) == ("r2", True)
    assert leakage(Eraser(), X, np.arange(1200) % 2).removed is None


@pytest.mark.parametrize(
    ("eraser", "y", "message"),
    [
        (Eraser().fit(X, Y), Y, "own rows"),
        ("leace", Y, "linlens.Eraser"),
        (Eraser(), np.c_[Y, Y], "one label"),
    ],
)
def test_bad_input_is_named(eraser, y, message):
    with pytest.raises(InputError, match=message):
        leakage(eraser, X, y)


def test_a_guarantee_prints_its_claim(tmp_path):
    proof = Eraser().fit(X, Y).prove(X, Y)
    assert str(proof).startswith("Nothing linear is left on these 1,200 rows")
    assert "holds" in proof.to_html(tmp_path / "proof.html").read_text(encoding="utf-8")
