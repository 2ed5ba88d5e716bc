"""afield predict."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, echo

from afield.cli import options
from afield.cli.cluster_option import Ray
from afield.cli.reading_options import reading_options
from afield.cli.summaries import counted, describe_score, describe_shares
from afield.errors import listing
from afield.io.options import ReadOptions

if TYPE_CHECKING:
    from afield.scoring import ScoreCounts

_DOMAINS_SHOWN = 20


@options.with_options(reading=reading_options)
def predict(
    model: options.Model,
    data: options.Data,
    reading: ReadOptions,
    output: Annotated[
        str | None,
        Option(
            "--output", "-o", help="The table or FOLDER/ to write, else CSV on standard output."
        ),
    ] = None,
    correction: options.Correction = None,
    balance: options.Balance = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column for each class.")
    ] = False,
    expert_weights: Annotated[
        bool, Option("--expert-weights", help="For ddn, add a column for each source domain.")
    ] = False,
    device: options.Device = "auto",
    ray: Ray = None,
    force: options.Force = False,
) -> None:
    """Label every row, correcting the model for each domain."""
    from afield.classifier import load
    from afield.deploy.batch.prediction import ExtraColumns, adapt_to_domains, write_predictions
    from afield.deploy.batch.reading import reading_for
    from afield.deploy.jobs import open_job
    from afield.storage import DESCRIPTION

    classifier, shares = load(model, device=device), options.parse_balance(balance)
    options.choose_correction(classifier, correction)
    if expert_weights:
        classifier.expert_weights([])  # which refuses a model that has none
    reading, protected = reading_for(classifier, reading), [Path(model, DESCRIPTION)]
    with open_job(data, reading, output, ray, protected, force=force) as job:
        classifier.model_.check_source(job.source.kind, job.source.features_by)
        as_it_is = options.stays_as_adapted(classifier, correction, balance)
        models = {} if as_it_is else adapt_to_domains(classifier, job, shares)
        written = write_predictions(
            classifier.model_, models, job, ExtraColumns(probabilities, expert_weights)
        )
    lines = [describe_shares(counts, name) for name, counts in written.predicted.items() if counts]
    if len(lines) > _DOMAINS_SHOWN:
        lines[_DOMAINS_SHOWN:] = [f"And {len(lines) - _DOMAINS_SHOWN:,} more domains."]
    for line in (*lines, *_score_lines(written.scores)):
        echo(line, err=output is None)
    if output is not None:
        echo(f"Wrote {counted(job.source.rows, 'row')} to {output}.")


def _score_lines(scores: "ScoreCounts") -> list[str]:
    lines = []
    if scores.rows > scores.unknown.total():
        lines.append(f"On {scores.rows:,} labelled rows: {describe_score(scores)}.")
    if scores.unknown:
        effect = "they count as errors" if lines else "there is no score"
        lines.append(
            f"The labels {listing(scores.unknown, 5)} are not classes of the model, so {effect}."
        )
    return lines
