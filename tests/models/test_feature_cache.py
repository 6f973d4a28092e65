import errno
import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.memory import traced
from support.tiny_models import TEXTS, reviews, saved_text_model, text_model, tokenizer

from linlens.cli import main
from linlens.errors import InputError, LinlensError
from linlens.models.embed import embed_layers
from linlens.models.job import Job
from linlens.models.loaded import LoadedModel
from linlens.models.readout import Reader, Readout
from linlens.models.run_options import Options
from linlens.records.progress import listening


def embedded(model, texts=TEXTS, layer=-1, pool="mean", **options):
    (embedding,) = embed_layers(model, texts, [layer], pool, Options(**{"batch_size": 8} | options))
    return embedding.X, embedding.extraction.from_cache


def test_a_second_run_reads_the_cache_and_cannot_change_it(bert):
    first, reused = embedded(bert)
    expected = first.copy()
    first[:] = 0
    second, reused_then = embedded(bert)
    assert (reused, reused_then) == (0, 5)
    np.testing.assert_array_equal(second, expected)


@pytest.mark.parametrize(
    "change",
    [
        {"layer": 1},
        {"pool": "max"},
        {"skip_first": True},
        {"max_length": 5},
        {"prefix": "a "},
        {"dtype": "bfloat16"},
    ],
)
def test_no_change_gets_stale_features(bert, change):
    embedded(bert)
    X, reused = embedded(bert, **change)
    assert reused == 0
    np.testing.assert_array_equal(X, embedded(bert, **change, cache=False)[0])


@pytest.mark.parametrize("pool", ["mean", None])
def test_added_reordered_and_repeated_inputs_are_run_once(bert, pool, monkeypatch):
    old, added = list(dict.fromkeys(reviews(40)[0])), ["that cast is awful", "a cast"]
    texts = [added[0], *old[::-1], *added, old[3]]
    expected = [embedded(bert, [text], pool=pool, cache=False)[0][0] for text in texts[:3] + texts[-3:]]
    embedded(bert, old, pool=pool)
    run, batches = [], Reader.batches
    monkeypatch.setattr(Reader, "batches", lambda self, order: run.extend(order) or batches(self, order))
    X, reused = embedded(bert, texts, pool=pool)
    assert (reused, sorted(run)) == (len(old) + 1, [0, len(old) + 2])
    np.testing.assert_allclose(np.vstack([*X[:3], *X[-3:]]), np.vstack(expected), atol=1e-5)


def test_layers_from_several_runs_serve_one(bert):
    apart = [embedded(bert, layer=layer)[0] for layer in (1, 2)]
    together = embed_layers(bert, TEXTS, [1, 2], "mean", Options())
    assert together[0].extraction.from_cache == len(TEXTS)
    np.testing.assert_array_equal([each.X for each in together], apart)


def test_new_weights_in_the_same_folder_get_new_features(tmp_path):
    before, _ = embedded(saved_text_model(tmp_path / "model"))
    after, reused = embedded(saved_text_model(tmp_path / "model", seed=1))
    assert reused == 0
    assert np.abs(after - before).max() > 0.1


def test_nothing_is_kept_without_a_cache_or_for_a_model_in_memory(bert, cache, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    seen = []
    with stopping_at(0, lambda: seen.append(list(tmp_path.iterdir()))):
        embedded(bert, cache=False)
    assert seen == [[]]  # so a kill leaves nothing either
    embedded(text_model("bert"), processor=tokenizer(encoder=True))
    assert not cache.exists()


def stopping_at(count, then):
    def listener(stage, done, total):
        if stage.startswith("Extracting") and done == count:
            then()

    return listening(listener)


def test_an_interrupted_run_resumes(bert):
    def interrupt():
        raise KeyboardInterrupt

    texts, _ = reviews(40)
    with pytest.raises(KeyboardInterrupt), stopping_at(16, interrupt):
        embedded(bert, texts, batch_size=8)
    X, reused = embedded(bert, texts, batch_size=5)
    assert reused == 16
    np.testing.assert_allclose(X, embedded(bert, texts, cache=False)[0], atol=1e-5)


def test_a_killed_run_resumes_from_its_last_batch(bert, cache, tmp_path):
    """A copy taken in mid-run holds just what a kill would leave: no clean-up has run."""
    texts, _ = reviews(40)
    with stopping_at(24, lambda: shutil.copytree(cache, tmp_path / "killed")):
        expected, _ = embedded(bert, texts, batch_size=8)
    X, reused = embedded(bert, texts, batch_size=8, cache=tmp_path / "killed")
    assert reused == 24
    np.testing.assert_array_equal(X, expected)


DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) * 7 // 10],
    "zeroed": lambda content: content[:200] + bytes(len(content) - 200),
    "overwritten": lambda content: content[::-1],
}


