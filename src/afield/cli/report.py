"""afield report."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, echo

from afield.cli import options
from afield.cli.reading_options import reading_options
from afield.errors import listing
from afield.io.options import ReadOptions

if TYPE_CHECKING:
    from afield.classifier import Classifier
    from afield.io.reading import Source
    from afield.report.sample import DomainSample


@options.with_options(reading=reading_options)
def report(
    model: options.Model,
    data: options.Data,
    reading: ReadOptions,
    output: Annotated[str, Option("--output", "-o", help="The page to write.")] = "report.html",
    to_label: Annotated[
        str | None, Option(help="Also write 20 rows to label to this table.")
    ] = None,
    force: options.Force = False,
    correction: options.Correction = None,
    balance: options.Balance = None,
    device: options.Device = "auto",
) -> None:
    """Say whether a model can be trusted on new data.

    It writes one HTML page, and needs no labels.
    """
    from afield.classifier import load
    from afield.deploy.batch.reading import reading_for
    from afield.io.output.tables import check_output
    from afield.io.reading import open_source
    from afield.report.diagnosis import diagnose_domains
    from afield.report.page import UNNAMED, check_page, write_page
    from afield.report.worksheet import write_worksheet
    from afield.storage import DESCRIPTION

    classifier, shares = load(model, device=device), options.parse_balance(balance)
    options.choose_correction(classifier, correction)
    inputs = [*data, str(Path(model, DESCRIPTION))]
    check_page(output, inputs)
    if to_label is not None:
        check_output(to_label, inputs, force=force)
    with open_source(data, reading_for(classifier, reading)) as source:
        classifier.model_.check_source(source.kind, source.features_by)
        samples = _sample_domains(source, classifier, shares)
    keep = options.stays_as_adapted(classifier, correction, balance)
    found = diagnose_domains(classifier, samples, shares, keep=keep)

    names = ", ".join(Path(item).absolute().name for item in data)
    left_out = len(samples) - len(found)
    given = [*data, *_as_arguments(reading), *(f"--balance={item}" for item in balance or ())]
    command = partial(_adapt_command, model, given, to_label)
    write_page(
        output,
        found,
        model=model,
        data=names,
        worksheet=to_label,
        left_out=left_out,
        command=command,
    )
    for name, diagnosis in found.items():
        echo(f"{f'{name or UNNAMED}: ' * (len(samples) > 1)}{diagnosis.summary}")
        if (measured := diagnosis.measured) and measured.classes:
            echo(f"Its {measured.rows:,} labelled rows show {measured.accuracy:.1%}.")
    echo(f"Saved to {output}.")
    if to_label is not None:
        rows = {name: diagnosis.to_label for name, diagnosis in found.items()}
        write_worksheet(to_label, rows, classifier.model_, force=force)
        domain = next(iter(found)) if len(samples) > 1 else None
        echo(
            f"Fill in the label column of {to_label} with {listing(classifier.classes_, 100)}, "
            f"then run{' for each domain' * (len(found) > 1)}:\n"
            f"  {command(domain)}"
        )


def _adapt_command(model: str, data: list[str], table: str | None, domain: str | None) -> str:
    """The command that learns from a filled-in table. `data` includes its reading options."""
    only = [] if domain is None else [f"--only={domain}"]
    labels = ["--labels", table or "rows.xlsx"]
    return shlex.join(["afield", "adapt", model, *data, *labels, *only, "-o", "adapted"])


def _as_arguments(reading: ReadOptions) -> Iterator[str]:
    """The options again, so that the next command reads the data as this one did."""
    for name, value in vars(reading).items():
        option = f"--{name.replace('_', '-')}"
        if value is True:
            yield option
        elif value and name != "purpose":
            yield from (f"{option}={item}" for item in (value if name == "text" else [value]))


def _sample_domains(
    source: "Source", model: "Classifier", balance: dict[str, Any] | None
) -> dict[str, "DomainSample"]:
    """What a report reads of each domain, in one pass and flat memory."""
    from afield.deploy.batch.sampling import by_domain, inputs_of
    from afield.report.sample import DomainSample, captions_of

    samples: dict[str, DomainSample] = {}
    start = 0
    for chunk in source.chunks():
        inputs = inputs_of(chunk.dataset, source.kind)
        columns = (chunk.dataset.labels, captions_of(chunk.table, source.kind))
        for domain, rows in by_domain(chunk.dataset).items():
            known = (None if column is None else column[rows] for column in columns)
            new = DomainSample.whole(inputs[rows], *known)
            new = replace(new, indices=start + rows, row_numbers=chunk.row_numbers[rows])
            both = samples[domain] + new if domain in samples else new
            samples[domain] = both.narrowed(model, balance)
        start += len(inputs)
    return samples
