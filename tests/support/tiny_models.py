"""Tiny, randomly initialised Hugging Face models, built offline, and inputs for them."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

NOUNS = ["film", "plot", "cast", "song"]
FILLERS = ["the", "a", "this", "that", "was", "is", "very", "quite"]
GOOD, BAD = ["good", "fine", "great"], ["bad", "dull", "awful"]
LIMIT = 24
TEXTS = [
    "the film was good",
    "bad",
    "this plot is very very quite dull films",
    "a song",
    "that cast is great",
]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}


def tokenizer(*, encoder, padding_side="right"):
    """As BERT's, with [CLS] and [SEP]; or as GPT-2's, with no pad token and nothing for an empty text."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[END]", *NOUNS, *FILLERS, *GOOD, *BAD, "##s", "##ly"]
    core = Tokenizer(models.WordPiece({word: number for number, word in enumerate(words)}, unk_token="[UNK]"))
    core.normalizer, core.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    special = {"eos_token": "[END]"}
    if encoder:
        core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        special = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, unk_token="[UNK]", padding_side=padding_side, **special
    )


def text_model(kind, seed=0):
    sizes = SIZES | {"vocab_size": 32, "max_position_embeddings": LIMIT, "initializer_range": 0.2}
    particular = {
        "gpt2": {"bos_token_id": 4, "eos_token_id": 4},
        "roberta": {"pad_token_id": 0},
        "albert": {"embedding_size": 8},
        "bart": {
            "decoder_layers": 1,
            "decoder_attention_heads": 2,
            "encoder_ffn_dim": 8,
            "decoder_ffn_dim": 8,
        },
        "t5": {"d_kv": 8, "d_ff": 32},
    }
    if kind == "xlnet":
        sizes = {"vocab_size": 32, "d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 32}
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **sizes, **particular.get(kind, {}))
    return transformers.AutoModel.from_config(config).eval()


def saved_text_model(folder, kind="bert", seed=0, **options):
    text_model(kind, seed).save_pretrained(folder)
    tokenizer(encoder=kind not in ("gpt2", "llama"), **options).save_pretrained(folder)
    return folder


def saved_image_model(folder, kind):
    torch.manual_seed(0)
    sizes = {
        "vit": SIZES | {"image_size": 16, "patch_size": 8},
        "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"},
    }
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes[kind]))
    model.save_pretrained(folder)
    settings = '{"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}'
    (folder / "preprocessor_config.json").write_text(settings)
    return folder


def reviews(count, seed=0):
    """Texts whose label is in one word, somewhere among the others."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(count) % 2
    texts = []
    for label in labels:
        words = [*rng.choice(FILLERS + NOUNS, rng.integers(3, 8)), rng.choice(GOOD if label else BAD)]
        texts.append(" ".join(rng.permutation(words)))
    return texts, np.array(["negative", "positive"])[labels]


def tagged_sentences(count, seed=0):
    sentences = [text.split() for text in reviews(count, seed)[0]]
    tags = dict.fromkeys(NOUNS, "NOUN") | dict.fromkeys(GOOD + BAD, "ADJ")
    return sentences, [[tags.get(word, "X") for word in words] for words in sentences]


def write_conllu(path, sentences, tags):
    blocks = [
        "".join(f"{n}\t{word}\t_\t{tag}\t_\t_\t0\tdep\t_\t_\n" for n, (word, tag) in enumerate(pairs, 1))
        for pairs in (zip(*both, strict=True) for both in zip(sentences, tags, strict=True))
    ]
    path.write_text("\n".join(blocks) + "\n")
    return path


def image_folder(folder, per_class):
    rng = np.random.default_rng(0)
    for name, colour in {"blue": (0, 0, 120), "red": (120, 0, 0)}.items():
        (folder / name).mkdir(parents=True)
        for number in range(per_class):
            pixels = rng.integers(0, 120, (12, 20, 3)) + colour
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number:02}.png")
    return folder


def alone(model, tokens, text):
    """transformers' own hidden states for one text, with no padding: a [T, D] array for each layer."""
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    with torch.no_grad():
        states = encoder(input_ids=torch.tensor([tokens(text)["input_ids"]]), output_hidden_states=True)
    return [state[0].numpy() for state in states.hidden_states]


def pretrained(name):
    """The name of a public model, once it is known that it can be had."""
    try:
        transformers.AutoModel.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return name


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Keeps the tests out of the user's own feature cache."""
    monkeypatch.setenv("LINLENS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return saved_text_model(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    return saved_text_model(tmp_path_factory.mktemp("gpt2"), "gpt2")
