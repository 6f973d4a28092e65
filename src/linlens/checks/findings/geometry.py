"""Checks on the shape of the whole cloud: its scales, its direction, its rank and its lengths.

The limits separate healthy sentence embeddings (MiniLM, e5, DistilBERT) from GPT-2's hidden states. The
figures beside them are from 400 SST-2 sentences.
"""

from __future__ import annotations

import numpy as np

from linlens.checks.findings.outcomes import (
    Names,
    Outcome,
    Skipped,
    for_width,
    found,
    largest_first,
    naming,
    percent,
)
from linlens.checks.point_cloud import COSINE_ROWS, Cloud, lower_median, mean_of, row_gram
from linlens.records.finding import Remedy, figure

# With fewer coordinates, a high cosine or one strong component is ordinary: iris has 0.96 and 92%.
_FEWEST_COORDINATES = 16
# With fewer rows, deviations differ and directions agree by chance.
_FEWEST_ROWS = 4
# The top three coordinates' share of a row's squared length: at most 0.64 when healthy, 0.97 in GPT-2.
_ROGUE_COUNT = 3
_ROGUE_ENERGY = 0.8
_ROGUE_COSINE = 0.5
# The second and third are named if they have this share of the first's energy.
_ROGUE_COMPANION = 0.01
# The widest deviation over the median one: at most 6.4 when healthy, over 100 in GPT-2.
_SCALE_RATIO = 20.0
# A common word has a large deviation only because it is seldom zero, so the ranges must differ too.
_RANGE_RATIO = 10.0
_NARROW_RATIO = 100.0
# The mean cosine. DistilBERT's first token has 0.92, and more on a narrow topic.
_HIGH_COSINE = 0.95
_COLLAPSED_COSINE = 0.99
_COLLAPSED_COSINE_WHEN_NARROW = 0.9999
# The first component's share of the variance: at most 0.14 when healthy.
_TOP_SHARE = 0.5
# Or: this share of the possible directions holds all but a thousandth of the variance.
_RANK_SHARE = 0.25
_NEARLY_ALL = 0.999
# The 95th percentile of the norms over the 5th. Token norms vary more: MiniLM's have 4.3.
_NORM_SPREAD = 4.0
_TOKEN_NORM_SPREAD = 10.0
_FEWEST_FOR_SPREAD = 20


def rogue_features(cloud: Cloud, names: Names) -> Outcome:
    if cloud.width < _FEWEST_COORDINATES:
        return Skipped(f"there are fewer than {_FEWEST_COORDINATES} coordinates")
    if not len(cloud.cosines):
        return Skipped("there are no two different rows")
    unit = cloud.directions
    energy = (unit * unit).sum(axis=0) / unit.shape[0]
    top = np.argsort(-energy)[:_ROGUE_COUNT]
    cosine = mean_of(cloud.cosines)
    if energy[top].sum() <= _ROGUE_ENERGY or cosine <= _ROGUE_COSINE:
        return None
    # The mean cosine is the sum, over the coordinates, of the mean unit vector's squares.
    parts = unit.sum(axis=0) ** 2
    top = top[energy[top] > _ROGUE_COMPANION * energy[top[0]]]
    share = float(parts[top].sum() / parts.sum())
    standardized = mean_of(cloud.cosines_after(cloud.moments.mean, cloud.unit_scale))
    dropped = mean_of(cloud.cosines_after(scale=~np.isin(np.arange(cloud.width), top)))
    return found(
        "rogue_features",
        "warning",
        f"{percent(share)} of the mean cosine ({cosine:.3f}) comes from {naming('coordinate', top, names)}, "
        f"of {cloud.width:,}, so every pair of rows looks alike.",
        fix="Standardise each coordinate before comparing vectors or fitting.",
        evidence={
            "energy": energy[top].sum(),
            "cosine_share": share,
            "mean_cosine": cosine,
            "scale_ratio": cloud.scale_ratio,
            "threshold": _ROGUE_ENERGY,
        },
        features=top,
        remedies=[
            Remedy("standardise", "mean cosine", cosine, standardized),
            Remedy("drop those coordinates", "mean cosine", cosine, dropped),
        ],
    )


