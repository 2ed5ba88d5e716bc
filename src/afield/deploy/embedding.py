"""Write a source's rows with their features, in flat memory."""

import logging

import numpy as np
import polars as pl

from afield.data.languages import TEXTS_READ, languages_of
from afield.data.names import name_key
from afield.data.source import FEATURES_BY, Source
from afield.data.writing import Writer, with_columns
from afield.deploy.sampling import inputs_of, sample_domains
from afield.encoders.choice import SEARCHED, EncoderOptions, open_encoder, readouts_of
from afield.encoders.readout import format_readout, joined, readable
from afield.errors import AfieldError
from afield.progress import one_bar

log = logging.getLogger(__name__)


def write_features(source: Source, options: EncoderOptions, writer: Writer) -> str:
    """Returns the options that give the same features again."""
    if source.kind == "features":
        raise AfieldError("The data has features already. Name the input with --text or --image.")
    samples = sample_domains(source, lambda inputs: inputs.sample(TEXTS_READ), pooled=True)
    languages = [code for sample in samples.values() for code in languages_of(sample)]
    encoder = open_encoder(source.kind, languages, options, SEARCHED)
    _, readout = readouts_of(encoder, options, SEARCHED)
    made_by = f"--encoder {encoder.spec.name} --readout {format_readout(readout)}"
    made_by += f" --image-size {options.image_size}" if options.image_size else ""
    empty = 0
    with one_bar("Encoding", source.rows):
        for chunk in source.chunks():
            rows, table = chunk.dataset, chunk.table
            features = encoder.encode(inputs_of(rows, source.kind), readout)
            whole = readable(features)
            empty += int((~whole).sum())
            vectors = pl.Series([None] * len(rows), dtype=pl.List(pl.Float32))
            if whole.any():
                found = pl.Series(joined(features, readout)).arr.to_list()
                vectors = found.zip_with(pl.Series(whole), vectors)
            # A folder's or an odd column's labels get the names that are found unasked.
            kept = source.standard_columns & set(map(name_key, table.columns))
            added = {
                name: pl.Series(np.asarray(values).tolist(), dtype=pl.String, strict=False)
                for name, values in (("label", rows.labels), ("domain", rows.domains))
                if values is not None and name not in kept
            } | {"features": vectors, FEATURES_BY: pl.repeat(made_by, len(rows), eager=True)}
            table = table.drop(clashing := [c for c in table.columns if name_key(c) in added])
            moved = {f"input_{column}": chunk.table[column] for column in clashing}
            writer.write(with_columns(table, moved | added))
    if empty:
        log.warning("%d of %d rows have no input, and so no features.", empty, source.rows)
    return made_by
