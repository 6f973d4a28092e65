"""Load a Hugging Face model by name or folder, pinned to one revision, or take one that is loaded already."""

from __future__ import annotations

import copy
import json
import os
import re
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import nn

from linlens.errors import InputError
from linlens.geometry.pooling import checked_pooling
from linlens.models import adapters, identity, sentence_models
from linlens.models.forward import first_weight, is_hugging_face
from linlens.models.loading import (
    load_weights,
    loading,
    untrained,
    with_random_weights,
)
from linlens.models.parts import INPUT_NAMES, encoder_of, projection_of, takes
from linlens.models.placement import AUTO, blocks_needed, checked_device, chosen_dtype
from linlens.models.products import prepare_own
from linlens.models.run_options import Options
from linlens.models.sentence_models import SentenceModel
from linlens.models.weights import Doubt

# Tokenizers that have no limit report 1e30.
NO_LIMIT = 10**9
# In a recipe, after the model's name. A seed gives the same weights only with the same libraries.
RANDOM_WEIGHTS = " with random weights from seed "
_FEWEST_OWN_TOKENS = 2  # of a cut text: one to skip, and one to pool
# Each one's attribute in a processor of several kinds of input, its class, and what it reads.
_PROCESSORS = {
    "input_ids": ("tokenizer", "AutoTokenizer", "texts"),
    "pixel_values": ("image_processor", "AutoImageProcessor", "images"),
    "input_values": ("feature_extractor", "AutoFeatureExtractor", "sound"),
}


