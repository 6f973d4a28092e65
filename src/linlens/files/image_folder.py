"""A folder of images, with a subfolder for each class."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from linlens.errors import InputError
from linlens.files.writing import PathLike
from linlens.records.dataset import Dataset

SUFFIXES = (".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def read_image_folder(path: PathLike) -> Dataset:
    """`paths` are the images in sorted order, `texts` their names, and `y` their top subfolders, if any."""
    folder = Path(path).expanduser()
    if not folder.is_dir():
        raise InputError(f"{path} is not a folder; expected one with a subfolder of images for each class.")
    # Listed from each subfolder, so that one which is a symbolic link is followed.
    below = (file for entry in folder.iterdir() for file in (entry, *entry.rglob("*")) if not file.is_dir())
    names = sorted(file.relative_to(folder) for file in below)
    visible = [name for name in names if not any(part.startswith((".", "__MACOSX")) for part in name.parts)]
    images = [name for name in visible if name.suffix.lower() in SUFFIXES]
    if not images:
        raise InputError(f"{path} holds no images; expected files that end in {', '.join(SUFFIXES)}.")
    loose = [name for name in images if len(name.parts) == 1]
    if 0 < len(loose) < len(images):
        raise InputError(
            f"{folder / loose[0]} lies beside the class folders, so it has no label ({len(loose):,} such in "
            "all); expected every image in its class's folder. Move or remove them."
        )
    others = [name for name in visible if name.suffix.lower() not in SUFFIXES]
    return Dataset(
        X=None,
        y=None if loose else np.array([name.parts[0] for name in images]),
        notes=(f"left out what is no image, such as {others[0]} ({len(others):,} in all)",) if others else (),
        texts=[name.as_posix() for name in images],
        format="images",
        paths=tuple(folder / name for name in images),
    )
