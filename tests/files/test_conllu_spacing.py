import numpy as np
from support.tiny_models import alone, bert, cache, text_model, tokenizer  # noqa: F401

import linlens


def test_the_model_reads_the_sentence_as_it_was_written(bert, tmp_path):  # noqa: F811
    """Two words share the token "good", and "du" is not made of its two words' letters."""
    lines = ["1-2 good _", "1 go _", "2 od _", "3-4 du SpaceAfter=No", "3 a _", "4 film _", "5 s _"]
    cells = [line.split() for line in lines]
    (tmp_path / "a.conllu").write_text(
        "".join(f"{n}\t{word}\t_\tX\t_\t_\t0\t_\t_\t{misc}\n" for n, word, misc in cells)
    )
    found = linlens.embed(bert, linlens.read(tmp_path / "a.conllu").sentences, pool="mean")
    states = alone(text_model("bert"), tokenizer(encoder=True), "good a films")[-1]
    np.testing.assert_allclose(found, states[[1, 1, 2, 3, 4]], atol=1e-5)
