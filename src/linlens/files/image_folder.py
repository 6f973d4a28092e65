"""A folder of images or sound files, with a subfolder for each class or a table of their labels."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import numpy as np

from linlens.errors import InputError
from linlens.files import detection
from linlens.files.content import naming
from linlens.files.labels.row_values import labels_of
from linlens.files.request import LABEL_NAMES, SPLIT_NAMES, ReadRequest, listed, plain_name, quoted
from linlens.files.writing import PathLike
from linlens.records.dataset import Dataset
from linlens.records.extraction import AUDIO_SUFFIXES

SUFFIXES = (".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_KINDS = {"images": ("image", SUFFIXES), "audio": ("sound file", AUDIO_SUFFIXES)}
# Hugging Face's table beside the files, which names each in its column "file_name".
_METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def read_image_folder(path: PathLike, kind: Literal["images", "audio"] = "images") -> Dataset:
    """`paths` are the files in sorted order, `texts` their names, and `y` their classes, if they have any."""
    folder, (noun, suffixes) = Path(path).expanduser(), _KINDS[kind]
    if not folder.is_dir():
        raise InputError(f"{path} is not a folder; expected one with a subfolder of {noun}s for each class.")
    # Listed from each subfolder, so that one which is a symbolic link is followed.
    below = (file for entry in folder.iterdir() for file in (entry, *entry.rglob("*")) if not file.is_dir())
    names = sorted(file.relative_to(folder) for file in below)
    visible = [name for name in names if not any(part.startswith((".", "__MACOSX")) for part in name.parts)]
    files = [name for name in visible if name.suffix.lower() in suffixes]
    if not files:
        raise InputError(f"{path} holds no {noun}s; expected files that end in {', '.join(suffixes)}.")
    request = ReadRequest()
    tables = [name for name in visible if name.name in _METADATA_NAMES]
    y = _listed_labels(folder, tables, files, request)
    others = [
        name for name in visible if name.suffix.lower() not in suffixes and (y is None or name not in tables)
    ]
    if y is None:
        y = _folder_labels(folder, files, noun, request)
    if others:
        request.note(f"left out what is no {noun}, such as {others[0]} ({len(others):,} in all)")
    return Dataset(
        X=None,
        y=y,
        notes=tuple(request.notes),
        texts=[name.as_posix() for name in files],
        format=kind,
        paths=tuple(folder / name for name in files),
    )


def _folder_labels(folder: Path, files: list[Path], noun: str, request: ReadRequest) -> np.ndarray | None:
    """The first level of subfolders that is neither one folder around them all nor a set like "train"."""
    folders = [name.parts[:-1] for name in files]
    while any(folders):
        if loose := [name for name, parts in zip(files, folders, strict=True) if not parts]:
            raise InputError(
                f"{folder / loose[0]} lies beside the class folders, so it has no label ({len(loose):,} such "
                f"in all); expected every {noun} in its class's folder. Move or remove them."
            )
        tops = sorted({parts[0] for parts in folders})
        if all(top.lower() in SPLIT_NAMES for top in tops):
            request.note(
                f"took {listed(tops)} for sets and not for classes, and read them as one; to keep a set "
                "apart, name its own folder"
            )
        elif len(tops) > 1 or min(map(len, folders)) == 1:
            if inner := sorted({parts[1] for parts in folders if len(parts) > 1}):
                request.note(
                    f"took {listed(tops)} for the classes, and not the folders in them, {listed(inner)}"
                )
            return np.array([parts[0] for parts in folders])
        folders = [parts[1:] for parts in folders]
    return None


def _listed_labels(
    folder: Path, tables: list[Path], files: list[Path], request: ReadRequest
) -> np.ndarray | None:
    if not tables:
        return None
    labels: dict[Path, object] = {}
    for name in tables:
        with naming(str(folder / name)):
            own = ReadRequest(keep=("file_name",))
            table = detection.read_table(*detection.identify(folder / name, own), own)
            label = next((at for at, one in enumerate(table.names) if plain_name(one) in LABEL_NAMES), None)
            if label is None or "file_name" not in table.names:
                return None
            values = labels_of(table.field(label), request)
        listed_files = table.columns[table.names.index("file_name")].to_pylist()
        rows = zip(listed_files, values.values, values.absent, strict=True)
        labels |= {name.parent / str(file): value for file, value, is_absent in rows if not is_absent}
        request.note(f"took the labels from column {quoted(table.names[label])} of {name}")
    if unlisted := [name for name in files if name not in labels]:
        raise InputError(
            f"{folder / tables[0]} gives no label for {listed(unlisted)}; expected one for each file. Add "
            "them, or move those files."
        )
    if absent := sorted(labels.keys() - set(files)):
        request.note(f"left out the labels of {listed(absent)}, which the folder does not have")
    return np.array([labels[name] for name in files])
