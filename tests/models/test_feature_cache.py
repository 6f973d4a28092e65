import json
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support.memory import traced
from support.tiny_models import TEXTS, reviews, saved_text_model, text_model, tokenizer

from linlens.errors import InputError, LinlensError
from linlens.models.embed import embed_layers
from linlens.models.job import Job
from linlens.models.loaded import LoadedModel
from linlens.models.readout import Readout
from linlens.models.run_options import Options
from linlens.records.progress import listening


def embedded(model, texts=TEXTS, layer=-1, pool="mean", **options):
    (embedding,) = embed_layers(model, texts, [layer], pool, Options(**options))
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
        {"texts": [*TEXTS[:-1], "that cast is awful"]},
        {"texts": TEXTS[::-1]},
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


def test_new_weights_in_the_same_folder_get_new_features(tmp_path):
    before, _ = embedded(saved_text_model(tmp_path / "model"))
    after, reused = embedded(saved_text_model(tmp_path / "model", seed=1))
    assert reused == 0
    assert np.abs(after - before).max() > 0.1


def test_nothing_is_kept_without_a_cache_or_for_a_model_in_memory(bert, cache, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    embedded(bert, cache=False)
    embedded(text_model("bert"), processor=tokenizer(encoder=True))
    assert not cache.exists()
    assert not list(tmp_path.glob("linlens-*"))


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


def test_a_killed_run_resumes_from_its_last_commit(bert, cache, tmp_path, monkeypatch):
    """A copy taken in mid-run holds just what a kill would leave: no clean-up has run."""
    monkeypatch.setattr("linlens.models.job.SECONDS_BETWEEN_COMMITS", 0)
    texts, _ = reviews(40)
    with stopping_at(24, lambda: shutil.copytree(cache, tmp_path / "killed")):
        expected, _ = embedded(bert, texts, batch_size=8)
    X, reused = embedded(bert, texts, batch_size=8, cache=tmp_path / "killed")
    assert reused == 24
    np.testing.assert_array_equal(X, expected)


@pytest.mark.parametrize("pattern", ["*.npy", "progress.json"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_truncated_file_is_made_again(bert, cache, pattern, kept):
    expected = embedded(bert)[0].copy()
    (path,) = cache.glob(f"*/{pattern}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    X, reused = embedded(bert)
    assert reused == 0
    np.testing.assert_array_equal(X, expected)


def test_wrong_stored_values_fail_the_self_test_and_are_discarded(bert, cache):
    expected = embedded(bert)[0].copy()
    (path,) = cache.glob("*/*.npy")
    np.save(path, expected[::-1])
    with pytest.raises(LinlensError, match="were discarded"):
        embedded(bert)
    np.testing.assert_array_equal(embedded(bert)[0], expected)


def test_a_lack_of_disk_is_refused_before_anything_is_written(bert, cache, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(InputError, match=r"need 192 kB .* has 100 kB free"):
        embedded(bert, ["good"] * 3000)
    assert not list(cache.glob("*/*.npy"))


def test_two_runs_at_once_share_one_entry(bert, cache):
    texts, _ = reviews(200)
    with LoadedModel(bert, Options()) as first, LoadedModel(bert, Options()) as second:
        jobs = [Job(first, texts), Job(second, texts)]
        sites = [Readout(layer, "mean") for layer in jobs[0].layers(None)]
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(lambda job: job.run(sites), jobs))
    assert sorted(result.record.from_cache for result in results) == [0, 200]
    (progress,) = cache.glob("*/progress.json")
    assert list(json.loads(progress.read_text()).values()) == [200] * 3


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
