"""Where pickles of the first release look for this class."""

from xmodal.datasets._formats.hdf5 import Hdf5Array  # noqa: F401
