"""afield report."""

import itertools
import os
import shlex
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, echo

from afield.cli import options
from afield.cli.reading_options import as_arguments, reading_options
from afield.errors import AfieldError, has_extra, listing
from afield.io.options import ReadOptions

if TYPE_CHECKING:
    from afield.classifier import Classifier


@options.with_options(reading=reading_options)
def report(
    model: options.Model,
    data: options.Data,
    reading: ReadOptions,
    output: Annotated[str, Option("--output", "-o", help="The page to write.")] = "report.html",
    labels: options.Labels = None,
    min_accuracy: Annotated[
        float, Option(metavar="P", help="The accuracy that accepted rows must reach.")
    ] = 0.95,
    to_label: Annotated[
        str | None, Option(metavar="TABLE", help="Also write the 20 rows that would teach most.")
    ] = None,
    to_check: Annotated[
        str | None, Option(metavar="TABLE", help="Also write 300 random rows, to measure with.")
    ] = None,
    force: options.Force = False,
    correction: options.Correction = None,
    balance: options.Balance = None,
    device: options.Device = "auto",
) -> None:
    """Say whether a model can be trusted on new data.

    It writes one HTML page, and needs no labels.
    """
    from afield.adaptation.registry import check_correction
    from afield.classifier import load
    from afield.deploy.batch.reading import LabelTable
    from afield.io.classes import NO_CLASS
    from afield.io.output.tables import check_output
    from afield.report.diagnosis import diagnose_domains
    from afield.report.page import UNNAMED, check_page, write_page
    from afield.report.sample import read_samples
    from afield.report.worksheet import write_worksheet
    from afield.storage import DESCRIPTION
    from afield.uncertainty.thresholds import check_goal

    classifier = options.choose_correction(load(model, device=device), correction)
    shares, goal, labels = options.parse_balance(balance), check_goal(min_accuracy), labels or []
    inputs = [*data, *labels, str(Path(model, DESCRIPTION))]
    check_page(output, inputs)
    worksheets = {"to_label": to_label, "to_check": to_check}
    written = [path for path in worksheets.values() if path is not None]
    for path in written:
        check_output(path, inputs, force=force)
    if len({Path(path).resolve() for path in written}) < len(written):
        raise AfieldError("Give --to-label and --to-check a name each.")
    table = LabelTable.read(classifier, labels, reading)
    samples = read_samples(classifier, data, reading, table, shares)
    keep = options.stays_as_adapted(classifier, correction, balance)
    found = diagnose_domains(classifier, samples, table, shares, keep=keep)

    for which, name in worksheets.items():
        if name is None:
            continue
        rows = {domain: getattr(diagnosis, which) for domain, diagnosis in found.items()}
        if any(rows.values()):
            write_worksheet(name, rows, classifier.model_, force=force)
        else:
            echo(f"No row is left to ask about, so {name} was not written.", err=True)
            written.remove(name)
    arguments = [model, *data, *as_arguments(reading)]
    arguments += [f"--balance={item}" for item in balance or ()]
    uses_labels = check_correction(classifier.correction) in ("auto", "safe")
    advised = correction if uses_labels else "safe"
    arguments += [f"--correction={advised}"] * bool(advised)
    # The page names images by their paths, and reads the data again.
    kind = classifier.model_.kind
    items = (item for sample in samples.values() for item in sample.inputs.items)
    holds_images = kind == "image" and not all(isinstance(item, os.PathLike) for item in items)
    on_page = kind != "features" and not holds_images and "-" not in data
    editable = on_page and bool(labels) and _page_can_write(labels[-1], classifier, reading)
    plan = _Plan(arguments, labels, editable, written, goal, output)
    steps = list(plan.steps(on_page, ".parquet" if holds_images else ".xlsx"))
    write_page(
        output,
        found,
        model=model,
        data=", ".join(Path(item).absolute().name for item in data),
        left_out=[name for name in samples if name not in found],
        goal=goal,
        steps=steps,
    )
    for name, diagnosis in found.items():
        echo(f"{f'{name or UNNAMED}: ' * (len(samples) > 1)}{diagnosis.summary}")
        measured = diagnosis.measured
        if measured and measured.classes and not measured.before_teaching:
            echo(f"Its {measured.rows:,} labelled rows show {measured.accuracy:.1%}.")
        if diagnosis.unknown_groups:
            echo(f"About {diagnosis.unknown_share.expected:.0%} of the rows seem to fit no class.")
        echo(diagnosis.threshold(goal).summary)
    echo(f"Saved to {output}.")
    if written:
        classes = dict.fromkeys(name for each in found.values() for name in each.class_shares)
        echo(f"The classes are {listing(classes, 100)}; or write {NO_CLASS!r}.")
        echo("\n  ".join(steps[-1]))


@dataclass(frozen=True)
class _Plan:
    """The commands that lead from a report to predictions. Each runs as it is printed."""

    arguments: list[str]  # the model, the data and how to read it
    labels: list[str]
    editable: bool  # whether the page can write to the last of them
    worksheets: list[str]
    goal: float
    report: str

    def steps(self, on_page: bool, suffix: str) -> Iterator[tuple[str, str]]:
        """Each is a sentence and a command."""
        tables = self.labels + self.worksheets
        if self.worksheets:
            todo = (
                f"Fill in the label column of {' and '.join(self.worksheets)}, from the top, then"
            )
        elif on_page:
            tables = tables if self.editable else [*tables, _free_name("labels", ".csv")]
            extra = "" if has_extra("serve") else " It needs the extra serve."
            text = f"Label rows in a web page, which shows what each label has bought.{extra}"
            yield text, self._command("label", tables)
            todo = "Then"
        else:
            rows = _free_name("rows", suffix)
            text = "Write the rows that would teach most to a table."
            yield text, self._command("report", tables, "--to-label", rows, "-o", self.report)
            tables, todo = [*tables, rows], "Fill in its label column, then"
        text = f"{todo} predict every row, with those that need a person marked for review:"
        yield text, self._command("predict", tables, "-o", _free_name("predictions", ".csv"))

    def _command(self, name: str, tables: list[str], *further: str) -> str:
        labels = (word for table in tables for word in ("--labels", table))
        words = ["afield", name, *self.arguments, *labels, "--min-accuracy", str(self.goal)]
        return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([*words, *further])


def _page_can_write(table: str, model: "Classifier", reading: ReadOptions) -> bool:
    from afield.labelling.table import LabelsFile

    try:
        LabelsFile.for_model(table, model, reading, [])
    except AfieldError:
        return False
    return True


def _free_name(stem: str, suffix: str) -> str:
    """So that a printed command is not refused for replacing a file."""
    numbered = (f"{stem}-{number}{suffix}" for number in itertools.count(2))
    names = itertools.chain([stem + suffix], numbered)
    return next(name for name in names if not os.path.lexists(name))