def scale_imbalance(cloud: Cloud, informative: np.ndarray | None, names: Names) -> Outcome:
    """`informative` marks the coordinates that are known to bear on the label."""
    if cloud.moments.count < _FEWEST_ROWS or cloud.varies.sum() < 2:
        return Skipped(f"it needs {_FEWEST_ROWS} rows and two coordinates that vary")
    ratios = cloud.deviation / cloud.median_deviation
    ranges = cloud.extent / lower_median(cloud.extent[cloud.varies])
    wide = largest_first(ratios, cloud.varies & (ratios > _SCALE_RATIO) & (ranges > _RANGE_RATIO))
    narrow = largest_first(-ratios, cloud.varies & (np.maximum(ratios, ranges) < 1 / _NARROW_RATIO))
    if len(wide):
        features, ratio, serious = wide, float(ratios[wide[0]]), True
        effect = "times the median. It outweighs the others in distances, and stalls gradient descent."
    elif len(narrow):
        useful = narrow[:0] if informative is None else narrow[informative[narrow]]
        features, serious = (useful, True) if len(useful) else (narrow, False)
        ratio = float(1 / ratios[features[0]])
        effect = "times smaller than the median. The penalty keeps a model from using it"
        effect += ", though it bears on the label." if serious else "."
    else:
        return None
    remedies = [Remedy("standardise", "scale ratio", ratio, 1.0)]
    if len(wide) and cloud.spectrum is not None:
        after = cloud.standardized_eigenvalues
        remedies.append(
            Remedy("standardise", "first component's share", cloud.spectrum.top_share, after[0] / after.sum())
        )
    return found(
        "scale_imbalance",
        "warning" if serious else "info",
        f"The standard deviation of {naming('coordinate', features, names)} is "
        f"{'up to ' * (len(features) > 1)}{figure(ratio)} {effect}",
        fix="Standardise each coordinate, with the means and deviations of the training rows.",
        evidence={
            "scale_ratio": ratio,
            "median_deviation": cloud.median_deviation,
            "largest_cosine": cloud.cosines.max() if len(cloud.cosines) else None,
            "threshold": _SCALE_RATIO if len(wide) else _NARROW_RATIO,
        },
        features=features,
        remedies=remedies,
    )


def direction_collapse(cloud: Cloud) -> Outcome:
    if cloud.width < 2 or len(cloud.norms) < 2:
        return Skipped("it needs two rows and two coordinates")
    if not cloud.extent.any():
        return found(
            "direction_collapse",
            "error",
            "Every row is the same vector: all cosines are 1, and nothing is left after centring.",
            fix="Check that the inputs reach the model, and that the position that you pool depends on them.",
            evidence={"mean_cosine": 1.0, "threshold": _COLLAPSED_COSINE},
        )
    cosine, narrow = mean_of(cloud.cosines), cloud.width < _FEWEST_COORDINATES
    if not len(cloud.cosines) or (narrow and cloud.sample.shape[0] < _FEWEST_ROWS):
        return Skipped("there are too few different rows")
    collapsed = _COLLAPSED_COSINE_WHEN_NARROW if narrow else _COLLAPSED_COSINE
    threshold = collapsed if narrow or cosine > collapsed else _HIGH_COSINE
    if cosine <= threshold:
        return None
    length = float(np.median(cloud.norms))
    varying = float(np.sqrt(cloud.moments.variance.sum()) / length)
    return found(
        "direction_collapse",
        "warning" if cosine > collapsed else "info",
        f"The vectors all point one way: the mean cosine is {cosine:.4f}, at a median norm of "
        f"{figure(length)}. The part that varies is {figure(varying)} of their length.",
        fix="Centre them before comparing. If little varies, the encoder has collapsed or ignores its input.",
        evidence={"mean_cosine": cosine, "median_norm": length, "varying": varying, "threshold": threshold},
        remedies=[Remedy("centre", "mean cosine", cosine, mean_of(cloud.centred_cosines))],
    )


