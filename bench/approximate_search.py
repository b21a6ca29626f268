"""Approximate search against its peers: ``python -m bench.approximate_search STEP [SET]``.

tune    builds each peer in several ways, and tries a grid of settings on the measured queries.
race    times the settings that nothing of the same peer beat, and xmodal's, in turn.
report  writes the tables and the plot of docs/measurements/search.md.

Each step keeps its results in a folder, for the next. All is on one thread, for the top 10.
"""

import argparse
import json
import re
import time
from functools import cache
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import xmodal as xm
from bench import pages
from bench.search_data import SETS, unit
from bench.search_peers import PEERS, K

PAGE = "measurements/search.md"
RECALLS = (0.95, 0.99)
PROBES = (8, 12, 16, 24, 32, 48, 64, 96, 128, 160, 200, 256, 320, 400, 512, 700, 1000, 2000, 4000)
DEPTHS = (50, 100, 200, 400, 800, 1600, 3200)
TARGETS = (0.8, 0.9, 0.93, 0.95, 0.98, 0.99, 0.995)
OURS, UNSAMPLED, ROUNDS, N_TUNING = "xmodal", "xmodal, no sample", 3, 200
TITLES = {"clip": "CLIP, real: 171,731 × 512", "siglip": "SigLIP, generated: 1,000,000 × 256"}


class Race:
    """One set, and the folder in which its indexes and results are kept."""

    def __init__(self, name, folder):
        self.name, self.folder = name, folder / name
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (path := self.folder / "data.npz").exists():
            gallery, sample, queries = SETS[name]()
            cuts = xm.Index(gallery).search(queries, K)[0][:, -1:]
            np.savez(path, gallery=gallery, sample=sample, queries=queries, cuts=cuts)
        self.gallery, self.sample, self.queries, self.cuts = np.load(path).values()
        self.index = cache(self._index)

    def _index(self, peer, build):
        path = self.folder / re.sub(r"\W+", "-", f"{peer} {build}")
        if peer in PEERS[self.name]:
            gallery = self.gallery if path.exists() else unit(self.gallery)
            return PEERS[self.name][peer][build](path, gallery, self.sample)
        if not path.exists():
            sample, start = self.sample if peer == OURS else None, time.process_time()
            xm.save(xm.Index(self.gallery, approximate=True, queries=sample, n_threads=1), path)
            path.with_suffix(".txt").write_text(f"{time.process_time() - start:.0f}")
        index = xm.load(path)

        def with_effort(target, share=None):
            index.target_recall = target
            among = share and np.random.default_rng(0).random(len(index)) < share
            return 2 * (lambda queries: index.search(queries, K, among=among)[1],)

        return with_effort

    def recalls(self, found):
        """Each query's share of results that are as good as its true k-th."""
        rows = unit(self.gallery[np.ravel(found)]).reshape(len(found), K, -1)
        scores = np.einsum("ijk,ik->ij", rows, self.queries[: len(found)])
        return (scores >= self.cuts[: len(found)] - 2e-7).mean(axis=1)

    def tune(self):
        """For each depth, more and more probes, while that may still be the best at some recall."""
        for peer, builds in PEERS[self.name].items():
            if (path := self.folder / f"{peer}.json").exists():
                continue
            points = []
            for build in builds:
                for depth in DEPTHS[:1] if "HNSW" in peer else DEPTHS:
                    if self._climb(peer, build, depth, points):
                        break
                self.index.cache_clear()
            path.write_text(json.dumps(points))

    def _climb(self, peer, build, depth, points):
        """Add points for a depth. Returns whether it is enough for the highest recall."""
        before = 0
        for probes in [probes for probes in PROBES if probes * 10 >= depth or depth <= 100]:
            search, start = self.index(peer, build)(probes, depth)[1], time.process_time()
            found = search(self.queries[:N_TUNING])
            batch, recall = (time.process_time() - start) / N_TUNING, self.recalls(found).mean()
            beaten = any(p["recall"] >= recall and 1.6 * p["batch"] < batch for p in points)
            points.append(
                {"build": build, "effort": [probes, depth], "recall": recall, "batch": batch}
            )
            if recall > 0.995 or batch > 0.005 or recall - before < (0.01 if beaten else 0.0004):
                return recall > 0.995
            before = recall
        return False

    def race(self):
        """In rounds, each of which gives all the entries a share of the queries."""
        entries = [(ours, "", [target]) for ours in (OURS, UNSAMPLED) for target in TARGETS]
        entries += [(OURS, "", [0.95, share]) for share in (0.5, 0.999)]
        for peer in PEERS[self.name]:
            tried = json.loads((self.folder / f"{peer}.json").read_text())
            entries += [(peer, p["build"], p["effort"]) for p in spaced(frontier(tried, "batch"))]
        results = [dict(zip(("peer", "build", "effort"), entry, strict=True)) for entry in entries]
        for turn in range(ROUNDS):
            some = slice(turn, None, ROUNDS)
            for result in results:
                one, many = self.index(result["peer"], result["build"])(*result["effort"])
                timed = self._timed(one, many, self.queries[some].copy())
                for name, value in zip(("alone", "batch", "found"), timed, strict=True):
                    result.setdefault(f"{name}s", []).append(value)
        order = np.argsort(np.argsort(np.arange(len(self.queries)) % ROUNDS, kind="stable"))
        for result in results:
            recalls = self.recalls(np.vstack(result.pop("founds"))[order])
            result |= {"recall": recalls.mean(), "error": recalls.std() / len(recalls) ** 0.5}
            result |= {name: np.mean(result[f"{name}s"]) for name in ("alone", "batch")}
        (self.folder / "race.json").write_text(json.dumps(results))

    @staticmethod
    def _timed(one, many, queries):
        many(queries[-30:])  # which brings the index back into the cache
        start = time.process_time()
        for query in queries:
            one(query)
        middle, found = time.process_time(), many(queries)
        return (middle - start) / len(queries), (time.process_time() - middle) / len(queries), found


