"""MDLL and MPDL on Corel5k, in memory and on a cluster: ``python -m bench.corel5k``."""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import xmodal as xm
from bench.data import data_folder


def corel5k():
    """Training views and labels, then test ones: photos against tags, with discs as labels."""
    arrays = np.load(data_folder() / "corel5k" / "siglip.npz")
    views, train = xm.Views(image=arrays["image"], tags=arrays["tags"]), arrays["part"] == "train"
    return [part for rows in (train, ~train) for part in (views[rows], arrays["label"][rows])]


def main():
    train, labels, test, test_labels = corel5k()
    chunked = {name: da.from_array(train[name], (1125, -1)) for name in train.names}
    print("| Model | Route | Photo → tags | Tags → photo | Mean MAP |\n|---|---|---|---|---|")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster):
        for model in (xm.MDLL(), xm.MPDL()):
            for route, views in (("memory", train), ("two Dask workers", chunked)):
                report = xm.evaluate(model.fit(views, labels), test, test_labels)
                maps = [report[0, 1].map, report[1, 0].map]
                cells = " | ".join(f"{value:.3f}" for value in (*maps, np.mean(maps)))
                print(f"| `{model}` | {route} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