def rank_collapse(cloud: Cloud, distinct_rows: int, between_classes: float) -> Outcome:
    """`between_classes` is the share of the variance that the labels explain, which is no fault."""
    spectrum = cloud.spectrum
    possible = min(int(cloud.varies.sum()), distinct_rows - 1, spectrum.rows - 1 if spectrum else 0)
    if spectrum is None or possible < 1 / _RANK_SHARE:
        return Skipped("it needs five different rows and four coordinates that vary")
    values, top = spectrum.eigenvalues, spectrum.top_share
    # Scales alone can fake a low rank, so it must hold after standardising too.
    if not (_is_low_rank(values, possible) and _is_low_rank(cloud.standardized_eigenvalues, possible)):
        return None
    rank, remedies = _rank(values), []
    few = rank <= _RANK_SHARE * possible
    if few:
        what = f"{rank:,} of {possible:,} possible directions hold{'s' * (rank == 1)} 99.9% of the variance"
        fix = "Look for a bottleneck or a collapsed encoder. No transform brings back lost directions."
    else:
        what = f"One direction holds {percent(top)} of the variance"
        fix = "Whiten the features, or remove that component."
        after = values[1] / values[1:].sum()
        remedies.append(Remedy("remove the first component", "first component's share", top, after))
    by_design = not few and between_classes > top / 2
    return found(
        "rank_collapse",
        "info" if by_design else "warning",
        f"{what}; the participation ratio is {figure(spectrum.participation_ratio)}."
        + (" Most of that variance lies between the classes." if by_design else ""),
        fix=fix,
        evidence={
            "rank": rank,
            "possible_rank": possible,
            "top_share": top,
            "participation_ratio": spectrum.participation_ratio,
            "threshold": _RANK_SHARE if few else _TOP_SHARE,
        },
        remedies=remedies,
    )


def norm_spread(cloud: Cloud, tokens: bool) -> Outcome:
    if len(cloud.norms) < _FEWEST_FOR_SPREAD or cloud.width < 2:
        return Skipped(f"it needs {_FEWEST_FOR_SPREAD} rows and two coordinates")
    low, high = np.quantile(cloud.norms, [0.05, 0.95])
    threshold = for_width(_NORM_SPREAD, cloud.width)
    if high <= threshold * low:
        return None
    agreement, after = _nearest_agreement(cloud.sample), _nearest_agreement(cloud.directions)
    return found(
        "norm_spread",
        "info" if tokens and high <= for_width(_TOKEN_NORM_SPREAD, cloud.width) * low else "warning",
        f"Norms run from {figure(low)} to {figure(high)} (5th to 95th percentile), so a dot product ranks by "
        f"length: it picks the same nearest row as the cosine for {percent(agreement)} of rows.",
        fix="Normalise each vector, unless its length means something. Sum pooling is a common cause.",
        evidence={"ratio": high / low, "nearest_agreement": agreement, "threshold": threshold},
        remedies=[Remedy("normalise", "share of nearest rows that agree", agreement, after)],
    )


def _rank(eigenvalues: np.ndarray) -> int:
    return int(np.searchsorted(np.cumsum(eigenvalues), _NEARLY_ALL * eigenvalues.sum())) + 1


def _is_low_rank(eigenvalues: np.ndarray, possible: int) -> bool:
    one_direction = possible >= _FEWEST_COORDINATES and eigenvalues[0] > _TOP_SHARE * eigenvalues.sum()
    return bool(one_direction) or _rank(eigenvalues) <= _RANK_SHARE * possible


def _nearest_agreement(sample: np.ndarray) -> float:
    """The share of rows whose largest dot product is with the row of the largest cosine."""
    dots = row_gram(sample[:COSINE_ROWS])
    lengths = np.sqrt(np.maximum(dots.diagonal(), np.finfo(float).tiny))
    np.fill_diagonal(dots, -np.inf)
    return float(np.mean(dots.argmax(axis=1) == (dots / lengths).argmax(axis=1)))
