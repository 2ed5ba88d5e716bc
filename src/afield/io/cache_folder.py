"""Where afield keeps what it can make or fetch again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Return `AFIELD_CACHE`, or the user's cache folder. It may not exist yet."""
    return Path(os.environ.get("AFIELD_CACHE") or platformdirs.user_cache_dir("afield"))
