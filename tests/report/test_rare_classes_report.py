import re
from dataclasses import replace

import numpy as np
import pytest
from support import reports
from support.reports import SCRIPT, Parsed

import linlens


@pytest.fixture(scope="module")
def figures():
    return reports.rare_class().figures()


def test_the_terminal_leads_with_the_rare_class_and_gives_accuracy_a_line():
    result = reports.rare_class()
    text, found = str(result), result.test.detection
    lines = [
        rf"AUROC +{found.auroc.value:.3f} +{found.auroc.interval[0]:.3f} to \S+ +0.500",
        rf"average precision +{found.average_precision.value:.3f} .* {found.share:.3f}",
        rf"recall +{result.threshold.recall:.3f}",
        rf"threshold +'<script>\S+ below {result.threshold.value:.3g}: recall {result.threshold.recall:.3f}",
        rf"accuracy +{result.test.accuracy:.3f} .* majority class {result.controls['majority'].score:.3f}",
    ]
    places = [re.search(f"^{line}", text, re.MULTILINE).start() for line in lines]
    assert places == sorted(places)


def test_the_page_leads_with_the_rare_class_and_balanced_classes_do_not():
    page = Parsed(reports.page(reports.rare_class))
    assert page.plots[:3] == ["roc", "precision_recall", "controls"]
    tiles = re.findall(r'<div class="card"><small>(\w[\w -]*\w)', reports.page(reports.rare_class))
    assert tiles[:4] == ["held-out AUROC", "average precision", "recall of", "accuracy"]
    assert f"{reports.rare_class().threshold.negatives:,} negative rows" in page.text
    assert "roc" not in Parsed(reports.page(reports.two_classes)).plots


def test_the_curves_are_those_of_the_held_out_scores(figures):
    held = reports.rare_class().predictions
    own, passes = held.labels == SCRIPT, -held.scores >= np.unique(-held.scores)[:, None]
    recall, precision = passes[:, own].mean(axis=1), (passes & own).sum(axis=1) / passes.sum(axis=1)
    for name, line, across, up in [
        ("roc", 1, passes[:, ~own].mean(axis=1), recall),
        ("precision_recall", 0, recall, precision),
    ]:
        drawn = figures[name].axes[0].lines[line].get_xydata()
        drawn = drawn[drawn[:, 0] > drawn[0, 0]]  # the left end stands for 0
        assert len(drawn) > 20
        assert np.abs(drawn[:, None] - np.column_stack([across, up])).sum(axis=2).min(axis=1).max() < 1e-12
    assert figures["path"].axes[0].get_ylabel() == "AUROC"


def test_directions_point_to_the_positive_class_and_distances_to_the_second(figures):
    for name in ("influence", "patterns"):
        (axes,) = figures[name].axes
        assert axes.get_yticklabels()[0].get_text() == "calls"
        assert axes.patches[0].get_width() > 0
        assert axes.get_xlabel().endswith(f"towards '{SCRIPT}'")
    (axes,) = figures["distances"].axes
    assert axes.get_xlabel().endswith("towards 'stay'")
    rare, common = (
        np.average(one.edges[1:], weights=one.values)
        for one in (patch.get_data() for patch in axes.patches[:4:2])
    )
    assert common > max(rare, 0)
    assert [text.get_text() for text in axes.get_legend().get_texts()][:2] == [SCRIPT, "stay"]


def test_a_class_that_is_never_predicted_has_no_precision():
    result = linlens.probe(np.random.default_rng(0).standard_normal((200, 3)), np.arange(200) < 20, C=1e-3)
    assert result.test.detection.precision is None
    assert not re.search(r"^precision|\bnan\b|n/a", str(result), re.MULTILINE)
    assert "precision_recall" in Parsed(result._repr_html_()).plots


def test_a_threshold_shows_even_where_the_test_rows_lack_the_class():
    result = reports.rare_class()
    result = replace(result, test=replace(result.test, detection=None), inspection=None, influence=None)
    assert "set for 0.02" in " ".join(str(result).split())
    assert "The threshold" in result._repr_html_()
