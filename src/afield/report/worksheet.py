"""Rows to label or to check, as a table of labels that is yet to be filled in."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from afield.errors import AfieldError
from afield.io.formats.table import Style
from afield.io.formats.unpacked import lasting_path
from afield.io.images import open_image
from afield.io.inputs import Kind
from afield.io.output.tables import open_output
from afield.io.reading import FEATURES_BY
from afield.model import Model
from afield.report.rows import Row


def write_worksheet(
    path: str | os.PathLike[str], domains: Mapping[str, list[Row]], model: Model, *, force: bool
) -> None:
    """Write each domain's rows to label, whole or not at all."""
    spec = model.encoder.spec
    rows = [row for own in domains.values() for row in own]
    if not rows:
        raise AfieldError(f"Every such row has a label already, so {path} was not written.")
    columns = {
        "row": [row.number for row in rows],
        "label": pl.Series([None] * len(rows), dtype=pl.String),
    }
    if any(domains):
        columns["domain"] = [name for name, own in domains.items() for _ in own]
    columns |= _input_columns(rows, spec.kind, Path(path))
    if spec.kind == "features" and spec.revision:
        columns[FEATURES_BY] = [spec.revision] * len(rows)
    with open_output(path, force=force, style=Style(bom=True)) as writer:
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
        return {"image": [str(lasting_path(image)) for image in inputs]}
    if path.suffix.lower() != ".parquet":
        raise AfieldError(
            "These images are not files, so a table cannot name them. Give the table a name "
            "that ends in .parquet, which can hold them."
        )
    return {"image": list(map(_png, inputs))}


def _png(image: Any) -> bytes:
    open_image(image).save(packed := io.BytesIO(), "PNG")
    return packed.getvalue()


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
