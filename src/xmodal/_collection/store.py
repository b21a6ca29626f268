"""The SQLite file of a collection: opening it to read or to write, whatever its format."""

import os
import shutil
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from xmodal import __version__
from xmodal._collection.connection import KEY_BYTES, Connection, key_of
from xmodal._collection.schema import APPLICATION_ID, FORMAT_VERSION, migrate
from xmodal._core.paths import may_write_in

__all__ = ["KEY_BYTES", "Connection", "Store", "key_of"]

FILE, LOCK = "collection.sqlite", "writer.lock"
#: The seconds that a writer waits for another, and anyone for SQLite's own brief locks.
WRITER_PATIENCE, PATIENCE = 2.0, 60.0


class Store:
    """The folder of a collection. Each job opens its own connection, so threads share nothing.

    A reader that may not write to the folder can follow SQLite's write-ahead log, but cannot make
    it. So the log's two files are left in place: only a connection that may write deletes them,
    and only if it is the last to close.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.file, self._log = self.path / FILE, self.path / f"{FILE}-wal"
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{path} is a file, but a collection is a folder.")
        self._lock = threading.Lock()
        #: A migrated copy of an older format that cannot be changed, and the state that it copies.
        self._copy: Store | None = None
        self._copied: object = None

    def exists(self) -> bool:
        return self.file.is_file()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """The collection as it is at one moment, whatever a writer does meanwhile."""
        version = 0
        if self.exists():
            with self._snapshot() as db:
                if (version := self._version(db)) == FORMAT_VERSION:
                    yield db
                    return
        if version:
            with self._migrated().reading() as db:
                yield db
        else:
            with closing(_connect("file::memory:")) as db:
                migrate(db, 0)
                yield db

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """The collection, made if need be, with other writers kept out until the block ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not may_write_in(self.path) or (self.exists() and not os.access(self.file, os.W_OK)):
            raise PermissionError(f"Cannot change {self.path}: it is read-only.")
        with self._explained(), self._writer_lock(), closing(self._open("mode=rwc")) as db:
            if not (version := self._version(db)):
                db.execute("PRAGMA page_size = 16384")
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA foreign_keys = ON")
            try:
                if version < FORMAT_VERSION:
                    migrate(db, version)
                yield db
            finally:
                self._close_leaving_log(db)

    def _close_leaving_log(self, db: Connection) -> None:
        with suppress(sqlite3.Error):  # all is safe in the log, which a later writer empties
            db.execute("PRAGMA busy_timeout = 0")
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with suppress(sqlite3.Error), closing(self._open("mode=ro")) as last:
            last.value("PRAGMA user_version")
            db.close()

    @contextmanager
    def _writer_lock(self) -> Iterator[None]:
        """Lock an empty database. That works on every system, and ends with its process."""
        with closing(sqlite3.connect(self.path / LOCK, timeout=WRITER_PATIENCE)) as lock:
            try:
                lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                raise OSError(
                    f"Something else is writing to {self.path}. Try again when it has finished."
                ) from error
            yield

    @contextmanager
    def _snapshot(self) -> Iterator[Connection]:
        """With no log and no right to make one, SQLite reads only a file that cannot change."""
        before = self._state()
        unlocked = not (self._log.exists() or may_write_in(self.path))
        with self._explained(), closing(self._open("immutable=1" if unlocked else "mode=ro")) as db:
            try:
                db.execute("BEGIN")
                yield db
            finally:
                if unlocked and self._state()[0] != before[0]:
                    raise OSError(f"{self.path} was changed while it was being read. Try again.")

    def _migrated(self) -> "Store":
        """This collection in the current format; or a private copy, if it cannot be changed."""
        with self._lock:
            if self._copy and self._copied == self._state():
                return self._copy
            with suppress(OSError), self.writing():
                return self
            copy, state = Store(tempfile.mkdtemp(prefix="xmodal-")), self._state()
            weakref.finalize(copy, shutil.rmtree, copy.path, ignore_errors=True)
            with self._snapshot() as db, closing(sqlite3.connect(copy.file)) as target:
                db.backup(target)
            with copy.writing():
                self._copy, self._copied = copy, state
            return copy

    def _state(self) -> list[tuple[int, int]]:
        """The size and time of the file, and of its log if that holds anything."""
        found = [path.stat() for path in (self.file, self._log) if path.exists()]
        return [(each.st_size, each.st_mtime_ns) for each in found if each.st_size] or [(0, 0)]

    def _open(self, mode: str) -> Connection:
        """The path is escaped whole. SQLite refuses the usual URI of a Windows network share."""
        return _connect(f"file:{quote(os.fsencode(self.file), safe='')}?{mode}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """SQLite's errors, as messages that name the file and the cause."""
        try:
            yield
        except (sqlite3.ProgrammingError, sqlite3.InterfaceError):
            raise
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) and self._disk_is_full(code):
                raise OSError(f"Cannot use {self.file}: the disk is full.") from error
            if isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_CORRUPT:
                raise OSError(f"Cannot use {self.file}: {error}.") from error
            raise ValueError(
                f"{self.file} is damaged, or is no collection: {error!s:.200}. Restore it from a "
                "backup, or index the photos into a new collection."
            ) from error

    def _disk_is_full(self, code: int) -> bool:
        return code == sqlite3.SQLITE_FULL or shutil.disk_usage(self.path).free < 1 << 20

    def _version(self, db: Connection) -> int:
        """The format, or 0 if nothing was ever written. Any other database is refused."""
        if not db.value("SELECT count(*) FROM sqlite_master"):
            return 0
        if db.value("PRAGMA application_id") != APPLICATION_ID:
            raise ValueError(f"{self.file} is another program's database, not a collection.")
        if (version := db.value("PRAGMA user_version")) > FORMAT_VERSION:
            raise ValueError(
                f"{self.path} has format version {version}, newer than the version "
                f"{FORMAT_VERSION} that xmodal {__version__} reads. Upgrade xmodal."
            )
        return int(version)


def _connect(address: str) -> Connection:
    return sqlite3.connect(
        address, timeout=PATIENCE, isolation_level=None, factory=Connection, uri=True
    )
