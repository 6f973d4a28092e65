"""What every experiment shares: copies, groups, row numbers, and one way to judge held-out rows."""

import json

import numpy as np
import pytest
from scipy import stats

import linlens
from linlens.cli import main

FIXED = {"C": 1, "scale": "none", "inspect": False, "controls": False}


def shifted(rng, count, shift=0.0, signal=5.0):
    y, X = np.arange(count) % 2, rng.normal(size=(count, 5))
    X[:, 0] += signal * y + shift
    return X, y


def codes(result):
    return {finding.code for finding in result.findings if finding.at_least("warning")}


def test_a_transfer_set_is_judged_as_a_test_set_is():
    rng = np.random.default_rng(0)
    train, test, other = shifted(rng, 1000), shifted(rng, 200), shifted(rng, 200, shift=6)
    other[0][:20], other[1][:20] = train[0][:20], train[1][:20]
    options = {"scoring": "auroc", "false_positive_rate": 0.05, **FIXED}
    moved = linlens.probe(*train, test=test, transfer={"other": other}, **options)
    tested, (entry,) = linlens.probe(*train, test=other, **options), moved.transfer
    assert (entry.metric, entry.score, entry.baseline) == ("auroc", pytest.approx(tested.test.auroc), 0.5)
    assert (entry.threshold, entry.verdict) == (tested.threshold, tested.verdict)
    assert codes(moved) == codes(tested) == {"threshold_missed", "overlap"}
    assert all("Transfer set 'other'" in finding.message for finding in moved.findings)


def grouped(rng, count, size, start, signal):
    X, y = shifted(rng, count * size, signal=signal)
    return X, y, start + np.repeat(np.arange(count), size)


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize(("count", "code"), [(9, "no_evidence"), (10, "accessible"), (13, "accessible")])
def test_ten_groups_that_are_all_right_are_one_in_a_thousand(count, size, code):
    rng = np.random.default_rng(0)
    X, y, groups = grouped(rng, 50, size, 0, 20)
    result = linlens.probe(X, y, groups=groups, test=grouped(rng, count, size, 1000, 20), **FIXED)
    assert (result.test.accuracy, result.verdict.code) == (1.0, code)


def test_contrast_pairs_are_judged_by_the_exact_signed_rank_test():
    rng, seen = np.random.default_rng(0), set()
    X, y, groups = grouped(rng, 50, 2, 0, 3)
    for signal in np.linspace(0.5, 2.5, 12):
        result = linlens.probe(X, y, groups=groups, test=grouped(rng, 18, 2, 1000, signal), **FIXED)
        leads = np.diff(result.predictions.scores.reshape(-1, 2))[:, 0]
        is_rejected = stats.wilcoxon(leads, alternative="greater", method="exact").pvalue <= 0.001
        assert result.verdict.is_claim == is_rejected
        seen.add(bool(is_rejected))
    assert seen == {False, True}


@pytest.mark.parametrize(("label", "figure"), [(0, "false-positive rate"), (1, "recall")])
def test_a_test_set_of_one_class_gets_its_rate_and_no_verdict(label, figure, tmp_path):
    rng = np.random.default_rng(0)
    train, (X, y) = shifted(rng, 300, signal=2), shifted(rng, 400, signal=2)
    result = linlens.probe(*train, test=(X[y == label], y[y == label]), C=1)
    flagged = result.model.predict(X[y == label]).mean()
    assert result.verdict.code == "cannot_tell"
    assert f"The {figure} is {flagged:.3f}" in str(result)
    assert result.test.false_positive_rate == (None if label else flagged)
    assert "no evidence" not in result.to_html(tmp_path / "report.html").read_text().lower()


def test_rows_keep_their_numbers_in_the_file_when_others_are_dropped(tmp_path, capsys):
    X, y = shifted(np.random.default_rng(0), 200, signal=12)
    y[150], X[170, 1:] = 1 - y[150], 1e6
    lines = [",".join(map(str, [*row, label])) for row, label in zip(X.tolist(), y.tolist(), strict=True)]
    lines[:7] = ["1,,1,1,1,0"] * 7
    (path := tmp_path / "t.csv").write_text("\n".join(["a,b,c,d,e,y", *lines]))

    def printed(command, *flags):
        main([command, str(path), "--label", "y", "--missing", "drop", "--json", *flags])
        return json.loads(capsys.readouterr().out)

    probed = printed("probe", "--features", "a,b,c,d,e", "-C", "1", "--scale", "unit")
    assert 150 in [row["row"] for row in probed["notable_rows"] if row["why"] == "most wrong"]
    assert [170] in [finding["rows"] for finding in probed["findings"]]
    assert printed("review")["suspects"][0]["row"] == 150


def patients(rng, centres, labels, count, noise):
    """Rows that tell whose they are, and nothing about the label beyond that."""
    who = np.sort(rng.integers(0, len(centres), count))
    X = (centres[who] + noise * rng.normal(size=(count, centres.shape[1]))).astype(np.float32)
    return X, labels[who], np.array([f"p{one}" for one in who])


def claims(experiment, X, y, groups=None, test=None):
    """Whether it finds the label, and the codes of its warnings. The network has learned every row."""
    if experiment == "review":
        return linlens.review(X, y, groups=groups, C=1).accuracy > 0.75, set()
    if experiment == "probe":
        result = linlens.probe(X, y, groups=groups, test=test, **FIXED)
    elif experiment == "probe_many":
        test = test and (test[0], {"y": test[1]}, *test[2:])
        result = linlens.probe_many(X, {"y": y}, groups=groups, test=test, **FIXED).results["y"]
    else:
        torch = pytest.importorskip("torch")
        head = linlens.LogisticRegression().fit(X, y)
        net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 2, bias=False))
        net[0].weight.data, net[0].bias.data = torch.eye(64), torch.zeros(64)
        net[1].weight.data = torch.tensor(np.r_[-head.coef_, head.coef_]).float()
        test = test and (torch.from_numpy(test[0]), *test[1:])
        result = getattr(linlens, experiment)(
            net, torch.from_numpy(X), y, groups=groups, test=test, layers=["0"]
        )
    return result.verdict.is_claim, codes(result) if hasattr(result, "findings") else set()


@pytest.mark.parametrize("experiment", ["probe", "probe_many", "review", "sweep", "intervene"])
def test_all_experiments_treat_copies_and_groups_alike(experiment):
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(size=(60, 64)), rng.permutation(60) % 2
    X, y, groups = patients(rng, centres, labels, 600, noise=0.3)
    assert claims(experiment, X, y)[0], "without the groups, a patient is recognised"
    assert not claims(experiment, X, y, groups)[0]
    copies = patients(rng, centres, labels, 600, noise=0)[:2]
    assert not claims(experiment, *copies)[0]
    if experiment == "review":  # it takes no test set
        return
    shared = claims(experiment, X, y, groups, patients(rng, centres, labels, 200, noise=0.3))
    repeated = claims(experiment, X, y, test=(X[::3], y[::3]))
    assert not shared[0]
    assert not repeated[0]
    assert experiment == "intervene" or ("shared_groups" in shared[1] and "overlap" in repeated[1])
