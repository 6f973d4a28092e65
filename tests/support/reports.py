"""Results of every kind for the report's tests, each made once, with names that try to be markup."""

from functools import cache
from html.parser import HTMLParser
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import linlens

SCRIPT = "<script>alert(1)</script>"
MATHS = r"_$\frac{x$ [red]"
COLUMNS = ["$x$", '"><img src=//a/b>', "\x1b[2J\u202e", "日本語", 'fill: #2563c9"', "{{ 7*7 }}"]


@cache
def two_classes():
    rng = np.random.default_rng(0)
    codes = np.arange(400) % 2
    X = rng.standard_normal((400, 6)) + 0.6 * codes[:, None]
    X[:, 2] *= 1000
    texts = [f"</td>{SCRIPT} & row {row}" for row in range(400)]
    options = {"nested": False, "learning_curve": True, "permutations": 19, "code_length": True}
    y = np.array([SCRIPT, MATHS])[codes]
    extras = {"versus": X[:, :2], "transfer": {SCRIPT: (X[:50] + 1, y[:50])}, "types": np.arange(400) % 40}
    return linlens.probe(X, y, feature_names=COLUMNS, texts=texts, **options, **extras)


@cache
def many_classes():
    rng = np.random.default_rng(0)
    codes = np.arange(77 * 8) % 77
    X = rng.standard_normal((77, 24))[codes] + rng.standard_normal((len(codes), 24))
    y = np.array([f"a_rather_long_name_for_intent_number_{code}" for code in codes])
    return linlens.probe(X, y, C=0.1, nested=False, tol=1e-3)


@cache
def rare_class():
    """The rare class sorts first, so the model's own score points away from it. It rises with `calls`."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 2)) * [1, 50] + [0, 400]
    y = np.where(X[:, 0] + rng.logistic(size=2000) > 2.5, SCRIPT, "stay")
    options = {"false_positive_rate": 0.02, "C": [0.1, 1], "scale": "standard"}
    return linlens.probe(X[400:], y[400:], test=(X[:400], y[:400]), feature_names=["calls", MATHS], **options)


@cache
def numeric():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120, 4))
    return linlens.probe(X, X[:, 0] + rng.standard_normal(120), loss="squared")


@cache
def inspection():
    X = np.random.default_rng(0).standard_normal((300, 6))
    X[:, 1] *= 1000
    X[:, 4] = 2
    X[10:30] = X[40:60]
    y = np.array([SCRIPT, MATHS])[np.arange(300) % 2]
    model = linlens.LinearSVM().fit(X, y)
    X[7, 3] = np.nan
    return linlens.inspect(X, y, model=model, against=X[40:100] + 5, feature_names=COLUMNS)


@cache
def sweep():
    pytest.importorskip("transformers")
    from support.tiny_models import reviews, saved_text_model

    with TemporaryDirectory() as folder:
        return linlens.sweep(str(saved_text_model(folder)), *reviews(160), cache=False)


@cache
def ledger():
    torch = pytest.importorskip("torch")
    from linlens.torch import watch

    x = torch.ones(2, 3, 4)
    with watch(x, ["batch", f"{SCRIPT}=token", "feature"], warn=False) as watched:
        torch.nn.functional.normalize(x).softmax(0)
    return watched.ledger


KINDS = [two_classes, many_classes, rare_class, numeric, inspection, sweep, ledger]


@cache
def page(kind):
    with TemporaryDirectory() as folder:
        return kind().to_html(f"{folder}/report.html").read_text(encoding="utf-8")


class Parsed(HTMLParser):
    """A page's elements, and the text that a reader sees."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag != "style":
            self.text += data

    @property
    def plots(self):
        return [attributes["data-plot"] for tag, attributes in self.elements if tag == "figure"]