def frontier(points, kind):
    """The points that no other beats in both recall and time, by rising recall."""
    best = []
    for point in sorted(points, key=lambda point: (point[kind], -point["recall"])):
        if not best or point["recall"] > best[-1]["recall"]:
            best.append(point)
    return best


def spaced(points):
    """Of a frontier, the points that are nearest to some recalls."""
    misses = np.log(1.001 - np.array([point["recall"] for point in points]))
    wanted = np.log(
        1.001 - np.array([0.8, 0.88, 0.92, 0.94, 0.955, 0.97, 0.982, 0.99, 0.994, 0.998])
    )
    return [points[at] for at in np.unique(np.abs(misses - wanted[:, None]).argmin(axis=1))]


def curves(results, kind):
    plain = [r for r in results if r["peer"] != OURS or len(r["effort"]) == 1]
    peers = dict.fromkeys(result["peer"] for result in plain)
    return {peer: frontier([r for r in plain if r["peer"] == peer], kind) for peer in peers}


def time_at(curve, recall, kind):
    """Interpolated between the logarithms of misses and times. NaN if the recall is not reached."""
    misses, times = zip(*((1.0001 - p["recall"], p[kind]) for p in curve[::-1]), strict=True)
    return float(np.exp(np.interp(np.log(1.0001 - recall), np.log(misses), np.log(times), np.nan)))


def table(results):
    cells = [(recall, kind) for recall in RECALLS for kind in ("alone", "batch")]
    times = {
        peer: [time_at(curves(results, kind)[peer], recall, kind) for recall, kind in cells]
        for peer in curves(results, "batch")
    }
    rows = [
        [peer, *("not reached" if np.isnan(t) else f"{t * 1000:.2g} ms" for t in values)]
        for peer, values in times.items()
    ]
    rivals = np.nanmin([v for peer, v in times.items() if peer not in (OURS, UNSAMPLED)], axis=0)
    rows.append(
        ["Fastest peer's time / xmodal's", *(f"**{r:.1f} ×**" for r in rivals / times[OURS])]
    )
    names = {"alone": "one query", "batch": "in a batch"}
    return pages.table(rows, ["", *(f"Recall {r}, {names[kind]}" for r, kind in cells)])


def remarks(results, folder):
    ours = {(r["peer"], *r["effort"]): r for r in results if r["peer"] in (OURS, UNSAMPLED)}
    asked = [
        " and ".join("{recall:.3f} ± {error:.3f}".format_map(ours[peer, r]) for r in RECALLS)
        for peer in (OURS, UNSAMPLED)
    ]
    half, most = (ours[OURS, 0.95, s]["alone"] / ours[OURS, 0.95]["alone"] for s in (0.5, 0.999))
    building = (folder / f"{OURS}-.txt").read_text()
    return (
        f"Asked for 0.95 and 0.99, xmodal gives {asked[0]}; with no sample, {asked[1]}.\n"
        f"A filter that passes half the items makes one query take {half:.1f} times as long, and "
        f"one that passes 99.9%,\n{most:.1f} times. Building takes {building} s."
    )


def plot(races):
    from matplotlib import pyplot as plt

    figure, axes = plt.subplots(len(races), 2, figsize=(10, 3.7 * len(races)), squeeze=False)
    for row, (name, results) in zip(axes, races.items(), strict=True):
        for axis, kind, how in zip(row, ("alone", "batch"), ("one query", "a batch"), strict=True):
            for peer, curve in curves(results, kind).items():
                recalls, speeds = zip(*((p["recall"], 1 / p[kind]) for p in curve), strict=True)
                colour = {OURS: "black", UNSAMPLED: "grey"}.get(peer)
                axis.semilogy(recalls, speeds, ".-", label=peer, color=colour)
            axis.set(title=f"{TITLES[name]}, {how}", xlabel="Recall of the top 10", xlim=(0.85, 1))
            axis.set_ylabel("Queries a second, one thread")
            axis.grid(which="both", alpha=0.25)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.set_layout_engine("constrained")
    figure.savefig(pages.DOCS / "images" / "approximate.png", dpi=100)


def report(folder):
    paths = [path for name in SETS if (path := folder / name / "race.json").exists()]
    races = {path.parent.name: json.loads(path.read_text()) for path in paths}
    for name, results in races.items():
        pages.fill(PAGE, name, f"{table(results)}\n\n{remarks(results, folder / name)}")
    pages.fill(PAGE, "machine", pages.machine("faiss-cpu", "scann", "lorann"))
    plot(races)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["tune", "race", "report"])
    parser.add_argument("set", choices=SETS, nargs="?", default="clip")
    parser.add_argument("--folder", type=Path, default=Path("build/approximate"))
    arguments = parser.parse_args()
    with threadpool_limits(1):
        if arguments.step == "report":
            report(arguments.folder)
        else:
            getattr(Race(arguments.set, arguments.folder), arguments.step)()


if __name__ == "__main__":
    main()
