"""What the system under the tests can do."""

import ctypes
import sys

import pytest

WINE = sys.platform == "win32" and hasattr(ctypes.cdll.ntdll, "wine_get_version")

needs_links = pytest.mark.skipif(WINE, reason="Wine makes no symbolic links")
