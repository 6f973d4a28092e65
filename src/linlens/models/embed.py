"""`linlens.embed`: layers of a model, pooled to a vector per text, word, image or sound."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.geometry.pooling import checked_pooling
from linlens.models.matrices import Matrix
from linlens.models.run_options import Cache, Options, require_torch_extra
from linlens.records.extraction import Extraction, Recipe, Site

_MOST_BYTES_IN_MEMORY = 2**23


@dataclass(frozen=True, eq=False)
class Embedding:
    """The vectors, and what is known of them. `remarks` describe; the extraction's notes warn."""

    X: Any  # a matrix, or without a pooling a list of them
    recipe: Recipe
    layer_name: str
    normalized: bool
    remarks: tuple[str, ...]
    extraction: Extraction
    texts: list[str] | None  # what each row's vector is of, where that is not the input itself


def embed(
    model: Any,
    inputs: Any,
    *,
    layer: int | str | Sequence[int | str] = -1,
    pool: str | int | None = "auto",
    skip_first: bool | None = None,
    prefix: str | None = None,
    max_length: int | None = None,
    processor: Any = None,
    mask: Any = None,
    batch_size: int | None = None,
    cache: Cache = True,
    revision: str | None = None,
    device: Any = "auto",
    dtype: Any = "auto",
    trust_remote_code: bool = False,
    spans: Any = None,
    positions: Any = None,
    role: str | None = None,
    generation_prompt: bool = True,
    site: Site = "residual",
    head: int | None = None,
    feature_axis: int | None = None,
    random_weights: bool = False,
    seed: int = 0,
) -> Any:
    """A float32 matrix with a row for each input, or each word, in the order given.

    Parameters
    ----------
    model : A Hugging Face model's name or folder, or a `torch.nn.Module`.
    inputs : Texts; pairs of texts, as tuples; chats, as lists of {"role", "content"}; sentences as lists of
        words, for a row per word; images or their paths; sound files, waveforms or (waveform, rate); or a
        tensor or a dict of tensors that the model takes as they are.
    layer : 0 is the embedding layer and -1 the model's output. A string names a submodule, and "projection"
        is a two-tower model's shared embedding. A list gives a dict of matrices by layer, from one pass.
    pool : "mean", "max", "first", "last" or an index, over a text's tokens, a word's pieces or a grid.
        By default, the one that a sentence model declares; other models need one.
        None gives a list with each input's [tokens, features], which stay on disk.
    skip_first : Leave the first token out of the pooling. By default, where it dwarfs the others.
    prefix : Put before every text, such as "query: ". A sentence-transformers model may have its own.
    max_length : Cut each text to this many tokens. By default one over the model's limit is read in parts.
    processor : The tokenizer, image processor or feature extractor of a model that is loaded already.
    mask : For tensor inputs without an `attention_mask`: [N, T], true at the positions to pool.
    batch_size : The default follows the inputs' length.
    cache : A folder for the features, True for the default one, or False to keep nothing.
    revision, device, dtype : Which commit to load, where to run it, and in what precision. By default a GPU
        is used if there is one, and a checkpoint in half precision stays so where the device has it.
    trust_remote_code : Allow code from the model's repository to run.
    spans : A (start, end) in characters for each text. The tokens that overlap it are pooled, while the model
        reads the whole text. In a chat it lies in the last message, or the last of `role`.
    positions : A token's index for each input, special tokens counted, and negative from the end.
    role : Pool only what this role says in each chat.
    generation_prompt : Open the assistant's turn after a chat that ends with the user's, as generation does.
    site : "heads" reads a block's attention heads side by side, or one `head` of them; "mlp" its neurons.
    feature_axis : The axis that holds the features. By default it is found from the layers that make them.
    random_weights, seed : Use the same architecture as it is before training, as a control.

    Texts that were cut or empty are reported in warnings.
    """
    options, is_one = Options.among(locals()), isinstance(layer, str) or np.ndim(layer) == 0
    layers: list[Any] = [layer] if is_one else list(layer)  # type: ignore[arg-type]
    chosen = {"spans": spans, "positions": positions, "role": role, "feature_axis": feature_axis}
    drawn: dict[str, Any] = {"random_weights": random_weights, "seed": seed}
    embeddings = embed_layers(model, inputs, layers, pool, options, site=site, head=head, **chosen, **drawn)
    for note in embeddings[0].extraction.notes:
        warnings.warn(note, stacklevel=2)
    return (
        embeddings[0].X if is_one else {each: found.X for each, found in zip(layers, embeddings, strict=True)}
    )


def embed_layers(
    model: Any,
    inputs: Any,
    layers: Sequence[int | str],
    pool: str | int | None,
    options: Options,
    *,
    site: Site = "residual",
    head: int | None = None,
    feature_axis: int | None = None,
    random_weights: bool = False,
    seed: int = 0,
    **selection: Any,
) -> list[Embedding]:
    """An embedding for each layer. They come from one pass, and share its remarks and its record."""
    require_torch_extra("embed")
    from linlens.models.job import Job
    from linlens.models.loaded import LoadedModel
    from linlens.models.readout import POSITIONS, Readout

    pool = POSITIONS if pool is None else None if pool == "auto" else checked_pooling(pool)
    if not layers:
        raise InputError("No layers were given; expected at least one.")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed is {seed!r}; expected a whole number from 0 up.")
    with LoadedModel(model, replace(options, layers=layers, pools=[pool])) as source:
        pool = source.choose_pooling(None) if pool is None else pool
        job = Job(source.with_random_weights(int(seed)) if random_weights else source, inputs, **selection)
        sites = [Readout(job.reader.layer(each, site, head, feature_axis), pool) for each in layers]
        if pool == POSITIONS and (job.feed.kind == "word" or any(each.layer.axes == 2 for each in sites)):
            raise InputError(
                "pool is None with words, or with a layer that has one vector an input. Choose a pooling."
            )
        features = job.run(sites)
        matrices = []
        for matrix in (features.matrices[each] for each in sites):
            X = _held(matrix)
            matrices.append(
                np.split(X, matrix.bounds[1:-1]) if pool == POSITIONS else np.ascontiguousarray(X)
            )
    findings = [first.finding(each.layer) for each, first in features.first_tokens.items()]
    notes = (*features.record.notes, *(f"{finding.message} {finding.fix}" for finding in findings))
    remarks = job.remarks(list(dict.fromkeys(each.layer for each in sites)), [pool])
    record = replace(features.record, notes=notes)
    texts = job.feed.texts() if job.selection.spans is not None or job.feed.kind in ("pair", "chat") else None
    return [
        Embedding(X, job.recipe(each), each.layer.name, each.layer.normalized, remarks, record, texts)
        for X, each in zip(matrices, sites, strict=True)
    ]


def _held(matrix: Matrix) -> np.ndarray:
    """A large one is mapped copy-on-write, and takes no memory. A small one is not worth a descriptor."""
    try:
        mapped = np.asarray(matrix.mapped("c"))
    except OSError:  # Linux refuses to promise a copy that is larger than its memory
        mapped = np.asarray(matrix.mapped("r"))
    return mapped if mapped.nbytes > _MOST_BYTES_IN_MEMORY else mapped.copy()
