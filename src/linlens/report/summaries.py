"""Each kind of finding in a few words, for where its message has no room."""

from __future__ import annotations

import re

from linlens.records.finding import Finding
from linlens.records.text import printable

# A sentence ends where the next one starts with a capital or a figure, outside any quoted name.
_SENTENCE = re.compile(r"""(?:(?<!\w)'[^']*'|"[^"]*"|.)+?(?:[.?!](?= [A-Z\d])|$)""")
_SUMMARIES = {
    "conflicting_labels": "Some equal vectors have different labels.",
    "constant_features": "Some coordinates do not vary.",
    "dimension_mismatch": "The two sides have different columns.",
    "direction_collapse": "The vectors all point one way.",
    "drift": "The two sets of rows are distributed differently.",
    "duplicate_rows": "Some rows repeat an earlier one.",
    "encoder_mismatch": "The files come from different encoders.",
    "few_groups": "With so few groups the intervals are rough.",
    "few_negatives": "Too few inputs set the threshold to be sure of its rate.",
    "free_separability": "A perfect training score means nothing here.",
    "heavy_tails": "A few rows decide R^2, so it may be too high.",
    "label_leak": "One coordinate gives the label away.",
    "lone_classes": "A label with one row or group is not judged.",
    "non_finite": "Some values are NaN or infinite.",
    "norm_collapse": "The vectors are nearly zero.",
    "norm_spread": "The rows' lengths vary widely.",
    "not_certified": "The fit may not have reached its optimum.",
    "numeric_labels": "Many distinct numbers were taken for classes.",
    "one_sided_scores": "The model puts nearly all rows in one class.",
    "outlier_rows": "A few rows are far longer than the rest.",
    "overlap": "Some rows are in both sets.",
    "rank_collapse": "Few directions hold nearly all the variance.",
    "rare_classes": "Some classes have very few rows.",
    "repeated_rows": "Many rows are copies, which count once.",
    "reversed": "The probe does far worse than chance.",
    "rogue_features": "A few coordinates dominate every vector.",
    "scale_imbalance": "Some coordinates vary far more than the rest.",
    "shared_groups": "The two sets have group names in common.",
    "threshold_missed": "The false-positive rate is above its target.",
    "uneven_groups": "A few large groups dominate the scores.",
    "ungrouped_test": "The intervals ignore the test rows' groups.",
    "unmasked_padding": "Padding is counted as data.",
    "unseen_classes": "Some test labels never occur in training.",
    "weak_features": "The features are too weak to judge the labels.",
    "wrong_axis_normalization": "The wrong axis was normalised.",
    "zero_rows": "Some rows are all zero.",
}


def first_sentence(finding: Finding) -> str:
    opening = _SENTENCE.match(printable(finding.message))
    return opening[0] if opening else ""


def one_line(finding: Finding, most: int) -> str:
    """The finding's own first sentence, unless that has over `most` characters and its kind has a summary."""
    first = first_sentence(finding)
    return first if len(first) <= most else _SUMMARIES.get(finding.code, first)
