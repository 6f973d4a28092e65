"""Writes that leave the old file or the whole new one, and never replace an input or another kind of file."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from linlens.errors import InputError

PathLike = str | os.PathLike[str]

# The key of the metadata that marks a safetensors file as one of our models.
MODEL_KEY = "linlens.model"
MODEL, FEATURES, REPORT, EXPORT = "a linlens model", "a feature file", "a report", "an export"
# How each command's CSV begins. Users' own tables often share the first column's name.
TABLE_HEADERS = {
    "predict": "prediction|top_1",
    "review": "row,label,suggested,doubt",
    "evaluate": "row,label,predicted",
    "probe": "(label,)?name,metric,score",
    "fit": "output,feature,weight",
    "inspect": "code,severity,message",
    "sweep": "layer,pool,features",
    "intervene": "layer,module,effect",
    "transfer": "trained_on,tested_on",
    "export": "name,dtype,shape",
    "embed": "output,rows,features",
}
# transformers would load a new file of the first name in place of these weights.
_SHADOWED = {
    "model.safetensors": (
        "model.safetensors.index.json",
        "pytorch_model.bin",
        "pytorch_model.bin.index.json",
    ),
    "adapter_model.safetensors": ("adapter_model.bin",),
}
_HEAD_BYTES = 1 << 16


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """A private path to write to, with the same suffix. It becomes `path` if the block ends normally."""
    target = Path(path).expanduser()
    _require_place(target)
    # A pipe or a device, such as /dev/stdout, must be written to and not replaced.
    is_stream = target.exists() and not target.is_file()
    target = target if is_stream else target.resolve()  # write through a symbolic link, and keep the link
    with tempfile.TemporaryDirectory(prefix=".linlens-", dir=None if is_stream else target.parent) as folder:
        temporary = Path(folder) / target.name
        try:
            yield temporary
            (_append if is_stream else _replace)(target, temporary)
        except OSError as error:
            if is_stream or error.errno is None or error.filename not in (None, str(temporary), temporary):
                raise
            raise OSError(error.errno, f"{error.strerror}; nothing was changed", str(path)) from error


def _append(stream: Path, temporary: Path) -> None:
    with temporary.open("rb") as source, stream.open("ab") as sink:
        shutil.copyfileobj(source, sink)


def _replace(target: Path, temporary: Path) -> None:
    with temporary.open("rb+") as written:
        os.fsync(written.fileno())
    if target.exists():
        require_kind(target, _kind_of(temporary))
        old = target.stat()
        with suppress(OSError, AttributeError):  # we may not be in that group, and Windows has none
            os.chown(temporary, -1, old.st_gid)
        shutil.copystat(target, temporary)  # with any access control list
        os.utime(temporary)
        if temporary.stat().st_gid != old.st_gid:
            temporary.chmod(old.st_mode & ~0o070)
    temporary.replace(target)


def require_kind(path: PathLike, kind: str | None) -> None:
    """Refuse to replace a file that holds something else, such as an encoder's weights or a data set."""
    target = Path(path).expanduser()
    if kind and target.is_file() and (found := _kind_of(target)) not in (None, kind):
        raise InputError(
            f"The output {path} would replace {found}; expected a new file, or {kind}. Choose another name, "
            "or remove that file first."
        )


def table_kind(command: str | None) -> str | None:
    return f"a table that {command} wrote" if command in TABLE_HEADERS else None


def _kind_of(path: Path) -> str | None:
    """What a file holds, in words. None for a placeholder, which is empty or a few plain words."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if head[5:9] == b"\0\0\0{":
            head += file.read(
                max(min(int.from_bytes(head[:8], "little"), path.stat().st_size) - len(head), 0)
            )
            if f'"{MODEL_KEY}"'.encode() in head:
                return MODEL
            return FEATURES if b'"linlens":' in head else "tensors that linlens did not write"
    if head.startswith(b"PK"):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return FEATURES if "linlens.npy" in archive.namelist() else "an archive"
    if head.startswith(b"<!doctype html>") and b"linlens</title>" in head:
        return REPORT
    if head[1:].startswith(b"\x12\x07linlens", 1):  # ONNX begins with its version and its producer
        return EXPORT
    if re.fullmatch(rb"[\w ]{0,80}\n?", head):
        return None
    first = re.match(rb"([^\0,\n]{0,40})[,\n]", head)
    if first is None or b"\0" in head:
        return "a file that linlens did not write"
    for command, header in TABLE_HEADERS.items():
        if re.match(header.encode(), head):
            return table_kind(command)
    return f"a file that begins with {first[1].decode(errors='replace')!r}"


def require_writable(outputs: Sequence[PathLike], inputs: Sequence[PathLike]) -> None:
    """Refuse an output that cannot be made, that is an input under any name, or that is named twice."""
    targets = [Path(path).expanduser() for path in outputs]
    for position, target in enumerate(targets):
        _require_place(target)
        if any(target.resolve() == earlier.resolve() for earlier in targets[:position]):
            raise InputError(f"{target} is named for two outputs; expected a file for each. Rename one.")
        for source in (Path(path).expanduser() for path in inputs):
            if target.is_file() and source.exists() and _is_part_of(target, source):
                raise InputError(
                    f"The output {target} would overwrite the input {source}; expected a path of its own. "
                    "Choose another name."
                )


def _is_part_of(target: Path, source: Path) -> bool:
    if not source.is_dir():
        return target.samefile(source)
    # An earlier report beside the shards is no input, but any file of data there may be one.
    inside = (path for path in source.rglob("*") if path.suffix.lower() != ".html" and path.is_file())
    return any(target.samefile(path) for path in inside)


def _require_place(target: Path) -> None:
    folder = target.resolve().parent
    if target.is_dir():
        raise InputError(f"The output {target} is a folder; expected a file. Add a file name.")
    if target.exists() and not target.is_file():
        return
    for weights in (name for name in _SHADOWED.get(target.name, ()) if (folder / name).exists()):
        raise InputError(
            f"The output {target} would be loaded in place of the encoder's {weights} beside it; expected a "
            "path of its own. Choose another name."
        )
    if not folder.is_dir():
        raise InputError(f"Cannot write {target}: there is no folder {target.parent}. Create it first.")
    if not os.access(folder, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"Cannot write {target}: permission denied. Choose another place.")
