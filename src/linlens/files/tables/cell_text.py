"""Cells as text. Model files hold these spellings as classes and categories, so they never change."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linlens.errors import InputError
from linlens.files.tables.arrow_cells import TEXT, Cells, replaced, stripped, without_nan

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Before the year 2 and from 2100 on, a zone's offset stays as it was. In seconds from the epoch.
_ZONE_RULES_SPAN = (-62_104_060_800, 4_102_444_800)


def to_text(cells: Cells) -> Cells:
    kind = cells.type
    if pa.types.is_floating(kind):
        return _floats(cells)
    if pa.types.is_decimal(kind):
        return pa.array([None if cell is None else f"{cell:f}" for cell in cells.to_pylist()], TEXT)
    if pa.types.is_duration(kind):
        seconds = pa.array(np.asarray(cells) / np.timedelta64(1, "s"), from_pandas=True)
        return replaced(_floats(seconds), ".+", r"\0 s")
    if pa.types.is_time(kind):
        return replaced(cells.cast(TEXT), r"\.0*$|(\.[0-9]*[1-9])0*$", r"\1")
    if pa.types.is_temporal(kind):
        text = _zoned(cells) if getattr(kind, "tz", None) else cells.cast(TEXT)
        return replaced(text, "^[0-9]{5}", r"+\0")
    return cells.cast(TEXT)


def to_name(cells: Cells) -> Cells:
    """3 and 3.0 are one category or identifier, whichever format holds them, and a NaN is none."""
    return replaced(stripped(to_text(without_nan(cells))), r"^(-?[0-9]+)\.0$", r"\1")


def _floats(cells: Cells) -> Cells:
    """With a point, and with an exponent only outside 1e-5 to 1e16, or in float32 1e-6 to 1e13."""
    values = np.asarray(cells)
    text = replaced(replaced(cells.cast(TEXT), "^-?[0-9]+$", r"\0.0"), "^-?nan$", "NaN")
    low, high = (1e-5, 1e16) if values.itemsize == 8 else (1e-6, 1e13)
    size = np.abs(values)
    between = ((size >= 1e-6) & (size < low)) | ((size >= 1e10) & (size < high))  # Arrow's lines, and ours
    spelled = [
        np.format_float_positional(x, trim="0")
        if abs(x) > 1
        else np.format_float_scientific(x, None, trim="-", exp_digits=1)
        for x in values[between]
    ]
    return pc.replace_with_mask(text, between, pa.array(spelled, TEXT))


def _zoned(cells: Cells) -> Cells:
    """The local time and its offset. Arrow's own zones have no summer time after 2037."""
    zone, utc = _zone(cells.type.tz), cells.cast(pa.timestamp(cells.type.unit))
    seconds = np.asarray(utc).astype("datetime64[s]").astype(np.int64).clip(*_ZONE_RULES_SPAN)
    moments = (_EPOCH + timedelta(seconds=one) for one in seconds.tolist())
    offsets = pa.array([moment.astimezone(zone).utcoffset() for moment in moments], pa.duration("s"))
    minutes = np.asarray(offsets) / np.timedelta64(1, "m")
    distinct, codes = np.unique(np.copysign(np.floor(abs(minutes) + 0.5), minutes), return_inverse=True)
    suffixes = [f"{'+-'[one < 0]}{abs(one) // 60:02.0f}:{abs(one) % 60:02.0f}" for one in distinct.tolist()]
    local = pc.add(utc, offsets).cast(TEXT)
    return pc.binary_join_element_wise(local, pa.array(suffixes, TEXT).take(codes), pa.scalar("", TEXT))


def _zone(name: str) -> tzinfo | None:
    try:
        if name[0] in "+-":
            return datetime.strptime(name, "%z").tzinfo
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"A column has the time zone {name!r}; expected one like 'Europe/Paris' or '+01:00'. "
            "Export it again in UTC."
        ) from None
