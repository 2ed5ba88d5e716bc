"""The report as one HTML file, with no script and nothing to fetch."""

import base64
import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from afield.errors import AfieldError
from afield.io.atomic import check_writable, replacing
from afield.io.images import open_image
from afield.io.labels import label_text
from afield.report import charts

UNNAMED = "unnamed"
"""What rows with no domain are called among others that have one."""

USUAL_GOAL = 0.95
"""The accuracy of the accepted rows, where the user names none."""

_THUMBNAIL = 160  # pixels
_LEVELS = ("bad", "caution", "good")


def check_page(path: str | os.PathLike[str], inputs: Iterable[Any] = ()) -> None:
    """Refuse a place that cannot be written, or a name that a browser would not open."""
    check_writable(path, inputs)
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise AfieldError(f"The report is a web page, so end the name {path} in .html.")


def write_page(path: str | os.PathLike[str], diagnoses: Mapping[str, Any], **context: Any) -> None:
    """Write each named domain's `Diagnosis`, whole or not at all.

    `context` may name the `model`, the `data`, the domains `left_out` and the `goal`, and give the
    next `steps`, each a sentence and a command.
    """
    check_page(path)
    page = _render(diagnoses, context).encode(errors="replace")
    try:
        with replacing(path) as temporary:
            temporary.write_bytes(page)
    except OSError as error:
        raise AfieldError(
            f"{path} was not written ({error}); an earlier version is untouched. Check the free "
            "space, or give another place."
        ) from error


def _render(diagnoses: Mapping[str, Any], context: Mapping[str, Any]) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup, escape

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": _percent,
        "count": _count,
        "name": _name,
        "breakable": lambda name: escape(name).replace("_", Markup("_<wbr>")),
        "excerpt": lambda text: _shortened(str(text), 280),
        "thumbnail": _thumbnail,
        "file_name": _file_name,
    }
    ranked = sorted(diagnoses.items(), key=lambda item: _LEVELS.index(item[1].verdict.level))
    usual: dict[str, Any] = {"model": None, "data": None, "left_out": [], "steps": []}
    usual |= {"charts": charts, "goal": USUAL_GOAL}
    return environment.get_template("page.html").render({**usual, **context}, domains=ranked)


def _percent(share: float, digits: int = 0) -> str:
    """Rounding never turns some into none, or most into all."""
    step = 10.0**-digits
    if 0 < 100 * share <= step / 2:
        return f"<{step:g}%"
    if 100 - step / 2 <= 100 * share < 100:
        return f">{100 - step:g}%"
    return f"{share:.{digits}%}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _name(value: Any) -> str:
    """Long names often differ only at the end, so one that must be cut loses its middle."""
    if isinstance(value, tuple | list):
        return ", ".join(map(_name, value)) or "no tag"
    text = label_text(value) or UNNAMED
    return text if len(text) <= 160 else f"{text[:80]}…{text[-79:]}"


def _file_name(image: Any) -> str:
    """With its folder, since many folders number their files alike."""
    return "/".join(Path(image).parts[-2:]) if isinstance(image, str | os.PathLike) else ""


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1].rstrip() + "…"


def _thumbnail(source: Any) -> str:
    """Always encoded anew, so that nothing but pixels goes from a user's file into the page."""
    from PIL import Image

    image = open_image(source, _THUMBNAIL).copy()
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    pixels = Image.frombytes("RGB", image.size, image.tobytes())
    pixels.save(packed := io.BytesIO(), "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(packed.getvalue()).decode()