@pytest.mark.parametrize("pattern", ["*.npy", "index.sqlite"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_found_and_mended(bert, cache, pattern, damage):
    expected, _ = embedded(bert)
    (path,) = cache.glob(f"*/{pattern}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    X, reused = embedded(bert)
    assert reused < len(TEXTS)
    np.testing.assert_allclose(X, expected, atol=1e-5)
    assert embedded(bert)[1] == len(TEXTS)


def test_one_flipped_bit_costs_one_input(bert, cache):
    expected, _ = embedded(bert)
    (path,) = cache.glob("*/*.npy")
    np.load(path, mmap_mode="r+").view(np.int32)[20] ^= 1
    (found,) = embed_layers(bert, TEXTS, [-1], "mean", Options())
    assert found.extraction.from_cache == len(TEXTS) - 1
    assert "were damaged" in found.extraction.notes[-1]
    np.testing.assert_allclose(found.X, expected, atol=1e-5)


def test_stale_features_fail_the_self_test_and_are_discarded(bert):
    expected, _ = embedded(bert)
    with LoadedModel(bert, Options()) as source:
        source.model.embeddings.word_embeddings.weight.data.neg_()
        job = Job(source, TEXTS)
        with pytest.raises(LinlensError, match="were discarded"):
            job.run([Readout(job.layers([-1])[0], "mean")])
    X, reused = embedded(bert)
    assert reused == 0
    np.testing.assert_array_equal(X, expected)


def test_the_least_recently_used_go_when_the_limit_is_reached(bert, cache, monkeypatch):
    monkeypatch.setenv("LINLENS_CACHE_GB", "0.000012")  # two batches
    pools = ("mean", "max", "mean", "last", "mean", "max")
    assert [embedded(bert, pool=pool)[1] for pool in pools] == [0, 0, 5, 0, 5, 0]
    assert len(list(cache.glob("*/*.npy"))) == 2
    monkeypatch.setenv("LINLENS_CACHE_GB", "lots")
    with pytest.raises(InputError, match="expected a number of gigabytes"):
        embedded(bert)


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_only_its_owner_can_read_the_cache(bert, cache):
    embedded(bert)
    assert {path.stat().st_mode & 0o077 for path in (cache, *cache.rglob("*"))} == {0}


def test_a_full_disk_is_named(bert, cache, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    (found,) = embed_layers(bert, TEXTS, [-1], "mean", Options())
    assert f"Not all features were kept in {cache}" in found.extraction.notes[-1]
    monkeypatch.setattr("linlens.models.matrices.Matrix.write", full)
    with pytest.raises(InputError, match=rf"Cannot write features in {cache} \(No space"):
        embedded(bert)


def test_the_command_shows_and_clears_the_cache(bert, cache, tmp_path, capsys):
    def shown(*flags):
        assert main(["cache", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    assert (shown()["bytes"], cache.exists()) == (0, False)
    embedded(bert)
    held = shown("--html", str(tmp_path / "cache.html"))
    assert [(each["model"], each["inputs"]) for each in held["models"]] == [(str(bert), 5)]
    assert held["limit_bytes"] == 20e9
    assert "Its limit is 20" in (tmp_path / "cache.html").read_text()
    (cache / "mine.npy").touch()
    assert shown("--clear")["cleared_bytes"] == held["bytes"] > 0
    assert [path.name for path in cache.rglob("*.*")] == ["mine.npy"]
    assert embedded(bert)[1] == 0


def test_a_lack_of_disk_is_refused_before_anything_is_written(bert, cache, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(InputError, match=r"need 192 kB .* has 100 kB free"):
        embedded(bert, ["good"] * 3000)
    assert not list(cache.glob("*/*.npy"))


def test_two_runs_at_once_both_give_and_leave_the_right_features(bert):
    texts, _ = reviews(200)
    with LoadedModel(bert, Options()) as first, LoadedModel(bert, Options()) as second:
        jobs = [Job(first, texts), Job(second, texts)]
        sites = [Readout(layer, "mean") for layer in jobs[0].layers(None)]
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(lambda job: job.run(sites), jobs))
    expected, _ = embedded(bert, texts, cache=False)
    X, reused = embedded(bert, texts)
    assert reused == 200
    for found in (X, *(result.matrices[sites[-1]].values() for result in results)):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_memory_does_not_hold_the_features_or_the_tokens(bert):
    def peak(count):
        texts = reviews(600)[0] * (count // 600)
        with LoadedModel(bert, Options()) as source, traced() as memory:
            job = Job(source, texts)
            job.run([Readout(layer, "mean") for layer in job.layers(None)])
        return memory.peak

    peak(600)  # what a process allocates only once is no part of a row
    # A row's features take 192 bytes and its tokens more; its length and place take a few numbers.
    assert (peak(4800) - peak(1200)) / 3600 < 100
