"""What a release pickled or saved opens whole, and answers as it did. stored/make.py wrote the fixtures."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import linlens

RELEASE = Path(__file__).parent / "stored" / "49e2ba8"
NAMES = sorted(path.stem for path in RELEASE.glob("*.safetensors"))
ANSWERS = dict(np.load(RELEASE / "answers.npz"))
X = ANSWERS["X"]
GIVEN = {"pooled": ANSWERS["tokens"], "named_columns": pd.DataFrame(X, columns=["a", "b", "c"])}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture
def pickled():
    return pickle.loads((RELEASE / "estimators.pickle").read_bytes())


def assert_answers(model, name):
    given = GIVEN.get(name, X)
    if f"{name}.scores" in ANSWERS:
        assert np.array_equal(model.predict(given), ANSWERS[f"{name}.predict"])
        assert np.allclose(model.decision_function(given), ANSWERS[f"{name}.scores"], rtol=0, atol=1e-10)
    else:
        assert np.allclose(model.predict(given), ANSWERS[f"{name}.predict"], rtol=0, atol=1e-10)


def test_every_kind_of_model_is_there(pickled):
    assert len(NAMES) == 15 and set(pickled) == {*NAMES, "loaded", "hyperplane"}


@pytest.mark.parametrize("name", NAMES)
def test_a_pickle_answers_the_same_and_can_be_saved(name, pickled, tmp_path):
    assert_answers(pickled[name], name)
    linlens.save(pickled[name], tmp_path / "model.safetensors")
    assert_answers(linlens.load(tmp_path / "model.safetensors"), name)


@pytest.mark.parametrize("name", NAMES)
def test_a_model_file_holds_what_the_pickle_does(name, pickled):
    loaded = linlens.load(RELEASE / f"{name}.safetensors")
    assert_answers(loaded, name)
    ours, theirs = (model[-1] if hasattr(model, "steps") else model for model in (loaded, pickled[name]))
    assert type(ours) is type(theirs) and repr(ours) == repr(theirs)
    assert ours.certificate_ == theirs.certificate_
    for attribute in ("coef_", "intercept_", "n_iter_", "support_", "dual_coef_", "C_", "Cs_", "scores_"):
        found, wanted = getattr(ours, attribute, None), getattr(theirs, attribute, None)
        assert np.shape(found) == np.shape(wanted) and np.all(found == wanted), attribute


@pytest.mark.parametrize(("name", "labels"), [("svm", "two"), ("logistic", "three")])
def test_a_pickle_still_starts_warm(name, labels, pickled):
    model = pickled[name]
    before, cold = model.work_.steps, clone(model).fit(X, ANSWERS[labels])
    assert model.fit(X, ANSWERS[labels]).certificate_.status == "certified"
    assert np.allclose(model.coef_, cold.coef_, atol=1e-6) and before > 0


def test_a_pickled_hyperplane_and_a_pickled_loaded_model(pickled):
    assert np.allclose(pickled["hyperplane"].scores(X), ANSWERS["expanded.scores"], rtol=0, atol=1e-10)
    assert_answers(pickled["loaded"], "named_columns")
    assert [column.name for column in pickled["loaded"].choices_.columns] == ["a", "b", "c"]
