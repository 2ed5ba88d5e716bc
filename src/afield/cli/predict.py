"""afield predict."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from afield.cli import options
from afield.cli.cluster_option import Ray
from afield.cli.reading_options import reading_options
from afield.cli.summaries import counted, describe_job
from afield.io.options import ReadOptions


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
    labels: options.Labels = None,
    min_accuracy: options.MinAccuracy = None,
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
    from afield.deploy.batch.prediction import PredictSettings, predict_job
    from afield.deploy.batch.reading import LabelTable, reading_for
    from afield.deploy.jobs import open_job
    from afield.storage import DESCRIPTION

    classifier = options.choose_correction(load(model, device=device), correction)
    if expert_weights:
        classifier.expert_weights([])  # which refuses a model that has none
    settings = PredictSettings(
        LabelTable.read(classifier, labels or [], reading),
        options.parse_balance(balance),
        min_accuracy,
        keep=options.stays_as_adapted(classifier, correction, balance),
        probabilities=probabilities,
        expert_weights=expert_weights,
    )
    reading, protected = (
        reading_for(classifier, reading),
        [Path(model, DESCRIPTION), *(labels or ())],
    )
    with open_job(data, reading, output, ray, protected, force=force) as job:
        result = predict_job(classifier, job, settings)
    echo(describe_job(result), err=output is None)
    if output is not None:
        review = f"; {result.to_review:,} are marked for review" * (min_accuracy is not None)
        echo(f"Wrote {counted(job.source.rows, 'row')} to {output}{review}.")
