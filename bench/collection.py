"""Speed in docs/measurements/collections.md: ``python -m bench.collection CASE FOLDER``.

FOLDER keeps what a case prepares, so that a second run only measures. All data is generated.
"""

import json
import shutil
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import click
import numpy as np
import psutil
from PIL import Image

import xmodal as xm
from bench import pages
from xmodal._collection.store import Store

XMODAL = [sys.executable, "-m", "xmodal"]
WIDTH, SMALL, LARGE, BLOCK = 768, 20_000, 200_000, 10_000
SUBJECTS = ("boats", "children", "workers", "horses", "lorries", "dancers", "trees", "houses")
PLACES = ("harbour", "market", "field", "street", "school", "factory", "garden", "station")
SYLLABLES = ("ka", "lo", "mi", "ren", "sto", "va", "du", "pel", "no", "fir", "ba", "tu")


def spread(values, show=pages.seconds):
    low, middle, high = map(show, np.percentile(values, [0, 50, 100]))
    return f"{middle} ({low} to {high})"


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result


def word(number):
    return "".join(SYLLABLES[number // 12**place % 12] for place in range(3))


def catalogue_number(row):
    """Four styles. Plain numbers are also years and boxes, and 1901.1 stands beside 1901.10."""
    serial = row // 4
    styles = (f"{serial}", f"{1900 + serial % 100}.{serial // 100}", f"PH-{serial:05}")
    return (*styles, f"MS {serial // 40}/{serial % 40}b")[row % 4]


def catalogue(path, n_items):
    """Own features, each with a caption and six columns."""
    if not path.exists():
        random, collection = np.random.default_rng(0), xm.Collection(path)
        texts = random.standard_normal((64, WIDTH), np.float32)
        for start in range(0, n_items, BLOCK):
            rows, draws = range(start, start + BLOCK), random.integers(0, 1 << 30, (6, BLOCK))
            captions = [
                f"{SUBJECTS[a % 8].title()} in a {PLACES[a // 8 % 8]}, with a {word(b)} nearby"
                for a, b in draws[:2].T.tolist()
            ]
            days = np.datetime64("1900-01-01") + draws[2] % 45_000
            metadata = {
                "number": [catalogue_number(row) for row in rows],
                "year": days.astype("datetime64[Y]").astype(int) + 1970,
                "date": days.astype(str),
                "donor": [f"{word(n % 97)} {word(n % 1009)}".title() for n in draws[3] % 2000],
                "box": draws[4] % 3000,
                "public": draws[5] % 2 == 0,
            }
            image = random.standard_normal((BLOCK, WIDTH), np.float32)
            ids = [f"{row // 1000}/scan_{row}.jpg" for row in rows]
            collection.add_features(
                ids, image, texts[draws[0] % 64], captions=captions, metadata=metadata
            )
    return path


def with_encoder(folder, n_items):
    """The same catalogue, declared to be SigLIP's, so that it takes words."""
    if not (path := folder / f"encoded-{n_items}").exists():
        shutil.copytree(catalogue(folder / f"own-{n_items}", n_items), path)
        with Store(path).writing() as db, db.change():
            db.execute("DELETE FROM settings WHERE name LIKE '%_width'")
            db.set("encoder", xm.encoders.Encoder().identity)
            db.set("shared_space", True)
    return path


def prepare(folder, runs):
    """Only generate the collections."""
    for n_items in (SMALL, LARGE):
        with_encoder(folder, n_items)


class Noise:
    """An encoder for the cases in which vectors do not matter."""

    shared_space = True

    def __init__(self):
        self.name, self.random = xm.encoders.Encoder().name, np.random.default_rng(0)

    def encode_images(self, inputs):
        return self.random.standard_normal((len(inputs), WIDTH))

    encode_texts = encode_images


def again(folder, runs, n_files=10_000):
    """The whole command on unchanged files, with a caption file."""
    photos, captions, path = folder.resolve() / "files", folder / "files.csv", folder / "again"
    if not path.exists():
        names = [f"{row // 100}/{row}.png" for row in range(n_files)]
        for row, name in enumerate(names):
            (photos / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (32, 32), row).save(photos / name)
        captions.write_text("image,caption\n" + "".join(f"{name},a photo\n" for name in names))
        xm.Collection(path, Noise()).add(photos, captions)
        with Store(path).writing() as db:
            db.set("encoder", xm.encoders.Encoder().identity)
    command = [*XMODAL, "index", photos, "--captions", captions, "-o", path, "--json"]
    results = [timed(subprocess.check_output, command) for _ in range(runs)]
    assert all(json.loads(output)["unchanged"] == n_files for _, output in results)
    row = [f"{n_files:,}", spread([seconds for seconds, _ in results])]
    return pages.table([row], ["Unchanged files", f"`xmodal index`: median of {runs} (range)"])


def numbers(folder, runs, n_queries=1000):
    """Catalogue numbers as queries, in the default mode. Their vectors are noise."""
    collection = xm.Collection(with_encoder(folder, LARGE), Noise())
    collection.prepare()
    rows = np.random.default_rng(0).choice(LARGE, n_queries, replace=False).tolist()
    queries = [
        query for query in map(catalogue_number, rows) if collection.count({"number": query})
    ]
    first = sum(collection.search(query)[0].metadata["number"] == query for query in queries)
    return pages.table([[f"{len(queries):,}", f"{first:,}"]], ["Catalogue numbers", "Found first"])


def edits(folder, runs):
    """A change to one item and the search after it, on both sizes in turn."""
    random, encoder, sizes = np.random.default_rng(), xm.encoders.Encoder(), (SMALL, LARGE)
    worded = {n: xm.Collection(with_encoder(folder, n), encoder) for n in sizes}
    own = {n: xm.Collection(folder / f"own-{n}") for n in sizes}
    ids = {each: iter(random.permutation(list(each))) for each in (*own.values(), *worded.values())}
    for collection in ids:
        collection.prepare()
    where = {"year": {">=": 1950}}

    def edit(collection):
        image, text = random.standard_normal((2, 1, WIDTH))
        changes = {"captions": ["Boats, corrected"], "metadata": {"year": [1999]}}
        collection.add_features([next(ids[collection])], image, text, **changes)

    def remove(collection):
        collection.remove(next(ids[collection]))

    def by_vector(collection):
        collection.search(image=random.standard_normal(WIDTH), where=where)

    def by_words(collection):
        collection.search("boats in a harbour", where=where)

    cases = {
        "Remove, then search by words": (worded, remove, by_words),
        "Edit, then search by a vector": (own, edit, by_vector),
        "Remove, then search by a vector": (own, remove, by_vector),
    }
    rows = []
    for name, (collections, change, search) in cases.items():
        times = np.zeros((4 * runs + 1, 2))
        for count, side in np.ndindex(times.shape):
            collection = collections[sizes[side]]
            times[count, side] = timed(change, collection)[0] + timed(search, collection)[0]
        ratio = spread(times[1:, 1] / times[1:, 0], "{:.2f} ×".format)
        rows.append([name, *map(pages.seconds, np.median(times[1:], axis=0)), ratio])
    header = ["Work", f"{SMALL:,} items", f"{LARGE:,}", f"Ratio: median of {4 * runs} (range)"]
    return pages.table(rows, header)


def served(folder, runs):
    """Requests to `xmodal serve`, in turn with the bare encoding of the same words."""
    command = [*XMODAL, "serve", with_encoder(folder, LARGE), "--port", "0", "--json", "--no-token"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            seconds, line = timed(server.stdout.readline)
            rows = _race(urlsplit(json.loads(line)["url"]), 4 * runs)
            memory = psutil.Process(server.pid).memory_info().rss
        finally:
            server.terminate()
    header = ["Work", f"Median of {4 * runs} (range)", "Against encoding alone"]
    return (
        f"{pages.table(rows, header)}\n\nThe server is ready in {seconds:.0f} s, and holds "
        f"{memory / 1e6:,.0f} MB with its encoder. {pages.machine('onnxruntime')}"
    )


def _race(address, rounds):
    connection, encoder = HTTPConnection(address.netloc), xm.encoders.Encoder()

    def get(route, words, **more):
        query = urlencode({"q": words, **more}, doseq=True)
        connection.request("GET", f"{route}?{query}")
        response = connection.getresponse()
        assert response.read() and response.status == 200, response.status

    years, api = ["year>=1950", "year<2000"], "/api/search"
    cases = {
        "Encoding the words": lambda words, name: encoder.encode_texts([words]),
        "Words that 1 caption in 64 has, and a range": lambda w, _: get(api, w, where=years),
        "The same and a donor's name": lambda w, name: get(api, f"{w} {name}", where=years),
        "The words by their looks alone": lambda w, _: get(api, w, mode="visual"),
        "The page for words and a range, without pictures": lambda w, _: get("/", w, where=years),
    }
    times = np.zeros((len(cases), rounds + 1))
    for count in range(rounds + 1):
        words = f"{SUBJECTS[count % 8]} in a {PLACES[count // 8 % 8]}"
        for row, case in enumerate(cases.values()):
            time.sleep(0.03)  # until the other process's threads have stopped spinning
            times[row, count] = timed(case, words, word(100 + count).title())[0]
    return [
        [name, spread(own), spread(own / times[0, 1:], "{:.2f} ×".format) if row else ""]
        for row, (name, own) in enumerate(zip(cases, times[:, 1:], strict=True))
    ]


CASES = {case.__name__: case for case in (prepare, again, served, edits, numbers)}


@click.command()
@click.argument("case", type=click.Choice(list(CASES)))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--runs", default=5, help="Timed runs; four times as many of quick work.")
def main(case, folder, runs):
    folder.mkdir(parents=True, exist_ok=True)
    if text := CASES[case](folder, runs):
        print(text)
        pages.fill("measurements/collections.md", case, text)


if __name__ == "__main__":
    main()
