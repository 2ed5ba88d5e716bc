"""afield adapt."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from afield.cli import options
from afield.cli.reading_options import reading_options
from afield.cli.summaries import counted, describe_shares
from afield.errors import AfieldError
from afield.io.options import ReadOptions


@options.with_options(reading=reading_options)
def adapt(
    model: options.Model,
    data: options.Data,
    output: Annotated[str, Option("--output", "-o", help="The folder for the adapted model.")],
    reading: ReadOptions,
    labels: Annotated[
        str | None,
        Option(help="A table of a few labelled rows to learn from, as report --to-label writes."),
    ] = None,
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
    from afield.deploy.batch.reading import read_domain, reading_for, with_labels
    from afield.io.classes import has_label
    from afield.storage import check_model_folder

    classifier = load(model, device=device)
    if Path(output).expanduser().resolve() == Path(model).expanduser().resolve():
        raise AfieldError(f"{output} is also an input. Give another name with -o.")
    check_model_folder(output)
    usual_correction = classifier.correction
    options.choose_correction(classifier, correction)
    reading = reading_for(classifier, reading, "fit" if use_labels else "predict")
    rows = read_domain(classifier, data, reading, only)
    if labels is not None:
        as_fitted = reading_for(classifier, ReadOptions(), "fit")
        rows = with_labels(rows, read_domain(classifier, [labels], as_fitted, only))
    local = classifier.adapt(rows.inputs, rows.labels, balance=options.parse_balance(balance))
    local.set_params(correction=usual_correction)  # the option was for this domain alone
    local.save(output, with_encoder=with_encoder)
    if labelled := int(has_label(rows.labels).sum()):
        echo(f"Learnt from {counted(labelled, 'labelled row')}.")
    echo(f"{describe_shares(local.class_shares_ or {})}\nSaved to {output}.")
