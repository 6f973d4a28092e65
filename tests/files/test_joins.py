"""Labels meet their rows, and shards each other, by a key; and a file's own metadata wins over a guess."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file
from support.files import noted, refusal, written

import linlens
from linlens import InputError, read
from linlens.files.image_folder import read_image_folder
from linlens.files.reading import read_for_command

X = np.array([[2.5, 0.5], [0.5, 1.5], [1.5, 2.5]])
IDS, LABELS = ["doc-2", "doc-0", "doc-1"], ["c", "a", "b"]


def vectors(folder, form, ids=IDS):
    frame = pd.DataFrame({"id": ids, "emb": X.tolist()})
    path = folder / f"vectors.{form}"
    match form:
        case "csv":
            frame.to_csv(path, index=False)
        case "parquet":
            frame.to_parquet(path)
        case "npz":
            np.savez(path, X=X, ids=ids)
        case "json":
            path.write_text(json.dumps(dict(zip(ids, X.tolist(), strict=True))))
        case "vec":
            path.write_text("".join(f"{one} {a} {b}\n" for one, (a, b) in zip(ids, X, strict=True)))
    return path


@pytest.mark.parametrize("form", ["csv", "parquet", "npz", "json", "vec"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("y.csv", "id,kind\ndoc-0,a\ndoc-1,b\ndoc-2,c\n"),
        ("y.csv", "label,document\nd,doc-9\na,doc-0\nb,doc-1\nc,doc-2\n"),
        ("y.json", '{"doc-0": "a", "doc-1": "b", "doc-2": "c"}'),
    ],
)
def test_labels_are_matched_by_id(tmp_path, form, name, text):
    data = read_for_command(vectors(tmp_path, form), labels=written(tmp_path, text, name), stream=True)
    assert (np.asarray(data.X).tolist(), data.y.tolist()) == (X.tolist(), LABELS)
    assert noted(data, "and not by position")


@pytest.mark.parametrize(
    ("ids", "name", "text"),
    [
        ([12, 10, 11], "y.csv", "doc_id,y\n10,a\n11,b\n12,c\n"),
        (IDS, "y.txt", "doc-0 a\ndoc-1 b\ndoc-2 c\n"),
        ([f"img/{one}.png" for one in IDS], "y.csv", "file,y\nDOC-0,a\nDOC-1,b\nDOC-2,c\n"),
        (IDS, "y.csv", "id,y\ndoc-0,a\ndoc-0,a\ndoc-1,b\ndoc-2,c\n"),
    ],
)
def test_a_key_in_another_form(tmp_path, ids, name, text):
    assert (
        linlens.read(vectors(tmp_path, "csv", ids), labels=written(tmp_path, text, name)).y.tolist() == LABELS
    )


def test_numeric_ids_without_a_header(tmp_path):
    labels = written(tmp_path, "10,0\n11,1\n12,0\n", "y.csv")
    assert linlens.read(vectors(tmp_path, "csv", [11, 12, 10]), labels=labels, label=1).y.tolist() == [
        1,
        0,
        0,
    ]


def test_a_key_of_two_columns(tmp_path):
    path = written(tmp_path, "doc,part,x\nq,one,0.5\np,two,1.5\np,one,2.5\n")
    labels = written(tmp_path, "doc,part,y\np,one,a\np,two,b\nq,one,c\n", "y.csv")
    assert linlens.read(path, labels=labels).y.tolist() == ["c", "b", "a"]


def test_a_key_that_one_row_lacks_is_still_a_key(tmp_path):
    path = written(tmp_path, "name,x\nrex,0.5\ntom,1.5\nbob,2.5\n")
    assert "no row for 'name' 'bob'" in refusal(
        path, labels=written(tmp_path, "name,y\ntom,a\nrex,b\nbobby,c\n", "y.csv")
    )
    in_order = written(tmp_path, "name,y\nrex,a\ntom,b\nbobby,c\n", "y.csv")
    assert linlens.read(path, labels=in_order).y.tolist() == ["a", "b", "c"]


def test_what_speaks_against_position_is_refused(tmp_path):
    repeats = written(tmp_path, "id,y\np,a\np,b\nq,c\n", "y.csv")
    assert "cannot be matched" in refusal(vectors(tmp_path, "csv", ["q", "p", "p"]), labels=repeats)
    assert linlens.read(vectors(tmp_path, "csv", ["p", "p", "q"]), labels=repeats).y.tolist() == list("abc")
    path = written(tmp_path, "speaker,x\nann,0.5\nbo,1.5\nann,2.5\n")
    labels = written(tmp_path, "speaker,y\nann,a\nann,b\nbo,c\n", "y.csv")
    assert "'speaker' is no sure key" in refusal(path, labels=labels)
    assert linlens.read(path, labels=labels, by_position=True).y.tolist() == list("abc")
    path, labels = written(tmp_path, ",x\n2,0.5\n0,1.5\n1,2.5\n"), written(tmp_path, "a\nb\nc\n", "y.txt")
    assert "which is shuffled" in refusal(path, labels=labels)
    assert linlens.read(path, labels=labels, by_position=True).y.tolist() == list("abc")


def test_an_empty_row_shifts_no_labels(tmp_path):
    path = written(tmp_path, "a,b\n0.5,1\n,\n2.5,1\n3.5,1\n")
    assert linlens.read(path, labels=written(tmp_path, "p\nq\np\ns\n", "y.txt")).y.tolist() == list("pps")
    labels = written(tmp_path, "y,by\np,me\nq,me\n,\ns,me\n", "y.csv")
    data = linlens.read(path, labels=labels, label="y", missing="drop")
    assert (data.X[:, 0].tolist(), data.y.tolist()) == ([0.5, 3.5], ["p", "s"])


def test_long_numbers_as_ids(tmp_path):
    labels = written(
        tmp_path, "id,y\n" + "".join(f"{2**60 + row},{'abc'[row]}\n" for row in range(3)), "y.csv"
    )
    assert (
        linlens.read(vectors(tmp_path, "csv", [2**60 + 2, 2**60, 2**60 + 1]), labels=labels).y.tolist()
        == LABELS
    )


def test_a_saved_pandas_index_is_a_key(tmp_path):
    pd.DataFrame(X, [2, 0, 1], ["a", "b"]).to_csv(tmp_path / "X.csv")
    pd.Series(list("abc"), name="y").to_csv(tmp_path / "y.csv")
    assert linlens.read(tmp_path / "X.csv", labels=tmp_path / "y.csv").y.tolist() == LABELS


def test_ids_that_do_not_all_match(tmp_path):
    path, labels = vectors(tmp_path, "csv"), written(tmp_path, "id,y\ndoc-0,a\ndoc-2,c\ndoc-7,z\n", "y.csv")
    assert "no row for 'id' 'doc-1'" in refusal(path, labels=labels)
    assert linlens.read(path, labels=labels, missing="drop").y.tolist() == ["c", "a"]
    labels = written(tmp_path, "id,y\n1,a\n2,b\n3,c\n", "y.csv")
    assert "only 0 of 3" in refusal(path, labels=labels)
    assert linlens.read(path, labels=labels, by_position=True).y.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("header", [False, True])
def test_a_number_counts_the_label_files_columns(tmp_path, header):
    pd.DataFrame(X).to_csv(tmp_path / "X.csv", index=False, header=header)
    np.save(tmp_path / "X.npy", X)
    labels = written(tmp_path, "0,a.png\n1,b.png\n0,c.png\n", "y.csv")
    for path in (tmp_path / "X.csv", tmp_path / "X.npy"):
        data = linlens.read(path, labels=labels, label=0)
        assert (data.X.tolist(), data.y.tolist()) == (X.tolist(), [0, 1, 0])
        second = linlens.read(path, like=data)
        assert (second.X.tolist(), second.y) == (X.tolist(), None)


@pytest.mark.parametrize(("numbers", "sizes"), [((0, 2, 3), (2, 2, 2)), ((0, 1, 3), (1, 3, 2))])
def test_npy_shards_need_their_partners(tmp_path, numbers, sizes):
    for ours, theirs, size in zip((0, 1, 3), numbers, sizes, strict=True):
        np.save(tmp_path / f"X_{ours}.npy", X[:2])
        np.save(tmp_path / f"y_{theirs}.npy", np.zeros(size))
    assert "do not pair up" in refusal(tmp_path, some_shards=True)


def test_shards_are_stacked_by_their_feature_names(tmp_path):
    np.savez(tmp_path / "0.npz", X=[[1.0, 2, 3]], feature_names=["b", "c", "a"])
    np.savez(tmp_path / "1.npz", X=[[3.0, 1, 2]], feature_names=["a", "b", "c"])
    assert linlens.read(tmp_path).X.tolist() == [[1, 2, 3]] * 2
    np.savez(tmp_path / "2.npz", X=[[3.0, 1, 2]], feature_names=["a", "b", "z"])
    assert "differ in their feature_names" in refusal(tmp_path)


def test_what_a_folder_leaves_out_or_lacks_is_named(tmp_path):
    for name, text in {"0.csv": "a,b\n", "1.csv": "a,b\n1,2\n", "2.csv": "", "4.csv": "a,b\n3,4\n"}.items():
        written(tmp_path, text, name)
    written(tmp_path, "a,b\n5,6\n", "more/5.csv")
    assert "--some-shards" in refusal(tmp_path)
    data = linlens.read(tmp_path, some_shards=True)
    assert data.X.tolist() == [[1, 2], [3, 4]]
    assert all(noted(data, words) for words in ("0.csv, which has no rows", "'2.csv'", "skips '3'", "'more'"))


def test_shards_that_count_themselves(tmp_path):
    save_file({"X": X}, tmp_path / "part-00000-of-00002.safetensors")
    assert "1 of the 2 shards" in refusal(tmp_path)
    assert len(linlens.read(tmp_path, some_shards=True)) == len(X)
    save_file({"X": X}, tmp_path / "part-00000-of-00001.safetensors")
    assert "two exports" in refusal(tmp_path)


@pytest.mark.parametrize("source", ["state.json", "_delta_log"])
def test_a_list_of_shards_wins(tmp_path, source):
    for number, name in enumerate(("a", "b", "stale")):
        pq.write_table(pa.table({"x": [number + 0.5]}), tmp_path / f"{name}.parquet")
    if source == "state.json":
        written(
            tmp_path, json.dumps({"_data_files": [{"filename": f"{one}.parquet"} for one in "ba"]}), source
        )
    else:
        actions = [("add", "stale"), ("add", "b"), ("remove", "stale"), ("add", "a")]
        for number, (action, name) in enumerate(actions):
            written(
                tmp_path, json.dumps({action: {"path": f"{name}.parquet"}}), f"{source}/{number:020}.json"
            )
    data = linlens.read(tmp_path)
    assert (data.X.tolist(), noted(data, "'stale.parquet'")) == ([[1.5], [0.5]], True)
    (tmp_path / "a.parquet").unlink()
    assert "which the folder lacks" in refusal(tmp_path)


def with_classes(path, labels, names=("yes", "no"), lists=False):
    feature = {"names": names, "_type": "ClassLabel"}
    info = {"info": {"features": {"y": {"feature": feature, "_type": "List"} if lists else feature}}}
    pq.write_table(
        pa.table({"emb": X.tolist(), "y": labels}, metadata={"huggingface": json.dumps(info)}), path
    )
    return path


@pytest.mark.parametrize("stream", [False, True])
def test_class_names_and_the_mark_for_no_label(tmp_path, stream):
    path = with_classes(tmp_path / "t.parquet", [1, -1, 0])
    data = read_for_command(path, label="y", stream=stream)
    assert (data.y.tolist(), data.X.tolist(), noted(data, "-1")) == (["no", "yes"], X[::2].tolist(), True)
    assert len(linlens.read(path, like=data)) == 3
    assert linlens.read(written(tmp_path, 'emb,y\n"[1, 2]",1\n'), like=data).y.tolist() == ["no"]
    numbered = linlens.read(written(tmp_path, 'emb,y\n"[1, 2]",1\n'), label="y")
    assert linlens.read(with_classes(path, [1, 0, 0]), like=numbered).y.tolist() == [1, 0, 0]
    assert linlens.read(with_classes(path, [-1] * 3), label="y").y is None
    several = linlens.read(with_classes(path, [[0, 1], [1], []], lists=True), label="y")
    assert (several.target_names, several.y.tolist()) == (["yes", "no"], [[1, 1], [0, 1], [0, 0]])


def test_shards_with_other_class_names_are_refused(tmp_path):
    with_classes(tmp_path / "0.parquet", [0, 1, 0])
    with_classes(tmp_path / "1.parquet", [0, 1, 0], ("no", "yes"))
    for stream in (False, True):
        with pytest.raises(linlens.InputError, match="different class names"):
            read_for_command(tmp_path, label="y", stream=stream)


def test_classes_lie_below_the_sets_or_in_a_table(tmp_path):
    for name in ("test/cat/1.png", "test/dog/2.png", "train/cat/3.png"):
        written(tmp_path, "", f"photos/{name}")
    data = read_image_folder(tmp_path / "photos")
    assert (data.y.tolist(), noted(data, "'train'")) == (["cat", "dog", "cat"], True)
    for name in ("train/a.wav", "train/b.wav"):
        written(tmp_path, "", f"sounds/{name}")
    assert read_image_folder(tmp_path / "sounds", "audio").y is None
    written(tmp_path, "file_name,label\nb.wav,low\na.wav,high\n", "sounds/train/metadata.csv")
    assert read_image_folder(tmp_path / "sounds", "audio").y.tolist() == ["high", "low"]


def test_class_names_from_the_datasets_info(tmp_path):
    pq.write_table(pa.table({"emb": X.tolist(), "label": [1, -1, 0]}), tmp_path / "part-0.parquet")
    info = {"features": {"label": {"_type": "ClassLabel", "names": ["no", "yes"]}}}
    written(tmp_path, json.dumps(info), "dataset_info.json")
    assert linlens.read(tmp_path, label="label").y.tolist() == ["yes", "no"]


def test_a_shard_beside_its_packed_copy_is_refused(tmp_path):
    for name in ("part-0.csv", "part-0.csv.gz"):
        pd.DataFrame(X).to_csv(tmp_path / name)
    assert "both packed and unpacked" in refusal(tmp_path)


@pytest.mark.parametrize("names", [[f"p{i}" for i in range(12)], list("qwertyuiopas")])
def test_vectors_that_the_format_has_sorted_need_their_ids(tmp_path, names):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "v.h5", "w") as file:
        for row, name in enumerate(names):
            file[name] = np.array([row, 0.5])
    (tmp_path / "bare.txt").write_text("0\n" * 6 + "1\n" * 6)
    with pytest.raises(InputError, match="alphabetical order of their ids"):
        read(tmp_path / "v.h5", labels=tmp_path / "bare.txt")
    lines = (f"{name},{int(row >= 6)}\n" for row, name in enumerate(names))
    (tmp_path / "keyed.csv").write_text("id,label\n" + "".join(lines))
    data = read(tmp_path / "v.h5", labels=tmp_path / "keyed.csv")
    assert data.y.tolist() == (data.X[:, 0] >= 6).tolist()


def test_a_second_file_with_the_other_order_of_dates_says_so(tmp_path):
    (tmp_path / "a.csv").write_text("d,y\n13/02/2024,p\n01/02/2024,q\n")
    (tmp_path / "b.csv").write_text("d,y\n04/13/2024,p\n01/02/2024,q\n")
    second = read(tmp_path / "b.csv", like=read(tmp_path / "a.csv", label="y", features="d"))
    assert any("order mdy" in note and "was dmy" in note for note in second.notes)


def test_bare_json_rows_have_numbered_columns(tmp_path):
    (tmp_path / "v.json").write_text('[[0.5, 3, "a"], [1.5, 1, "b"], [2.75, 4, "a"]]')
    first = read(tmp_path / "v.json", label=-1)
    for data in (first, read(tmp_path / "v.json", like=first)):
        assert (data.X.tolist(), data.y.tolist()) == ([[0.5, 3], [1.5, 1], [2.75, 4]], ["a", "b", "a"])


@pytest.mark.parametrize(("stem", "numbers", "absent"), [("rows_", [0, 100, 300], 200), ("part-", [2, 3], 1)])
def test_a_gap_in_row_offsets_or_a_lost_first_part_is_refused(tmp_path, stem, numbers, absent):
    for number in numbers:
        written(tmp_path, "a,b\n1,2\n", f"{stem}{number}.csv")
    assert f"skips '{absent}'" in refusal(tmp_path)
    written(tmp_path, "a,b\n1,2\n", f"{stem}{absent}.csv")
    assert len(linlens.read(tmp_path)) == len(numbers) + 1
