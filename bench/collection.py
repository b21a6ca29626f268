"""The figures of docs/collections.md: python -m bench.collection CASE FOLDER

FOLDER keeps what a case prepares, so that a second run only measures. `ucm` needs XMODAL_DATA, and
its first run encodes 2,100 photos.
"""

import json
import os
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import click
import numpy as np
import psutil
from PIL import Image

import xmodal as xm
from xmodal._collection.store import Store, key_of

XMODAL = [sys.executable, "-m", "xmodal"]


def spread(values, unit, scale=1):
    low, middle, high = scale * np.percentile(values, [25, 50, 75])
    return f"median {middle:.3g} {unit} (quartiles {low:.3g} to {high:.3g}, {len(values)} runs)"


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result


def generated(path, items):
    """A collection of SigLIP's with random vectors, for (id, folder, stamp, metadata) items."""
    random, store = np.random.default_rng(0), Store(path)
    with store.writing() as db, db.change():
        db.set("encoder", xm.encoders.Encoder().identity)
        db.set("shared_space", True)
        for item in items:
            vector = random.standard_normal((1, 768), np.float32)
            db.put_vectors([key := key_of("image", item[0].encode())], vector / 768**0.5)
            db.execute("INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?)", (*item[:3], key, item[3]))


def ucm(folder, runs):
    """From raw files, learning on the training part; mR on the test part."""
    data, collection = Path(os.environ["XMODAL_DATA"], "ucm"), xm.Collection(folder / "aerial")
    print(collection.add(data / "images", data / "captions.csv"))
    for seed in range(runs):
        while collection.learned:
            collection.undo()
        if seed:
            seconds, report = timed(collection.learn, xm.Contrastive(random_state=seed))
            report = vars(report)
        else:
            command = [*XMODAL, "learn", collection.path, "--json"]
            seconds, output = timed(subprocess.check_output, command)
            report = json.loads(output)
        scores = f"{100 * report['before']:.2f} before, {100 * report['after']:.2f} after"
        how = f"seed {seed}" if seed else "the command"
        print(f"{how}: {scores} on {report['held_out']}, in {seconds:.1f} s", flush=True)


def again(folder, runs, n_files=10_000):
    """The whole command on unchanged files, with a caption file."""
    from xmodal._collection.changes import _stamp

    photos, captions = folder.resolve() / "files", folder / "files.csv"
    if not photos.exists():
        names = [f"{row // 100}/{row}.jpg" for row in range(n_files)]
        for row, name in enumerate(names):
            (photos / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (32, 32), row).save(photos / name)
        captions.write_text("image,caption\n" + "".join(f"{name},a photo\n" for name in names))
        items = [(name, str(photos), _stamp(str(photos / name)), "{}") for name in names]
        generated(folder / "again", items)
        xm.Collection(folder / "again").add(photos, captions)
    command = [*XMODAL, "index", photos, "--captions", captions, "-o", folder / "again", "--json"]
    results = [timed(subprocess.check_output, command) for _ in range(runs)]
    assert all(json.loads(output)["unchanged"] == n_files for _, output in results)
    traced = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = subprocess.run(command, env=traced, capture_output=True, text=True).stderr.split()
    assert "numpy" in imports
    print(spread([result[0] for result in results], "s"), f"torch imported: {'torch' in imports}")


def served(folder, runs, n_items=200_000):
    """Requests to `xmodal serve`, in turn with the bare encoding of the same words."""
    memory = {}
    for name, size in (("small", 10), ("large", n_items)):
        if not (folder / name).exists():
            labels = (json.dumps({"label": row % 20}) for row in range(size))
            generated(folder / name, ((f"{n}.jpg", "/", "", m) for n, m in enumerate(labels)))
        command = [*XMODAL, "serve", folder / name, "--port", "0", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                seconds, line = timed(server.stdout.readline)
                _race(json.loads(line)["url"], runs if size == n_items else 0)
                memory[name] = psutil.Process(server.pid).memory_info().rss
                print(f"{size:,} items: ready in {seconds:.1f} s, {memory[name] / 1e6:,.0f} MB")
            finally:
                server.terminate()
    extra, vectors = memory["large"] - memory["small"], n_items * 768 * 4
    print(
        f"{extra / 1e6:,.0f} MB more, {extra / vectors:.2f} × the vectors' {vectors / 1e6:.0f} MB"
    )


def _race(url, rounds):
    connection = HTTPConnection(url.split("/")[2])

    def get(route, words, **more):
        connection.request("GET", f"{route}?{urlencode({'q': words, **more})}")
        response = connection.getresponse()
        assert response.read() and response.status == 200

    get("/", "a first query")
    if not rounds:
        return
    encoder = xm.encoders.Encoder()
    encoder.encode_texts(["a first query"])
    cases = {
        "encoding": lambda words: encoder.encode_texts([words]),
        "JSON": lambda words: get("/api/search", words),
        "JSON, filtered": lambda words: get("/api/search", words, where="label=3"),
        "page": lambda words: get("/", words),
    }
    times = {name: [] for name in cases}
    for count in range(rounds):
        for name, case in cases.items():
            time.sleep(0.03)  # until the other process's threads have stopped spinning
            times[name].append(timed(case, f"{count + 2} boats in a harbour")[0])
    for name, values in times.items():
        ratios = np.divide(values, times["encoding"])
        print(f"{name}: {spread(values, 'ms', 1000)}; {spread(ratios, '×')}")


@click.command()
@click.argument("case", type=click.Choice(["ucm", "again", "served"]))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--runs", default=5, help="Seeds, or timed runs.")
def main(case, folder, runs):
    folder.mkdir(parents=True, exist_ok=True)
    {"ucm": ucm, "again": again, "served": served}[case](folder, runs)


if __name__ == "__main__":
    main()
