"""Any order of moves, edits, deletions, lost shares, new captions and kills, against a dict."""

import csv
import itertools
import os
import shutil
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import xmodal as xm
from tests.collection.standin import StandIn, draw

ROOTS = st.sampled_from(["a", "b"])
PLACES = st.sampled_from(["", "sub/", "nas/"])
PICK = st.integers(0, 20)
WORDS = st.sampled_from(["", "one", "two"])
#: Where a run dies: inside its first transaction, before the photos, and before the captions.
KILLS = {
    "at once": "xmodal._collection.connection.Connection._drop",
    "before photos": "xmodal._collection.indexing.Indexing._encode_photos",
    "before captions": "xmodal._collection.indexing.encode_captions",
}


class Killed(BaseException):
    pass


class Archive(RuleBasedStateMachine):
    """Photos are numbers. Names are never used twice, and each root has two tables of its own."""

    def __init__(self):
        super().__init__()
        self.top, self.count = Path(tempfile.mkdtemp(dir=".")).resolve(), itertools.count(1)
        self.collection = xm.Collection(self.top / "c", StandIn())
        #: The world: where each photo's file is, the roots whose share is off, and the tables.
        self.files, self.unmounted, self.tables = {}, set(), {}
        #: What the collection should hold: items, and what each source said under which name.
        self.items, self.said, self.removed = {}, {}, set()
        #: A photo that is both edited and moved between two runs is another photo.
        self.edited = set()
        for root in "ab":
            draw(self.top / root / f"{root}.ppm", (0, 0, ord(root)), side=2)
            for place in ("", "sub/", "nas/"):
                self.create(root, place)
            for photo in range(3):
                self.caption(root, photo, "captions", "one")
            self.index(root, "captions", False, None)

    def teardown(self):
        shutil.rmtree(self.top)

    def reachable(self, root=None):
        return [
            photo
            for photo, (its, name) in self.files.items()
            if root in (None, its) and not (its in self.unmounted and name.startswith("nas/"))
        ]

    def pick(self, number, root=None):
        photos = self.reachable(root)
        return photos[number % len(photos)] if photos else None

    def path(self, photo):
        return self.top.joinpath(*self.files[photo])

    def new_name(self, root, place):
        place = "" if place == "nas/" and root in self.unmounted else place
        (self.top / root / place).mkdir(exist_ok=True)
        return root, f"{place}{next(self.count)}.ppm"

    def paint(self, photo):
        draw(self.path(photo), (*divmod(next(self.count), 256), 1), side=2)

    @rule(root=ROOTS, place=PLACES)
    def create(self, root, place):
        self.files[photo := next(self.count)] = self.new_name(root, place)
        self.paint(photo)

    @rule(number=PICK, root=ROOTS, place=PLACES)
    def move(self, number, root, place):
        if (photo := self.pick(number)) and photo not in self.edited:
            old, self.files[photo] = self.path(photo), self.new_name(root, place)
            os.rename(old, self.path(photo))

    @rule(number=PICK)
    def edit(self, number):
        if (photo := self.pick(number)) and self.items.get(photo) == self.files[photo]:
            self.paint(photo)
            self.edited.add(photo)

    @rule(number=PICK)
    def delete(self, number):
        if photo := self.pick(number):
            self.path(photo).unlink()
            del self.files[photo]

    @rule(root=ROOTS)
    def mount_or_unmount(self, root):
        ends = [self.top / root / "nas", self.top / f"{root}-nas"]
        os.rename(*(ends[::-1] if root in self.unmounted else ends))
        self.unmounted ^= {root}

    @rule(root=ROOTS, number=PICK, table=st.sampled_from(["captions", "years"]), word=WORDS)
    def caption(self, root, number, table, word):
        if photo := self.pick(number, root):
            self.tables.setdefault((root, table), {})[self.files[photo][1]] = word

    @rule(root=ROOTS, number=PICK, table=st.sampled_from(["captions", "years"]), word=WORDS)
    def change_or_delete_a_row(self, root, number, table, word):
        if rows := self.tables.get((root, table)):
            name = list(rows)[number % len(rows)]
            rows.update({name: word}) if word else rows.pop(name)

    @rule(number=PICK)
    def remove(self, number):
        if (photo := self.pick(number)) in self.items and photo not in self.edited:
            self.collection.remove(self.items.pop(photo)[1])
            self.removed.add(photo)

    @rule(
        root=ROOTS,
        table=st.sampled_from(["captions", "years", None]),
        prune=st.booleans(),
        kill=st.sampled_from([None, None, None, *KILLS]),
    )
    def index(self, root, table, prune, kill):
        rows, file = self.tables.get((root, table), {}), table and self.top / f"{root}-{table}.csv"
        if file:
            with file.open("w", newline="") as opened:
                header = "image", "caption" if table == "captions" else "year"
                csv.writer(opened).writerows([header, (f"{root}.ppm", ""), *rows.items()])
        options = {"caption_column": False} if table == "years" else {}
        dying = mock.patch(KILLS[kill], side_effect=Killed) if kill else nullcontext()
        before = self.held() if self.items else {}
        with suppress(Killed), dying:
            report = self.collection.add(self.top / root, file, prune=prune, **options)
        if kill != "at once":
            self.expect(root, table, prune, encodes=kill != "before photos")
        if not kill:
            after = self.held()
            differing = {name for name in before if before[name] != after.get(name)}
            told = {line.split()[-1] for lines in report.details.values() for line in lines}
            assert differing <= told | report.details.keys()

    def expect(self, root, table, prune, encodes):
        here = [photo for photo in self.reachable(root) if photo not in self.removed]
        filled = {"", *(os.path.dirname(self.files[photo][1]) for photo in self.reachable(root))}
        for photo, (its, name) in list(self.items.items()):
            if its == root and photo not in here and (prune or os.path.dirname(name) in filled):
                del self.items[photo]
        self.items |= {p: self.files[p] for p in here if encodes or p in self.items}
        self.edited -= set(here) if encodes else set()
        rows = self.tables.get((root, table), {})
        for photo in [*self.items, *self.said] if table else ():
            sources, (its, name) = self.said.setdefault(photo, {}), self.items.get(photo, "--")
            if not (its == root and name in rows):
                name = sources.get((root, table), [None])[0]
            if rows.get(name):
                sources[root, table] = name, rows[name]
            else:
                sources.pop((root, table), None)

    def held(self):
        hits = self.collection.search(where={})
        return {hit.id: (hit.path, set(hit.captions), hit.metadata) for hit in hits}

    @invariant()
    def holds_what_the_dict_does(self):
        held = {name: its for name, its in self.held().items() if name not in ("a.ppm", "b.ppm")}
        assert held.keys() == {name for _, name in self.items.values()}
        for photo, (root, name) in self.items.items():
            words = {"captions": set(), "years": set()}
            for (_, table), (_, word) in self.said.get(photo, {}).items():
                words[table].add(word)
            path, captions, metadata = held[name]
            assert (path, captions) == (self.top / root / name, words["captions"])
            assert metadata.get("year") in (words["years"] or {None})
        found = {hit.id for hit in self.collection.search("one", k=99, mode="keywords")}
        assert found == {n for n, its in held.items() if "one" in {*its[1], *its[2].values()}}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_collection_holds_what_a_dict_does(encoded):
    options = settings(
        max_examples=int(os.environ.get("XMODAL_EXAMPLES", 12)),
        stateful_step_count=50,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],  # shrinking would take minutes
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Archive, settings=options)
