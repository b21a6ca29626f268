"""The job of ``python -m bench.cluster`` at a small size, with its faults. Nothing is timed."""

import os
import shutil

import numpy as np
import pytest
from scipy import sparse

import xmodal as xm
from bench.cluster import generated, measure
from bench.cluster.hosts import cluster, ip
from bench.data import random_labels

TABLE = random_labels(500, 6)
ROWS = {"n_rows": 48_000, "size": 4000}
FAULTS = {"cut": measure.cut(1.5), "kill": measure.kill}


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    if not shutil.which("ip") or os.geteuid():
        pytest.skip("Network namespaces need Linux, root and iproute2")
    folder = tmp_path_factory.mktemp("cluster")
    np.save(folder / "labels.npy", TABLE)
    with cluster(folder, worker_memory="1GB") as started:
        measure.new_client(started)
        yield started
    assert not started.running()
    assert started.namespace("") not in ip("netns list")


@pytest.fixture(scope="module")
def fitted(hosts):
    return measure.run(hosts, "mdll", ROWS)


def in_memory(make):
    return [make(sparse.csr_array(TABLE), seed, ROWS["size"]) for seed in range(12)]


def test_the_hosts_fit_the_model_of_one_process_and_keep_the_rows(fitted):
    images = np.vstack(in_memory(generated.counts))
    views = [images, sparse.vstack(in_memory(generated.tags))]
    expected = np.vstack(xm.MDLL().fit(views, np.vstack(in_memory(generated.labels))).weights_)
    assert np.linalg.norm(fitted.result - expected) < 1e-3 * np.linalg.norm(expected)
    assert 0 < fitted.received < images.nbytes / 4
    assert fitted.received < fitted.moved


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_does_not_change_the_model(hosts, fitted, fault):
    disturbed = measure.run(hosts, "mdll", ROWS, FAULTS[fault], fitted)
    assert len(hosts.running()) == len(hosts.names) - (fault == "kill")
    assert np.array_equal(disturbed.result, fitted.result)


def test_the_hosts_index_search_and_score_as_one_process_does(hosts, fitted):
    model = xm.load(hosts.folder / "mdll.xmodal")
    gallery = model.transform(np.vstack(in_memory(generated.counts)), view="image")
    queries, labels = generated.queries(model, TABLE, 20)

    measure.run(hosts, "index", ROWS)
    assert len(xm.Index.open(hosts.folder / "index")) == len(gallery)
    ids = measure.run(hosts, "search", {"n_queries": 20}).result[1]
    _, best = xm.Index(gallery.astype(np.float16)).search(queries, k=10)
    assert np.mean([np.isin(*rows) for rows in zip(ids, best, strict=True)]) > 0.85

    found = measure.run(hosts, "exact_map", ROWS | {"n_queries": 20}).result
    known = np.vstack(in_memory(generated.labels))
    assert found == pytest.approx(xm.metrics.average_precision(queries, gallery, labels, known))
