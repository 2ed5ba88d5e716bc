"""Read a benchmark's cut-off JPEG as DomainBed does, without Pillow's process-wide switch."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

from afield.io.images import BrokenImage, open_image
from afield.io.output.atomic import replacing
from afield.research.datasets.places import make_in_cache, mended_folder

logger = logging.getLogger(__name__)

_START, _END = b"\xff\xd8", b"\xff\xd9"


def whole_jpeg(path: Path) -> Path:
    """Return `path`, or for a cut-off JPEG a copy that decodes, grey where data is missing.

    The original stays as it is: it may be the user's, or read-only.
    """
    with suppress(OSError):  # The file is then reported like any other unreadable image.
        if _lacks_end(path) and not _decodes(path) and _decodes(ended := path.read_bytes() + _END):
            digest = hashlib.sha256(ended).hexdigest()[:16]
            copy = mended_folder() / digest / path.name
            if not copy.exists():
                make_in_cache(copy.parent)
                with replacing(copy) as temporary:
                    temporary.write_bytes(ended)
            logger.info("%s is cut off; the part that is there is used.", path)
            return copy
    return path


def _lacks_end(path: Path) -> bool:
    """Spare the decoding of thousands of sound files."""
    with path.open("rb", buffering=0) as file:
        if file.read(2) != _START:
            return False
        file.seek(-2, os.SEEK_END)
        return file.read(2) != _END


def _decodes(image: Path | bytes) -> bool:
    try:
        open_image(image, size=1)
    except BrokenImage:
        return False
    return True