class LoadedModel(ExitStack):
    """A model and what belongs to it. `revision` is None where its features must not be kept.

    With `with_head`, a name or a folder is loaded with the task head that it was saved with. Features that
    are not cached last until its `with` block ends.
    """

    def __init__(self, model: Any, options: Options, *, with_head: bool = False, base_of: Any = None) -> None:
        super().__init__()
        self.options, self.with_head = options, with_head
        self._pinned: dict[str, Any] = {}  # for `from_pretrained`; empty for a model that came loaded
        self._config = ""  # as it was saved
        self._processors: dict[str, Any] = {}
        self.revision: str | None = None
        self.digest: str | None = None  # of the files that were read
        self.is_traced_by_name = False  # it came loaded, and only its name led to its files on the hub
        self.sentence: SentenceModel | None = None
        self.variant = ""  # what sets it apart from the model of that name
        self.doubts: list[Doubt] = []
        self.base: LoadedModel | None = None  # of an adapter
        self.trained: LoadedModel | None = None  # what this is a copy of, with random weights
        self.has_massive_first_token: bool | None = None  # until it has been tried
        self.lock = threading.RLock()  # for those who share it: a tokenizer serves one caller at a time
        if isinstance(model, nn.Module):
            _require_no_loading_options(options)
            self._hold(self._adopt(model))
        elif isinstance(model, str | os.PathLike):
            folder = Path(model).expanduser()
            self.name = str(folder) if folder.exists() else os.fspath(model)
            self._load(base_of)
            # A checkpoint that is in half precision by default may be so because memory is short.
            if options.packs:
                prepare_own(self.model, copy_half=options.dtype not in AUTO)
        else:
            raise InputError(
                f"The model is a {type(model).__name__}; expected a Hugging Face model's name or folder, "
                "or a torch.nn.Module."
            )

    def with_random_weights(self, seed: int) -> LoadedModel:
        """The same architecture and tokenizer before any training. This one's layers are valid there too."""
        twin = copy.copy(self)
        twin._hold(with_random_weights(self.model, seed))
        twin.variant, twin.revision, twin.digest = f"{RANDOM_WEIGHTS}{seed}", None, None
        twin.trained, twin.doubts = self, []
        if self.sentence is not None:
            head: Any = with_random_weights(self.sentence.head, seed)
            twin.sentence = replace(self.sentence, head=head, library=None, unsupported=())
        return twin

    def in_float32(self) -> nn.Module | None:
        """The model as it was saved, if that was in float32 and it was loaded in half precision.

        Its weights fill no memory: they are mapped from their files, and a GPU gets them a layer at a time.
        """
        from accelerate import cpu_offload

        weight, options, config = first_weight(self.model), self.options, (self.base or self)._config
        is_reduced = options.dtype not in AUTO and weight.dtype != torch.float32 and self.revision is not None
        if not is_reduced or re.search(r'dtype": *"b?float16|quantization_config', config):
            return None
        exact = replace(options, dtype="float32", device="cpu", revision=self._pinned.get("revision"))
        exact = replace(exact, packs=False, processor=options.processor or self._processors.get("tokenizer"))
        model = LoadedModel(self.name, exact, with_head=self.with_head).model
        return model if weight.is_cpu else cpu_offload(model, weight.device, offload_buffers=True)

    def _hold(self, model: nn.Module) -> None:
        """`encoder`, `reads` and `projection` take the name of an input, such as "input_ids"."""
        self.model = model
        self.encoder = encoder = cache(partial(encoder_of, model))
        self.projection = cache(partial(projection_of, model))
        self.reads = cache(
            lambda name: any(map(is_hugging_face, (encoder(name), model))) and takes(encoder(name), name)
        )

    def processor(self, input_name: str = "input_ids") -> Any:
        """The tokenizer, the image processor, or the feature extractor for sound."""
        import transformers

        role, loader, inputs = _PROCESSORS.get(input_name, _PROCESSORS["input_values"])
        if (given := self.options.processor) is not None:
            return getattr(given, role, given) if isinstance(given, transformers.ProcessorMixin) else given
        if role in self._processors:
            return self._processors[role]
        settings = "tokenizer_config.json" if role == "tokenizer" else "preprocessor_config.json"
        if self.base is not None and not _find(self.name, self._pinned.get("revision"), False, settings):
            return self._processors.setdefault(role, self.base.processor(input_name))
        what = role.replace("_", " ")
        if not self._pinned:
            raise InputError(
                f"A loaded {type(self.model).__name__} cannot read raw {inputs} by itself. Pass its {what} "
                "as processor=, or pass its name or folder."
            )
        with loading(f"the {what} of {self.name}"):
            processor = getattr(transformers, loader).from_pretrained(self.name, **self._pinned)
        # Without its files, transformers builds a tokenizer that reads every word as unknown.
        if role == "tokenizer" and len(processor) <= len(processor.all_special_ids):
            raise InputError(f"{self.name} has no tokenizer files. Save the tokenizer beside the model.")
        return self._processors.setdefault(role, processor)

    def choose_pooling(self, asked: Any) -> str | int:
        """The one that will be read: a sentence model's own, unless another was asked for."""
        if asked is None and self.sentence is None:
            raise InputError(
                f"{self.name} declares no pooling; expected pool= (--pool): mean, max, first, last or an "
                "index. linlens sweep compares them."
            )
        pool = self.sentence.pool if asked is None and self.sentence else checked_pooling(asked)
        self.options = replace(self.options, pools=[pool])
        return pool

    def token_limit(self, tokenizer: Any, asked: int | None = None) -> int | None:
        encoder: Any = self.encoder("input_ids")
        config = getattr(encoder, "config", None)
        positions = getattr(getattr(config, "text_config", None) or config, "max_position_embeddings", None)
        # RoBERTa counts its positions from behind the pad token's id.
        table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
        if positions and getattr(table, "padding_idx", None) is not None:
            positions -= table.padding_idx + 1  # type: ignore[union-attr]
        positions = positions if positions and positions > 0 else NO_LIMIT
        least = tokenizer.num_special_tokens_to_add() + _FEWEST_OWN_TOKENS
        if asked is not None and not least <= asked <= positions:
            most = f"{least} to {positions}" if positions < NO_LIMIT else f"at least {least}"
            raise InputError(f"The length limit is {asked} tokens; expected {most} for this model.")
        own = (self.sentence and self.sentence.limit) or tokenizer.model_max_length
        limit = asked or min(own, positions)
        return int(limit) if limit < NO_LIMIT else None

    def fixed_length(self) -> int | None:
        """SigLIP reads its embedding off the last position, padding or not, and knows only one length."""
        config = getattr(self.encoder("input_ids"), "config", None)
        is_siglip = getattr(config, "model_type", "").startswith("siglip")
        return getattr(config, "max_position_embeddings", None) if is_siglip else None

    def _adopt(self, model: nn.Module) -> nn.Module:
        self.name = type(model).__name__
        if sentence_models.is_library_model(model):
            with loading("the sentence model"):
                model = self._from_library(model)
        origin = getattr(model, "name_or_path", "")
        self.name = origin or self.name
        commit = getattr(getattr(model, "config", None), "_commit_hash", None)
        if self.sentence is None and origin and not commit and not Path(origin).is_dir():
            commit = _cached_commit(origin)
            self.is_traced_by_name = commit is not None
        if self.sentence is None and origin and (commit or Path(origin).is_dir()):
            # `AutoModel` leaves a sentence model's own steps behind, in the files that it came from.
            with loading(f"the files beside {origin}"):
                self.sentence = sentence_models.read_sentence_model(partial(_find, origin, commit, False))
        if self.sentence is not None:
            self.sentence.head.to(first_weight(model).device)
        return model

    def _from_library(self, library: Any) -> nn.Module:
        self.sentence = sentence_models.of_library_model(library)
        if self.sentence.is_static:
            return self._static(library[0].state_dict(), library[0].tokenizer).to(library.device)
        self._processors["tokenizer"] = library.tokenizer
        return library[0].auto_model

    def _static(self, weights: Any, tokenizer: Tokenizer) -> nn.Module:
        from linlens.models.static import StaticModel

        model = StaticModel(weights, tokenizer)
        self._processors["tokenizer"] = model.tokenizer
        return model

    def _load(self, base_of: Any) -> None:
        options, device = self.options, checked_device(self.options.device)
        dtype = chosen_dtype(options.dtype, device)
        with loading(f"the model {self.name}"):
            self._pinned = {"trust_remote_code": options.trust_remote_code}
            folder, read = self._pin(), []

            def find(name: str) -> Path | None:
                read.append(folder / name)
                return _find(self.name, self._pinned.get("revision"), True, name)

            self.sentence = sentence_models.read_sentence_model(find)
            subfolder = self.sentence.folder if self.sentence else ""
            if self.sentence is not None and self.sentence.unsupported and not self.with_head:
                # Should the library fail too, the other layers can still be read.
                with suppress(Exception):
                    library = sentence_models.load_library(self.name, self._pinned, device, dtype)
                    self._hold(self._from_library(library))
                    read += folder.glob("[0-9]*_*/*")
            if not hasattr(self, "model"):
                self._pinned["subfolder"] = subfolder
                self._hold(self._from_files(lambda name: find(Path(subfolder, name).as_posix()), base_of))
            if self.sentence is not None:
                self.sentence.head.to(first_weight(self.model).device)
            inner = folder / subfolder
            self._config = "".join(each.read_text("utf-8") for each in inner.glob("config.json"))
            read += identity.model_files(inner, with_code=options.trust_remote_code)
            read += [
                inner / name for name in (adapters.CONFIG, adapters.WEIGHTS, *self._processor_files(inner))
            ]
            self.digest = identity.digest_of(folder, read, (self.base and self.base.digest) or "")
        if self.with_head and (doubts := untrained(self.model, self.doubts, with_head=True)):
            raise doubts[0].error(f"The output of {self.name}")

    def _from_files(self, find: sentence_models.FindFile, base_of: Any) -> nn.Module:
        if self.sentence is not None and self.sentence.is_static:
            weights, tokenizer = (
                str(find("model.safetensors")),
                Tokenizer.from_file(str(find("tokenizer.json"))),
            )
            return self._static(load_file(weights), tokenizer).to(checked_device(self.options.device))
        if find("config.json") is None and (adapter := find(adapters.CONFIG)):
            settings = json.loads(adapter.read_bytes())
            base_of = adapters.base_class(settings, find(adapters.WEIGHTS))
            # An adapter that names blocks by number may find none of them in a shortened base.
            targets = f"{settings.get('layers_to_transform')}{settings.get('target_modules')}"
            layers = None if self.with_head or any(map(str.isdigit, targets)) else self.options.layers
            options = replace(self.options, revision=settings.get("revision"), layers=layers)
            self.base = LoadedModel(settings["base_model_name_or_path"], options, base_of=base_of)
            self.doubts = self.base.doubts
            is_whole = blocks_needed(self.base.model.config, layers, tries_first_token=False) is None
            return adapters.adapted(self.base.model, adapter.parent, is_whole=is_whole)
        model, self.doubts = load_weights(
            self.name, self._pinned, self.options, with_head=self.with_head, base_of=base_of
        )
        return model

    def _processor_files(self, folder: Path) -> list[str]:
        """Each processor is loaded here, so that a name has fetched the files that a folder has."""
        names: list[str] = []
        for name in filter(self.reads, INPUT_NAMES):
            processor = None
            with suppress(InputError):  # tensors need none
                processor = self.processor(name)
            if name != "input_ids":
                names += identity.PROCESSOR_FILES
            elif (folder / "tokenizer.json").is_file():
                names += ("tokenizer.json", *identity.TOKENIZER_FILES)
            else:
                names += (*getattr(processor, "vocab_files_names", {}).values(), *identity.TOKENIZER_FILES)
        return names

    def _pin(self) -> Path:
        """The folder of its files. All must come from one commit, even if the branch moves."""
        asked = self.options.revision
        if Path(self.name).is_dir():
            if asked is not None:
                raise InputError(
                    f"A revision was given with the folder {self.name}, which has none. Leave it out."
                )
            self.revision = identity.folder_revision(Path(self.name))
            return Path(self.name)
        anchors = (
            _find(self.name, asked, True, name) for name in ("config.json", "modules.json", adapters.CONFIG)
        )
        anchor = next(filter(None, anchors), None)
        if anchor is None:
            raise OSError("it has no config.json, or the hub cannot be reached")
        self.revision = self._pinned["revision"] = anchor.parent.name
        return anchor.parent


def _cached_commit(name: str) -> str | None:
    """The commit that `from_pretrained` last took this name to mean."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # it is no name on the hub
        if isinstance(config := try_to_load_from_cache(name, "config.json"), str):
            return Path(config).parent.name
    return None


def _find(model: str, revision: str | None, needs_hub: bool, name: str) -> Path | None:
    from transformers.utils import cached_file

    path = cached_file(
        model,
        name,
        revision=revision,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=needs_hub,
        _raise_exceptions_for_gated_repo=needs_hub,
    )
    return None if path is None else Path(path)


def _require_no_loading_options(options: Options) -> None:
    if given := [name for name in ("revision", "device", "dtype") if getattr(options, name) not in AUTO]:
        raise InputError(
            f"{given[0]}= was given with a model that is loaded already; expected it only with a name or "
            "a folder. Move or convert the model yourself."
        )
