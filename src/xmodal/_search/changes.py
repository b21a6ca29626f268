"""From an index and its changed contents to the index of those."""

from xmodal._core.work import Work
from xmodal._search import state
from xmodal._search.contents import IndexContents
from xmodal._search.folder import Folder
from xmodal._search.snapshot import Snapshot
from xmodal._search.storage import Storage


def changed(old: Snapshot, contents: IndexContents, storage: Storage, work: Work) -> Snapshot:
    """The index caught up, or built again where that serves better."""
    rebuilding = old.needs_rebuilding(contents)
    if isinstance(storage, Folder) and (rebuilding or contents.is_wider_than(old.contents)):
        storage.verify(state.of_folder(old))  # copies of damaged files would get sound checksums
    if rebuilding:
        return old.rebuilt(contents, storage, work)
    return old.caught_up(contents, storage, work)
