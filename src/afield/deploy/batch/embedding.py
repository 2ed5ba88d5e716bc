"""Write a source's rows with their features, in flat memory."""

from functools import partial

import numpy as np
import polars as pl

from afield.deploy.batch.job import Job
from afield.deploy.batch.sampling import inputs_of, sample_domains
from afield.encoders.choice import SEARCHED, EncoderOptions, open_encoder, readouts_of
from afield.encoders.encoder import Encoder, RunOptions
from afield.encoders.readout import Readout, format_readout, joined, readable
from afield.errors import AfieldError
from afield.io.languages import TEXTS_READ, languages_of
from afield.io.names import name_key
from afield.io.output.tables import with_columns
from afield.io.reading import FEATURES_BY, Chunk


def write_features(job: Job, options: EncoderOptions) -> str:
    """Returns the options that give the same features again."""
    source = job.source
    if source.kind == "features":
        raise AfieldError("The data has features already. Name the input with `text=` or `image=`.")
    samples = sample_domains(job, TEXTS_READ, pooled=True)
    languages = [code for sample in samples for code in languages_of(sample.inputs)]
    encoder = open_encoder(source.kind, languages, options, SEARCHED)
    _, readout = readouts_of(encoder.using(**job.run_options()), options, SEARCHED)
    made_by = f"--encoder {encoder.spec.name} --readout {format_readout(readout)}"
    made_by += f" --max-length {options.max_length}" if options.max_length else ""
    made_by += f" --image-size {options.image_size}" if options.image_size else ""
    embed = partial(_embedded, encoder, readout, made_by, source.standard_columns)
    job.check_usable(job.write("Encoding", embed, 0, encoder), "features")
    return made_by


def _embedded(
    encoder: Encoder,
    readout: Readout,
    made_by: str,
    standard_columns: set[str],
    options: RunOptions,
    chunk: Chunk,
) -> tuple[pl.DataFrame, int]:
    """A chunk's table with its features, and how many rows have none."""
    rows, table = chunk.dataset, chunk.table
    features = encoder.using(**options).encode(inputs_of(rows, encoder.spec.kind), readout)
    usable = readable(features)
    vectors = pl.Series([None] * len(rows), dtype=pl.List(pl.Float32))
    if usable.any():
        found = pl.Series(joined(features, readout)).arr.to_list()
        vectors = found.zip_with(pl.Series(usable), vectors)
    # A folder's or an odd column's labels get the names that are found unasked.
    kept = standard_columns & set(map(name_key, table.columns))
    label_type = pl.List(pl.String) if rows.label_format else pl.String()
    roles = (("label", rows.labels, label_type), ("domain", rows.domains, pl.String()))
    added = {
        name: pl.Series(np.asarray(values).tolist(), dtype=dtype, strict=False)
        for name, values, dtype in roles
        if values is not None and name not in kept
    } | {"features": vectors, FEATURES_BY: pl.repeat(made_by, len(rows), eager=True)}
    table = table.drop(clashing := [c for c in table.columns if name_key(c) in added])
    moved = {f"input_{column}": chunk.table[column] for column in clashing}
    return with_columns(table, moved | added), int((~usable).sum())
