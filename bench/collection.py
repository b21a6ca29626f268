"""The tables of docs/collections.md: ``python -m bench.collection CASE FOLDER``.

FOLDER keeps what a case prepares, so that a second run only measures. `ucm` needs XMODAL_DATA,
and its first run encodes 2,100 photos.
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
from bench import pages
from xmodal._collection.changes import _stamp
from xmodal._collection.store import Store, key_of

XMODAL = [sys.executable, "-m", "xmodal"]
WIDTH = 768


def spread(values, show=pages.seconds):
    low, middle, high = map(show, np.percentile(values, [0, 50, 100]))
    return f"{middle} ({low} to {high})"


def mean_recall(values):
    return f"{100 * np.mean(values):.1f} ± {100 * np.std(values, ddof=1):.1f}"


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
            vector = random.standard_normal((1, WIDTH), np.float32)
            db.put_vectors([key := key_of("image", item[0].encode())], vector / WIDTH**0.5)
            db.execute("INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?)", (*item[:3], key, item[3]))


def ucm(folder, runs):
    """From raw files, learning on the training part; mR on the test part."""
    data, collection = Path(os.environ["XMODAL_DATA"], "ucm"), xm.Collection(folder / "aerial")
    print(collection.add(data / "images", data / "captions.csv"))

    def afresh(function, *arguments):
        while collection.learned:
            collection.undo()
        return timed(function, *arguments)

    models = [xm.Contrastive(init="identity", random_state=seed) for seed in range(1, runs)]
    others = [afresh(collection.learn, model)[1].candidate for model in models]
    seconds, output = afresh(subprocess.check_output, [*XMODAL, "learn", collection.path, "--json"])
    report = json.loads(output)
    assert (report["n_train"], report["held_out"]) == (1889, "split=test")  # two files are equal
    row = [f"{100 * report[key]:.1f}" for key in ("before", "after")]
    row += [mean_recall([report["candidate"], *others]), pages.seconds(seconds)]
    header = ["mR untrained", "After `learn`", f"Mean ± s.d. of {runs} seeds", "The whole command"]
    return f"{pages.table([row], header)}\n\n{pages.machine('torch', 'transformers')}"


def again(folder, runs, n_files=10_000):
    """The whole command on unchanged files, with a caption file."""
    photos, captions = folder.resolve() / "files", folder / "files.csv"
    if not (folder / "again").exists():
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
    row = [f"{n_files:,}", spread([s for s, _ in results]), "yes" if "torch" in imports else "no"]
    header = ["Unchanged files", f"`xmodal index`: median of {runs} (range)", "Imports torch"]
    return pages.table([row], header)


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
                rows = _race(json.loads(line)["url"], 4 * runs if size == n_items else 0)
                memory[name] = psutil.Process(server.pid).memory_info().rss
            finally:
                server.terminate()
    extra, vectors = memory["large"] - memory["small"], n_items * WIDTH * 4
    header = ["Work", f"Median of {4 * runs} (range)", "Against encoding alone"]
    return (
        f"{pages.table(rows, header)}\n\nThe server is ready in {seconds:.0f} s. It holds "
        f"{extra / 1e6:,.0f} MB more than the {memory['small'] / 1e6:,.0f} MB that it takes with "
        f"10 items: {extra / vectors:.2f} × the vectors' {vectors / 1e6:.0f} MB. {pages.machine()}"
    )


def _race(url, rounds):
    connection = HTTPConnection(url.split("/")[2])

    def get(route, words, **more):
        connection.request("GET", f"{route}?{urlencode({'q': words, **more})}")
        response = connection.getresponse()
        assert response.read() and response.status == 200

    get("/", "a first query")
    if not rounds:
        return []
    encoder = xm.encoders.Encoder()
    encoder.encode_texts(["a first query"])
    cases = {
        "Encoding the words": lambda words: encoder.encode_texts([words]),
        "`/api/search`": lambda words: get("/api/search", words),
        "The same, filtered to a twentieth": lambda w: get("/api/search", w, where="label=3"),
        "The page, without its thumbnails": lambda words: get("/", words),
    }
    times = np.zeros((len(cases), rounds))
    for count in range(rounds):
        for row, case in enumerate(cases.values()):
            time.sleep(0.03)  # until the other process's threads have stopped spinning
            times[row, count] = timed(case, f"{count + 2} boats in a harbour")[0]
    return [
        [name, spread(own), spread(own / times[0], "{:.2f} ×".format) if row else ""]
        for row, (name, own) in enumerate(zip(cases, times, strict=True))
    ]


CASES = {case.__name__: case for case in (ucm, again, served)}


@click.command()
@click.argument("case", type=click.Choice(list(CASES)))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--runs", default=5, help="Seeds, or timed runs.")
def main(case, folder, runs):
    folder.mkdir(parents=True, exist_ok=True)
    print(text := CASES[case](folder, runs))
    pages.fill("collections.md", case, text)


if __name__ == "__main__":
    main()
