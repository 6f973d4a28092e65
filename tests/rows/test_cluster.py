import json
import os
import socket

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support.storages import client_of, dask_array, features, labels, memory_map, write_npy

from linlens import InputError, LinearSVM, LogisticRegression
from linlens.cli import main
from linlens.rows import Gather, Keep, as_rows, on_cluster

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

X = features(400, 8)


@pytest.fixture
def client(cluster):
    with client_of(cluster) as client:
        yield client


def column_sums(rows):
    return rows.scan(lambda block: (block.dense("float64").sum(0),))[0]


def test_a_pass_is_one_task_a_block_on_the_workers(client):
    rows = as_rows(da.from_array(X, chunks=(10, 3)))
    total, processes = rows.scan(lambda block: (block.dense("float64").sum(0), Gather(os.getpid())))
    assert len(processes) == 40
    assert os.getpid() not in processes
    assert_array_equal(total, X.sum(0))


def test_the_traffic_of_a_pass_does_not_grow_with_the_rows(client):
    def traffic(n_rows):
        rows = as_rows(da.ones((n_rows, 8), chunks=(n_rows // 4, 8)))
        rounds = rows.meter.rounds
        rows.scan(lambda block, w: (block.transpose_times(block.times(w)), Keep(block.times(w))), np.ones(8))
        return rows.meter.rounds - rounds, rows.meter.bytes_received, rows.meter.per_row_bytes

    assert traffic(400) == traffic(400_000)
    assert traffic(400)[::2] == (1, 0)


@pytest.mark.parametrize("estimator", [LogisticRegression, LinearSVM])
def test_a_fit_does_not_bring_the_rows_home(client, estimator):
    tall = features(100_000, 8)
    rows = as_rows(da.from_array(tall, chunks=(50_000, 8)))
    model = estimator(C=0.01, tol=1e-3).fit(rows, tall[:, 0] + tall[::-1, 0] > 2 * tall[:, 0].mean())
    assert model.certificate_.status == "certified"
    assert rows.meter.bytes_received < tall.nbytes / 2


def test_a_function_may_change_what_it_keeps(client):
    def halves(values, keep):
        return tuple(Keep(values / 2) if kept else values.sum() / 2 for kept in keep)

    rows = as_rows(dask_array(X))
    values = rows.attach(np.full(400, 2.0))
    for keep in [(False,), (True,), (True,), (True, False), (False,), (False,)]:
        results = rows.each(halves, values, keep)
        totals = [rows.collect(r).sum() if kept else r for r, kept in zip(results, keep, strict=True)]
        assert totals == [400] * len(keep)


def test_large_arguments(client):
    rows, W = as_rows(dask_array(X)), np.ones((8, 20_000))
    (total,) = rows.scan(lambda block, W: (block.times(W).sum(),), W)
    assert total == 20_000 * X.sum(dtype=np.float64)
    view = as_rows(da.arange(100_000, chunks=30_000)[:, None]).select(np.arange(1, 100_000, 2))
    assert column_sums(view) == 50_000**2


@pytest.mark.parametrize("with_cluster", [True, False])
def test_filtered_and_sparse_arrays(request, with_cluster):
    if with_cluster:
        request.getfixturevalue("client")
    array = dask_array(X)
    assert_array_equal(column_sums(as_rows(array[array[:, 0] > 0])), X[X[:, 0] > 0].sum(0))
    rows = as_rows(array.rechunk({1: -1}).map_blocks(sparse.coo_matrix, meta=sparse.csr_matrix((0, 0))))
    assert rows.is_sparse
    assert_array_equal(column_sums(rows), X.sum(0))
    with pytest.raises(InputError, match="no rows"):
        as_rows(array[array[:, 0] > 1000])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, as_rows, dask_array])
def test_any_matrix_can_be_sent(cluster, form):
    with on_cluster(form(X), cluster.scheduler_address) as rows:
        assert not rows.in_memory
        assert_array_equal(column_sums(rows), X.sum(0))


def test_workers_read_a_memory_map_themselves(cluster, tmp_path):
    mapped = memory_map(X, tmp_path, np.float32)
    (tmp_path / "X.npy").unlink()  # this process can still read it, but no worker can
    with (
        pytest.raises(InputError, match="every worker must see it"),
        on_cluster(mapped, cluster.scheduler_address),
    ):
        pass
    with on_cluster(mapped[100:], cluster.scheduler_address) as rows:
        assert_array_equal(column_sums(rows), X[100:].sum(0))


def test_kept_values_survive_the_loss_of_every_worker(cluster, client, tmp_path):
    with on_cluster(write_npy(X, tmp_path, np.float32), cluster.scheduler_address) as whole:
        rows, w = whole.select(np.arange(0, 400, 2)), np.ones(8)
        (scores,) = rows.scan(
            lambda block, y, w: (Keep(block.times(w) * y),), rows.attach(np.arange(200.0)), w
        )
        (scores,) = rows.each(lambda scores: (Keep(scores + 1),), scores)
        w[:] = 0  # what is recomputed must not see this
        client.restart_workers(list(client.nthreads()))
        assert_allclose(rows.collect(scores), X[::2].sum(1) * np.arange(200.0) + 1)


def test_the_command_fits_a_folder_on_the_cluster(cluster, tmp_path, capsys):
    for number, rows in enumerate(np.split(np.arange(400), 2)):
        np.save(tmp_path / f"X_{number}.npy", X[rows])
        np.save(tmp_path / f"y_{number}.npy", labels(X, 2)[rows])

    def primal(*options):
        assert main(["fit", str(tmp_path), "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)["certificate"]["primal"]

    tasks_before = cluster.scheduler.n_tasks
    assert primal("--scheduler", cluster.scheduler_address) == pytest.approx(primal(), rel=1e-6)
    assert cluster.scheduler.n_tasks > tasks_before + 10


def test_a_cluster_takes_no_device(client):
    with pytest.raises(InputError, match="expected no device"):
        as_rows(dask_array(X), device="cuda")


def test_no_scheduler_at_the_address():
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask scheduler answers"), on_cluster(X, address):
            pass
