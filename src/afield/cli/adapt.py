"""afield adapt."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from afield.cli import options
from afield.cli.wording import describe_shares
from afield.data.options import ReadOptions
from afield.errors import AfieldError, listing


@options.with_options(reading=options.reading_options)
def adapt(
    model: options.Model,
    data: options.Data,
    output: Annotated[str, Option("--output", "-o", help="The folder for the adapted model.")],
    reading: ReadOptions,
    use_labels: Annotated[
        bool, Option("--use-labels", help="Learn from the rows that have a label.")
    ] = False,
    correction: options.Correction = None,
    balance: options.Balance = None,
    device: options.Device = "auto",
    with_encoder: options.WithEncoder = False,
) -> None:
    """Save a copy of a model that is corrected for one new domain."""
    from afield.classifier import load
    from afield.data.reading import read_with
    from afield.deploy.origin import check_origin
    from afield.storage import check_model_folder

    classifier = load(model, device=device)
    if Path(output).expanduser().resolve() == Path(model).expanduser().resolve():
        raise AfieldError(f"{output} is also an input. Give another name with -o.")
    check_model_folder(output)
    options.choose_correction(classifier, correction)
    target = read_with(data, replace(reading, purpose="fit" if use_labels else "predict"))
    check_origin(classifier, target.features_by)
    domains = set() if target.domains is None else set(target.domains) - {None}
    if len(domains) > 1:
        raise AfieldError(
            f"An adapted model serves one domain, but the data has {listing(sorted(domains))}. "
            "Give one domain's rows, or use predict, which adapts to each."
        )
    labels = target.labels if use_labels else None
    local = classifier.adapt(target.inputs, labels, balance=options.parse_balance(balance))
    local.save(output, with_encoder=with_encoder)
    echo(f"{describe_shares(local.class_shares_ or {})}\nSaved to {output}.")
