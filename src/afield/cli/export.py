"""afield export."""

from typing import Annotated

from typer import Option, echo

from afield.cli import options


def export(
    model: options.Model,
    output: Annotated[str, Option("--output", "-o", help="The folder for the export.")],
) -> None:
    """Write a model as ONNX, to run without afield."""
    from afield.deploy.export import export

    exported = export(model, output)
    if exported.settings["correction"] == "none":
        echo("The export has no correction. For one, export what afield adapt saves.", err=True)
    if exported.settings.get("edit_for_prompt") or exported.settings.get("text_preparation"):
        echo("Prepare texts for the tokenizer as the example in docs/export.md does.", err=True)
    echo(
        f"On a probe, the probabilities differ from the model's by {exported.difference:.1g} at "
        f"most.\nExported to {output}."
    )
