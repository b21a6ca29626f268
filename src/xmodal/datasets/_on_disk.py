"""Where pickles of the first release look for this class."""

from xmodal.datasets._formats.on_disk import OnDisk  # noqa: F401
