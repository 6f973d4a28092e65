"""Labelled text."""

import pytest
from support.files import noted, refusal, written

import linlens

CONLLU = """\
# text = Cats don't.
1\tCats\tcat\tNOUN\tNNS\tNumber=Plur\t2\tnsubj\t_\t_
2-3\tdon't\t_\t_\t_\t_\t_\t_\t_\t_
2\tdo\tdo\tAUX\tVBP\t_\t0\troot\t_\t_
3\tn't\tnot\tPART\tRB\t_\t2\tadvmod\t_\t_
3.1\tbark\t_\tVERB\t_\t_\t_\t_\t_\t_

1\t#\t#\tSYM\tNN\t_\t0\troot\t_\t_
"""


def test_conllu_has_a_row_for_each_word(tmp_path):
    path = written(tmp_path, CONLLU, "treebank.txt")
    data = linlens.read(path, keep="lemma")
    assert data.sentences == [["Cats", "do", "n't"], ["#"]]
    assert (data.y.tolist(), data.groups.tolist()) == (["NOUN", "AUX", "PART", "SYM"], [0, 0, 0, 1])
    assert data.extras["lemma"].tolist() == ["cat", "do", "not", "#"]
    assert linlens.read(path, label="Number").y.tolist() == ["Plur", "_", "_", "_"]
    assert "'deprel'" in refusal(path, label="colour")
    assert "Line 7" in refusal(written(tmp_path, CONLLU.replace("\n\n", "\n"), "joined.conllu"))


@pytest.mark.parametrize(
    ("content", "labels", "texts"),
    [
        (b"1 good , really\n0 bad , sadly\n", [1, 0], ["good , really", "bad , sadly"]),
        (b"1 caf\xe9 \x85 ok\n\n0 caf\xe9\x0cno\n", [1, 0], ["café … ok", "café\x0cno"]),
        (b"pos a fine film\nneg 2 hours lost\n", ["pos", "neg"], ["a fine film", "2 hours lost"]),
    ],
)
def test_label_text_lines(tmp_path, content, labels, texts):
    data = linlens.read(written(tmp_path, content, "reviews.txt"), text=True)
    assert (data.X, data.y.tolist(), data.texts) == (None, labels, texts)


def test_coarse_labels(tmp_path):
    path = written(tmp_path, "NUM:dist How far ?\nLOC:city Where ?\n" * 2, "questions")
    assert linlens.read(path, label="coarse").y.tolist() == ["NUM", "LOC"] * 2


def test_texts_in_tables_stay_as_written(tmp_path):
    path = written(tmp_path, 'id,sentence,y\n1,NA,a\n2," 007\n",b\n3,,a\n')
    data = linlens.read(path, text=True, label="y")
    assert data.texts == ["NA", " 007\n", ""]
    assert noted(data, "'sentence' for the text")
    headerless = written(tmp_path, "pos\ta fine film\nneg\tdull\npos\tgood\n", "rows.tsv")
    for options in ({"text": 1, "label": 0}, {"text": "text"}):
        data = linlens.read(headerless, **options)
        assert (data.texts, data.y.tolist()) == (["a fine film", "dull", "good"], ["pos", "neg", "pos"])


def test_word_vectors(tmp_path):
    path = written(tmp_path, 'the 0.5 1\n. . . 2 3\n" 4 5\n, 6 7\n# 8 9\n', "glove.txt")
    data = linlens.read(path)
    assert (data.texts, data.X[:, 0].tolist()) == (["the", ". . .", '"', ",", "#"], [0.5, 2, 4, 6, 8])
    assert "2 words follow" in refusal(written(tmp_path, "3 2\na 1 2\nb 3 4\n", "cut.vec"))
    assert "Line 3" in refusal(written(tmp_path, "2 2\na 1 2\nb 3 4 5\n", "long.vec"))
