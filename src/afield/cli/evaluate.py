"""afield evaluate."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

from afield.cli import options
from afield.data.options import ReadOptions


@options.with_options(encoding=options.encoding_options, reading=options.reading_options)
def evaluate(
    data: options.Data,
    encoding: dict[str, Any],
    reading: ReadOptions,
    protocol: Annotated[
        str | None, Option(help="lodo (leave one domain out), sdg, pdg or cross.")
    ] = None,
    target: Annotated[
        str | None, Option(help="For cross, the data to test on; else one domain.")
    ] = None,
    sources: Annotated[
        int | None, Option(help="How many domains to train on, for pdg and cross.")
    ] = None,
    method: Annotated[list[str] | None, Option(help="A method to score; may be repeated.")] = None,
    correction: Annotated[
        list[str] | None, Option(help="A correction to score; may be repeated.")
    ] = None,
    settings: options.MethodSettings = None,
    tune: options.Tune = "0",
    seeds: Annotated[int, Option(min=1, help="How many seeds to run.")] = 1,
    seed: options.Seed = 0,
    as_json: Annotated[bool, Option("--json", help="Print JSON rather than a table.")] = False,
) -> None:
    """Score methods on domains that they were not trained on."""
    from afield.data.labels import label_key
    from afield.data.reading import read_with
    from afield.evaluation import protocols
    from afield.methods.registry import make_methods

    pairs = options.parse_pairs(settings or [], "--set", "epochs=10")
    methods = make_methods(method or ["auto"], pairs)
    reading = replace(reading, purpose="fit")
    source = read_with(data, reading)
    # A domain may share its name with a folder.
    domains = set() if source.domains is None else set(map(label_key, set(source.domains)))
    is_data = target and label_key(target) not in domains and Path(target).exists()
    protocol = (protocol or ("cross" if is_data else "lodo")).lower()
    other = (
        read_with(target, replace(reading, split=None)) if target and protocol == "cross" else None
    )
    evaluation = protocols.evaluate(
        source,
        protocol,
        methods,
        seeds,
        corrections=correction or ["auto"],
        target=target if other is None else other,
        sources=sources,
        random_state=seed,
        tune=options.parse_tune(tune),
        **encoding,
    )
    echo(evaluation.to_json() if as_json else str(evaluation))
