"""Labelled text."""

import json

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


@pytest.mark.parametrize("gap", [" ", "\t"])
@pytest.mark.parametrize(
    "tags", [("B-ORG", "O", "O", "B-PER", "O"), ("NOUN", "VERB", "NOUN", "NOUN", "VERB")]
)
@pytest.mark.parametrize("between", [(), ("NN", "B-NP")])
def test_tagged_words_are_sentences(tmp_path, gap, tags, between):
    words = ["EU", "rejects", '"', "Peter", "#"]
    lines = [gap.join([word, *between, tag]) for word, tag in zip(words, tags, strict=True)]
    text = "\n".join(["-DOCSTART- -X- -X- O", "", *lines[:3], "", *lines[3:], ""])
    data = linlens.read(written(tmp_path, text, "train.txt"))
    assert (data.sentences, data.texts) == ([words[:3], words[3:]], words)
    assert (tuple(data.y), data.groups.tolist()) == (tags, [0, 0, 0, 1, 1])
    if between:
        assert set(linlens.read(tmp_path / "train.txt", label="pos").y) == {"NN"}


def test_label_text_lines_with_blank_lines_stay_so(tmp_path):
    text = "pos fine\nneg dull\npos good\n\nneg poor\npos great\nneg bad\n"
    assert linlens.read(written(tmp_path, text, "t.txt"), text=True).y.tolist() == ["pos", "neg"] * 3


@pytest.mark.parametrize("part", [{"text": ["a", "b"], "label": [0, 1]}, [{"text": "a", "label": 0}] * 2])
def test_a_json_file_of_splits_names_key(tmp_path, part):
    path = written(tmp_path, json.dumps({"train": part, "test": [{"text": "c"}]}), "t.json")
    assert "--key" in refusal(path, text="text", label="label")
    assert len(linlens.read(path, text="text", label="label", key="train")) == 2


def test_keep_takes_a_list_unless_a_column_has_that_name(tmp_path):
    path = written(tmp_path, 'a,b,"a,c",x\n1,2,3,0.5\n4,5,6,1.5\n')
    for keep, kept, features in (("a, b", ["a", "b"], ["a,c", "x"]), ("a,c", ["a,c"], ["a", "b", "x"])):
        data = linlens.read(path, keep=keep)
        assert (list(data.extras), data.feature_names) == (kept, features)
