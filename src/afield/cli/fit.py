"""afield fit."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Option, echo

from afield.cli import options
from afield.cli.cluster_option import Ray
from afield.cli.reading_options import reading_options
from afield.cli.summaries import describe_fit
from afield.io.options import ReadOptions


@options.with_options(encoding=options.encoding_options, reading=reading_options)
def fit(
    data: options.Data,
    output: Annotated[str, Option("--output", "-o", help="The folder to save the model in.")],
    encoding: dict[str, Any],
    reading: ReadOptions,
    method: Annotated[str, Option(help="auto, co4s, ddn, erm, or a baseline.")] = "auto",
    settings: options.MethodSettings = None,
    correction: options.Correction = "auto",
    tune: options.Tune = "0",
    seed: options.Seed = 0,
    with_encoder: options.WithEncoder = False,
    ray: Ray = None,
) -> None:
    """Train a model on labelled data."""
    from afield.classifier import Classifier
    from afield.deploy.cluster import connected
    from afield.encoders.choice import trains_layers
    from afield.io.reading import read_with
    from afield.methods.registry import make_methods
    from afield.storage import check_model_folder

    pairs, layers = options.parse_settings(settings), options.parse_tune(tune)
    model = Classifier(
        method=make_methods([method], pairs, tuned=trains_layers(layers))[0] if pairs else method,
        correction=correction or "auto",
        tune=layers,
        random_state=seed,
        **encoding,
    )
    model.check_settings()
    check_model_folder(output)
    source = read_with(data, replace(reading, purpose="fit"))
    with connected(ray):
        model.fit(source.inputs, source.labels, source.domains)
    model = model.with_model(
        model.model_.with_summary(columns=source.role_columns, label_format=source.label_format)
    )
    model.save(output, with_encoder=with_encoder)
    echo(f"{describe_fit(model)}\nSaved to {output}.")
