"""Where files that can be made again are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """`XMODAL_CACHE`, or else the user's cache folder. It may not exist or be writable."""
    return Path(os.environ.get("XMODAL_CACHE") or platformdirs.user_cache_dir("xmodal", False))
