"""Writes that leave either the old file or the whole new one, and never replace an input."""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from linlens.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """A temporary path to write to, with the same suffix. It becomes `path` if the block ends normally."""
    target = Path(path).expanduser()
    if target.exists() and not target.is_file() and not target.is_dir():
        yield from _through_scratch_file(target)
        return
    _require_place(target)
    target = target.resolve()  # write through a symbolic link, and keep the link
    temporary = target.with_name(f".linlens-{secrets.token_hex(6)}{target.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary), temporary):
            raise
        raise OSError(error.errno, f"{error.strerror}; nothing was changed", str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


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
    if not folder.is_dir():
        raise InputError(f"Cannot write {target}: there is no folder {target.parent}. Create it first.")
    if not os.access(folder, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"Cannot write {target}: permission denied. Choose another place.")


def _through_scratch_file(stream: Path) -> Iterator[Path]:
    """A pipe or a device, such as /dev/stdout, must be written to and not replaced."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder) / stream.name
        yield scratch
        with scratch.open("rb") as source, stream.open("ab") as sink:
            shutil.copyfileobj(source, sink)
