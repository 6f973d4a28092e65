import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_iris
from support.torch_threads import one_torch_thread  # noqa: F401

from linlens import Hyperplane, InputError, LinearModel, LinearSVM, LogisticRegression, pool

torch = pytest.importorskip("torch")
from linlens.torch import AttentionPool, LinearSVMHead, Pool, svm_objective, to_linear  # noqa: E402

X, Y = load_iris(return_X_y=True)


pytestmark = pytest.mark.usefixtures("one_torch_thread")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("y", "loss"), [(Y == 2, "hinge"), (Y, "squared_hinge")])
def test_gradient_descent_approaches_the_certified_objective(y, loss):
    problem, x = {"C": 2, "loss": loss, "reduction": "mean"}, torch.tensor(X - X.mean(0))
    svm = LinearSVM(**problem).fit(x, y)
    head = LinearSVMHead(4, len(svm.classes_), dtype=torch.float64)
    descent = torch.optim.SGD(head.parameters(), lr=0.05, momentum=0.8)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(descent, 400)
    for _ in range(400):
        descent.zero_grad()
        objective = svm_objective(head(x), y, head.weight, **problem)
        objective.backward()
        descent.step()
        schedule.step()
    assert svm.certificate_.dual * (1 - 1e-14) <= objective.item() <= svm.certificate_.primal * (1 + 1e-4)
    assert head.predict(x).tolist() == svm.predict(x).tolist()
    np.testing.assert_allclose(
        head.signed_distance(x).detach().squeeze(1), Hyperplane.from_model(head).signed_distance(x)
    )


@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize("y", [np.where(Y == 1, 1, -1), (Y == 1).astype(np.uint8), Y[:, None]])
def test_the_objective_is_the_estimators(y, reduction):
    weights = np.random.default_rng(0).random(150)
    svm = LinearSVM(C=3, reduction=reduction).fit(X, y.ravel(), weights)
    layer = to_linear(svm, dtype=torch.float64)
    found = svm_objective(
        layer(torch.tensor(X)), y, layer.weight, C=3, reduction=reduction, sample_weight=weights
    )
    assert found.item() == pytest.approx(svm.certificate_.primal, rel=1e-10)


def test_the_objective_does_not_overflow_half_precision():
    scores, weight = torch.zeros(100_000).half(), torch.tensor([300.0, 400.0]).half()
    assert svm_objective(scores, torch.ones(100_000), weight).item() == 125_000 + 100_000


@pytest.mark.parametrize(
    ("shape", "y", "options", "message"),
    [
        ((2, 1), [0, 2], {}, "0 and 1, or -1 and 1"),
        ((3, 1), [-1, 0, 1], {}, "0 and 1, or -1 and 1"),
        ((2, 3), [0, 3], {}, "0 to 2"),
        ((2, 1), [0], {}, "for 1 labels"),
        ((2, 1), ["a", "b"], {}, "not numeric"),
        ((2, 1), [0, 1], {"C": np.inf}, "finite C"),
        ((2, 1), [0, 1], {"sample_weight": [1, -1]}, "none negative"),
    ],
)
def test_objective_refusals(shape, y, options, message):
    with pytest.raises(InputError, match=message):
        svm_objective(torch.zeros(shape), y, torch.zeros(shape[1], 4), **options)


@pytest.mark.parametrize("model", [LogisticRegression(), LinearModel(LinearSVM(), scale="standard")])
def test_to_linear_gives_the_same_scores(model):
    state, layer = torch.get_rng_state(), to_linear(model.fit(X, Y))
    assert type(layer) is torch.nn.Linear
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_allclose(layer(torch.tensor(X).float()).detach(), model.decision_function(X), atol=1e-5)


def test_to_linear_refuses_a_curved_model():
    with pytest.raises(InputError, match="not linear"):
        to_linear(LinearModel(LinearSVM(), degree=2).fit(X, Y))


def test_attention_starts_as_the_mean_and_ignores_padding():
    x, mask = torch.randn(2, 3, 4), torch.tensor([[1, 1, 0], [0, 1, 1]])
    x[mask == 0] = torch.nan
    attention = AttentionPool(4)
    torch.testing.assert_close(attention(x, mask), Pool("mean")(x, mask))
    attention(x.requires_grad_(), mask).sum().backward()
    assert attention.query.grad.isfinite().all()
    assert (x.grad[mask == 0] == 0).all()
    assert attention(torch.full((1, 512, 4), 60_000.0).half()).tolist() == [[60_000] * 4]
    with pytest.raises(InputError, match="row 1 empty"):
        attention(x, [[1, 0, 0], [0, 0, 0]])


def test_attention_finds_the_token_that_the_mean_drowns():
    x, y, place = (
        torch.randn(300, 20, 2),
        torch.arange(300) % 2,
        (torch.arange(300), torch.randint(20, (300,))),
    )
    x[place] = torch.stack([torch.full((300,), 6.0), 2.0 * y - 1], dim=1)
    model = torch.nn.Sequential(AttentionPool(2), LinearSVMHead(2))
    adam = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(100):
        adam.zero_grad()
        svm_objective(model(x), y, model[1].weight).backward()
        adam.step()
    assert (model[1].predict(model[0](x)) == y).all()
    assert model[0].weights(x)[place].mean() > 5 / 20  # five times an even share
    assert LinearSVM().fit(pool(x, "mean"), y).score(pool(x, "mean"), y) < 0.7


def test_without_torch_the_import_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None; import linlens.torch"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "linlens.torch needs the 'torch' extra" in ended.stderr
