"""Which encoder this is: a digest of the content of the files that loading reads, and of nothing else."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from linlens.models.cache import root_folder

TOKENIZER_FILES = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
# In the order in which transformers looks for them. It reads the first that is there.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_LARGE = 2**27  # bytes, which take a tenth of a second to hash
_CLOCK_STEP = 2.0  # seconds: a file that changed more recently could change again and keep its times


def model_files(folder: Path, *, with_code: bool) -> list[Path]:
    """The configuration, the weights and, where it is allowed to run, the repository's own code."""
    from transformers.dynamic_module_utils import get_relative_import_files

    config = _json(folder / "config.json")
    names = filter(None, (config.get("transformers_weights"), *_WEIGHTS))
    weights = [folder / name for name in names if (folder / name).is_file()][:1]
    if weights and weights[0].suffix == ".json":
        weights += [folder / shard for shard in set(_json(weights[0])["weight_map"].values())]
    settings = [_json(folder / name) for name in ("config.json", TOKENIZER_FILES[0], *PROCESSOR_FILES)]
    classes = json.dumps([each.get("auto_map") for each in settings if with_code])
    code = [
        path for name in re.findall(r'"(\w+)\.\w+"', classes) if (path := folder / f"{name}.py").is_file()
    ]
    imported = [Path(each) for path in code for each in get_relative_import_files(path)]
    return [folder / "config.json", *weights, *code, *imported]


def digest_of(folder: Path, files: Iterable[Path], base: str = "") -> str:
    """By content: training may overwrite a checkpoint with a file of the same name, size and date."""
    digest = hashlib.sha256(base.encode())  # an adapter's base model
    for path in sorted(set(filter(Path.is_file, files))):
        digest.update(os.fsencode(Path(os.path.relpath(path, folder)).as_posix()) + _content(path))
    return digest.hexdigest()[:40]


def folder_revision(folder: Path, *, with_probes: bool = False) -> str:
    """What a folder has in place of a commit. A recipe without a digest knows its folder only by this."""
    # sentence-transformers numbers its subfolders. Others, such as checkpoint-500, are other models.
    files = [*folder.glob("*"), *folder.glob("[0-9]*_*/*")]
    files = [path for path in files if path.suffix in (".safetensors", ".bin", ".json", ".py")]
    return digest_of(folder, (path for path in files if with_probes or not _is_from_linlens(path)))


def _is_from_linlens(path: Path) -> bool:
    with suppress(SafetensorError, OSError), safe_open(path, "numpy") as file:
        return any(key.startswith("linlens") for key in file.metadata() or ())
    return False


def _content(path: Path) -> bytes:
    """The file's SHA-256. That of a large file is worked out once, and kept until the file changes."""
    target, status = path.resolve(), path.stat()
    if target.parent.name == "blobs" and re.fullmatch(r"[0-9a-f]{64}", target.name):
        return bytes.fromhex(target.name)  # the hub's cache names a large file so
    # No program can set a file's time of change back, as it can the time of modification.
    state = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    kept = root_folder(True) / "digests" / "-".join(map(str, state))
    with suppress(OSError):
        if len(content := kept.read_bytes()) == hashlib.sha256().digest_size:
            return content
    is_settled = time.time() - status.st_ctime > _CLOCK_STEP
    with path.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").digest()
    if status.st_size >= _LARGE and is_settled:
        with suppress(OSError):
            kept.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            kept.parent.mkdir(mode=0o700, exist_ok=True)
            kept.write_bytes(content)
    return content


def _json(path: Path) -> dict:
    return json.loads(path.read_bytes()) if path.is_file() else {}
