"""afield adapt."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from afield.cli import options
from afield.cli.reading_options import reading_options
from afield.cli.summaries import counted, describe_shares
from afield.errors import AfieldError
from afield.io.options import ReadOptions

log = logging.getLogger(__name__)


@options.with_options(reading=reading_options)
def adapt(
    model: options.Model,
    data: options.Data,
    output: Annotated[str, Option("--output", "-o", help="The folder for the adapted model.")],
    reading: ReadOptions,
    labels: options.Labels = None,
    use_labels: Annotated[
        bool, Option("--use-labels", help="Learn from the rows of DATA that have a label.")
    ] = False,
    only: Annotated[
        str | None, Option(metavar="DOMAIN", help="The domain to adapt to, if there are several.")
    ] = None,
    correction: options.Correction = None,
    balance: options.Balance = None,
    device: options.Device = "auto",
    with_encoder: options.WithEncoder = False,
) -> None:
    """Save a model that is corrected for one new domain."""
    from afield.classifier import load
    from afield.deploy.batch.reading import (
        LabelTable,
        domain_rows,
        reading_for,
        taught_from_elsewhere,
    )
    from afield.io.classes import has_label
    from afield.io.reading import read_with
    from afield.storage import check_model_folder

    classifier = load(model, device=device)
    if Path(output).expanduser().resolve() == Path(model).expanduser().resolve():
        raise AfieldError(f"{output} is also an input. Give another name with -o.")
    check_model_folder(output)
    usual_correction = classifier.correction
    classifier = options.choose_correction(classifier, correction)
    table = LabelTable.read(classifier, labels or [], reading)
    source = read_with(data, reading_for(classifier, reading, "any" if use_labels else "predict"))
    if use_labels:
        own = LabelTable.of(classifier, source, data[0])
        table = own + table if table else own
    elif source.labels is not None and has_label(source.labels).any():
        log.warning("%s has labels, which are not used without --use-labels.", data[0])
    inputs, known = classifier.model_.inputs(source.inputs), None
    domain, rows = domain_rows(source, only, data[0])
    in_data, inputs = inputs.content_hashes(), inputs[rows]
    if table:
        classifier = taught_from_elsewhere(classifier, table, domain, in_data, inputs)
        known = table.labels_for(inputs, domain)
    local = classifier.adapt(inputs, known, balance=options.parse_balance(balance))
    if not local.model_.labels_learnt:  # The option was for this domain alone.
        local.set_params(correction=usual_correction)
    local.save(output, with_encoder=with_encoder)
    if labelled := local.model_.labels_learnt:
        echo(f"Learnt from {counted(labelled, 'labelled row')}.")
    echo(f"{describe_shares(local.class_shares_ or {})}\nSaved to {output}.")
