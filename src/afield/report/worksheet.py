"""The rows to label, as a table that `afield adapt --use-labels` reads with no options."""

import io
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from afield.data.classes import has_label
from afield.data.images import open_image
from afield.data.inputs import Kind
from afield.data.output.atomic import check_writable
from afield.data.output.tables import open_output
from afield.data.reading import FEATURES_BY, read
from afield.errors import AfieldError
from afield.report.rows import Row

if TYPE_CHECKING:
    from afield.report.diagnosis import Diagnosis

UNNAMED = "unnamed"
"""What rows with no domain are called among others that have one."""


class _OnlyTryingError(Exception):
    """Abandons an output that was opened to see whether it can be."""


def adapt_command(model: str | None, worksheet: str | None, domain: str | None) -> str:
    """The command that learns from a filled-in table, or from one domain of it."""
    words = ["afield", "adapt", model or "MODEL", worksheet or "rows.csv", "--use-labels"]
    if domain is not None:
        words.append(f"--split={domain or UNNAMED}")
    return shlex.join([*words, "-o", "adapted"])


def check_worksheet(path: str | os.PathLike[str], inputs: Iterable[Any] = ()) -> None:
    """Refuse a place that cannot be written, or where somebody's labels would be lost."""
    with _naming_the_option():
        check_writable(path, inputs)
        with suppress(_OnlyTryingError), open_output(path):  # It knows the formats.
            raise _OnlyTryingError
    labels = None
    with suppress(AfieldError):  # It does not exist, or is no table of ours.
        labels = read(Path(path), purpose="predict").labels
    if labels is not None and has_label(labels).any():
        raise AfieldError(
            f"{path} holds labels, which would be lost. Give --to-label another name."
        )


def write_worksheet(path: str | os.PathLike[str], diagnoses: Mapping[str, "Diagnosis"]) -> None:
    """Write each domain's rows to label, whole or not at all."""
    check_worksheet(path)
    spec = next(iter(diagnoses.values())).model.predictor_.encoder.spec
    rows = [row for diagnosis in diagnoses.values() for row in diagnosis.to_label]
    columns = {
        "row": [row.index + 1 for row in rows],
        "label": pl.Series([None] * len(rows), dtype=pl.String),
    }
    if len(diagnoses) > 1:  # An adapted model serves one domain, and --split picks its rows.
        names = [name or UNNAMED for name, found in diagnoses.items() for _ in found.to_label]
        columns |= {"domain": names, "split": names}
    columns |= _input_columns(rows, spec.kind, Path(path))
    if spec.kind == "features" and spec.revision:
        columns[FEATURES_BY] = [spec.revision] * len(rows)
    with _naming_the_option(), open_output(path) as writer:
        writer.write(pl.DataFrame(columns))


def _input_columns(rows: list[Row], kind: Kind, path: Path) -> dict[str, Any]:
    inputs = [row.input for row in rows]
    if kind == "text":
        return {"text": list(map(_encodable, inputs))}
    if kind == "pair":
        firsts, seconds = (list(map(_encodable, side)) for side in zip(*inputs, strict=True))
        return {"text": firsts, "text_pair": seconds}
    if kind == "features":
        captions = [row.caption for row in rows]
        vectors = pl.Series(np.stack(inputs)).arr.to_list()
        return ({"made_from": captions} if any(captions) else {}) | {"features": vectors}
    if all(isinstance(image, str | os.PathLike) for image in inputs):
        return {"image": [str(Path(image).absolute()) for image in inputs]}
    if path.suffix.lower() != ".parquet":
        raise AfieldError(
            "These images are not files, so a table cannot name them. Give --to-label a name "
            "that ends in .parquet, which can hold them."
        )
    return {"image": list(map(_png, inputs))}


def _png(image: Any) -> bytes:
    open_image(image).save(packed := io.BytesIO(), "PNG")
    return packed.getvalue()


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


@contextmanager
def _naming_the_option() -> Iterator[None]:
    """The writers' remedies speak of -o."""
    try:
        yield
    except AfieldError as error:
        raise AfieldError(re.sub(r"(?<= )-o\b", "--to-label", str(error))) from error
