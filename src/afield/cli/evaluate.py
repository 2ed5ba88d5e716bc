"""afield evaluate."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from afield.cli import options
from afield.cli.reading_options import reading_options
from afield.io.options import ReadOptions


@options.with_options(encoding=options.encoding_options, reading=reading_options)
def evaluate(
    data: options.Data,
    encoding: dict[str, Any],
    reading: ReadOptions,
    protocol: Annotated[
        str | None, Option(help="lodo (leave one domain out), sdg, pdg, cross or domainbed.")
    ] = None,
    target: Annotated[
        list[str] | None, Option(help="For cross, the data to test on; else one domain.")
    ] = None,
    sources: Annotated[
        int | None, Option(help="How many domains to train on, for pdg and cross.")
    ] = None,
    selection: Annotated[
        str, Option(help="training-domain, leave-one-domain-out or oracle.")
    ] = "training-domain",
    method: Annotated[
        list[str] | None,
        Option(help="A method to score, or your own file.py:Class; may be repeated."),
    ] = None,
    correction: Annotated[
        list[str] | None, Option(help="A correction to score, or file.py:name; may be repeated.")
    ] = None,
    settings: options.MethodSettings = None,
    tune: options.Tune = "0",
    trials: Annotated[int, Option(min=1, help="How many settings to try at random.")] = 1,
    rows: options.Rows = None,
    seeds: Annotated[int, Option(min=1, help="How many seeds to run.")] = 1,
    seed: options.Seed = 0,
    as_json: Annotated[bool, Option("--json", help="Short for --format json.")] = False,
    format: options.Format = None,
    metric: Annotated[
        str | None, Option(help="macro-f1 or accuracy, for Markdown and LaTeX.")
    ] = None,
    baseline: Annotated[
        str | None, Option(help="A method to compare the others with, by a paired bootstrap.")
    ] = None,
    output: Annotated[
        str | None, Option("--output", "-o", help="A .json, .csv, .md, .tex or .txt file to write.")
    ] = None,
    force: options.Force = False,
) -> None:
    """Score methods on domains that they were not trained on."""
    from afield.encoders.choice import trains_layers
    from afield.io.output.overwrite import check_replaceable
    from afield.io.output.tables import write_stdout
    from afield.methods.registry import make_methods
    from afield.research.evaluation import protocols
    from afield.research.evaluation.evaluation import find_format
    from afield.research.evaluation.splits import open_data

    pairs, layers = options.parse_settings(settings), options.parse_tune(tune)
    methods = make_methods(method or ["auto"], pairs, tuned=trains_layers(layers))
    asked = "json" if as_json else format
    shown = find_format(asked or (Path(output).suffix if output else "table"))
    if output:
        check_replaceable(output, [*data, *(target or [])], force=force)
    source, other, protocol = open_data(data, target or [], protocol, reading)
    evaluation = protocols.evaluate(
        source,
        protocol,
        methods,
        seeds,
        corrections=correction or ["auto"],
        target=other,
        sources=sources,
        selection=selection,
        trials=trials,
        settings=pairs,
        rows=rows,
        metric=metric,
        baseline=baseline,
        random_state=seed,
        name=", ".join(Path(each).name or each for each in data),
        tune=layers,
        **encoding,
    )
    try:
        write_stdout(evaluation.formatted("table" if output else shown) + "\n")
    finally:
        if output:
            evaluation.save(output, shown, force=force)
