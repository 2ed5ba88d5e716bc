"""The rows to label, as a table that `afield adapt --labels` reads with no options."""

import io
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from afield.errors import AfieldError
from afield.io.images import open_image
from afield.io.inputs import Kind
from afield.io.options import ReadOptions
from afield.io.output.tables import check_output, open_output
from afield.io.reading import FEATURES_BY
from afield.io.reading.sparing import check_spares_labels
from afield.report.rows import Row

if TYPE_CHECKING:
    from afield.report.diagnosis import Diagnosis


def adapt_command(
    model: str = "MODEL",
    data: Sequence[str] = ("DATA",),
    worksheet: str | None = None,
    domain: str | None = None,
) -> str:
    """The command that learns from a filled-in table. `data` includes its reading options."""
    only = [] if domain is None else [f"--only={domain}"]
    labels = ["--labels", worksheet or "rows.xlsx"]
    return shlex.join(["afield", "adapt", model, *data, *labels, *only, "-o", "adapted"])


def check_worksheet(path: str | os.PathLike[str], inputs: Iterable[Any] = ()) -> None:
    """Refuse a place that cannot be written, or where somebody's labels would be lost."""
    check_output(path, inputs, option="--to-label")
    check_spares_labels(path, ReadOptions(), option="--to-label")


def write_worksheet(path: str | os.PathLike[str], diagnoses: Mapping[str, "Diagnosis"]) -> None:
    """Write each domain's rows to label, whole or not at all."""
    check_worksheet(path)
    spec = next(iter(diagnoses.values())).model.model_.encoder.spec
    rows = [row for diagnosis in diagnoses.values() for row in diagnosis.to_label]
    columns = {
        "row": [row.index + 1 for row in rows],
        "label": pl.Series([None] * len(rows), dtype=pl.String),
    }
    if len(diagnoses) > 1:
        columns["domain"] = [name for name, found in diagnoses.items() for _ in found.to_label]
    columns |= _input_columns(rows, spec.kind, Path(path))
    if spec.kind == "features" and spec.revision:
        columns[FEATURES_BY] = [spec.revision] * len(rows)
    with open_output(path, option="--to-label") as writer:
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
